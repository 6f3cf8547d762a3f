// Everything that waits for a person: the list, and beside it the one that they have chosen.
// No other ever takes that one's place unless they ask for it.

import { api, crewNames, isOperator, session } from "./api.js";
import { decision } from "./decision.js";
import { element, h, render } from "./dom.js";
import { ago, count } from "./format.js";
import { live, slot } from "./live.js";
import { runHref } from "./router.js";
import { KINDS } from "./wait.js";
import { back, choice, empty, heading, meta, pill, tabs } from "./widgets.js";

const PAGE = 25;
const FILTERS = ["kind", "crew", "tenant", "order", "offset"];
const keyOf = ({ run, wait }) => `${run} ${wait}`;

export function inbox(view) {
  const { signal } = view;
  const [root, chosen] = [element("div.inbox"), slot(signal)];
  let around = []; // The list as it was when it last had the chosen one.
  const hrefOf = ({ run, wait }) => (wait ? view.href({ run, wait }) : runHref(run));
  const filter = () => Object.fromEntries(FILTERS.map((name) => [name, view.query[name]]));
  let shownFilter = JSON.stringify(filter());
  const narrow = (changes) => ({ ...changes, offset: null, run: null, wait: null });

  async function load(before) {
    const page = await api("/inbox", { query: { ...filter(), limit: PAGE, revision: before?.revision }, signal });
    return { ...page, items: page.items ?? before.items };
  }

  // The address of the wait before or after the chosen one, which may have left the list by now.
  function neighbour(step) {
    const others = (list.data?.items ?? []).filter((each) => keyOf(each) !== keyOf(view.query) && !each.approved_by.includes(session.me.name));
    const place = around.indexOf(keyOf(view.query));
    const beyond = step > 0 ? around.slice(place + 1) : around.slice(0, Math.max(0, place)).reverse();
    let found = beyond.map((key) => others.find((each) => keyOf(each) === key)).find(Boolean);
    if (step > 0) found ??= others.find((each) => !around.includes(keyOf(each))) ?? others[0];
    return found && hrefOf(found);
  }

  function row(item) {
    const approved = item.approved_by.length > 0 && (item.approved_by.includes(session.me.name) ? "you have approved" : "one approval given");
    const about = [item.user, item.crew, isOperator() && item.tenant, approved];
    return h(
      "li",
      { key: `row ${keyOf(item)}` },
      h(
        "a",
        { href: hrefOf(item), key: keyOf(item), "aria-current": keyOf(item) === keyOf(view.query) ? "true" : null },
        h("span.line", null, pill(item.kind, KINDS[item.kind]), h("strong", null, item.tool), item.since && ago(item.since)),
        h("span.brief", null, item.brief),
        meta(about),
      ),
    );
  }

  function drawList({ items, count: all, offset }) {
    const pageLink = (text, to) => h("a.button.small", { href: view.href({ offset: to }), key: text }, text);
    const filtered = view.query.kind || view.query.crew || view.query.tenant;
    if (items.some((each) => keyOf(each) === keyOf(view.query))) around = items.map(keyOf);
    queueMicrotask(draw);
    if (!all) return filtered ? empty("Nothing matches", "No wait fits these filters.") : empty("Nothing waits", "Approvals, questions, reviews and writes in doubt appear here.");
    return [
      h("ul.waits", { key: `from ${offset}` }, items.map(row)),
      h(
        "footer.pager",
        null,
        h("span.muted", { tabindex: -1, "data-refocus": true }, `${count(offset + 1)}–${count(Math.min(all, offset + PAGE))} of ${count(all)}`),
        offset > 0 && pageLink("Previous page", Math.max(0, offset - PAGE)),
        offset + PAGE < all && pageLink("Next page", offset + PAGE),
      ),
    ];
  }

  function draw() {
    const { run, wait, kind, crew, tenant, order } = view.query;
    const { kinds = {}, tenants = [] } = list.data ?? {};
    const total = Object.values(kinds).reduce((sum, each) => sum + each, 0);
    const tab = (name, text, number) => [[text, list.data && h("span.count", null, count(number))], view.href(narrow({ kind: name })), (kind || null) === name];
    const card = chosen(run && wait && keyOf(view.query), (stop) => decision(stop, run, wait, { next: () => neighbour(1) }));
    card?.redraw();
    root.toggleAttribute("data-chosen", Boolean(card));
    const pick = (label, name, options) => choice(label, view.query[name], options, (value) => view.replace(narrow({ [name]: value })));
    return render(
      root,
      heading(
        "Inbox",
        h(
          "div.filters",
          null,
          isOperator() && pick("Tenant", "tenant", [["", "Any tenant"], ...new Set([...tenants, tenant].filter(Boolean))]),
          pick("Crew", "crew", [["", "Any crew"], ...new Set([...crewNames(), crew].filter(Boolean))]),
          choice("Order", order, [["", "Oldest first"], ["newest", "Newest first"]], (value) => view.replace(narrow({ order: value }))),
        ),
      ),
      tabs("Kinds", [tab(null, "All", total), ...Object.keys(KINDS).map((name) => (kinds[name] || name === kind) && tab(name, KINDS[name], kinds[name] ?? 0))]),
      h(
        "div.panes",
        null,
        list.element,
        h("div.chosen", null, card ? [back("Inbox", view.href({ run: null, wait: null })), card.element] : list.data?.count > 0 && empty("Choose one to decide on", "J and K move through the list.")),
      ),
    );
  }

  const list = live(signal, { load, draw: drawList, pause: (page) => 2 + page.count / 2000, spec: "div.card.flush.list" });
  const onkeydown = ({ key, target, ctrlKey, metaKey, altKey }) => {
    const step = { j: 1, k: -1 }[key];
    const href = step && !(ctrlKey || metaKey || altKey) && !target.closest("input, textarea, select") && neighbour(step);
    if (href) location.hash = href;
  };
  addEventListener("keydown", onkeydown, { signal });
  session.addEventListener("decided", () => setTimeout(list.refresh, 200), { signal });
  view.onquery = (followed) => {
    const before = root.querySelector(".decision");
    if (shownFilter !== JSON.stringify(filter())) list.refresh();
    shownFilter = JSON.stringify(filter());
    if (!view.query.wait) around = [];
    list.redraw();
    const card = draw().querySelector(".decision");
    if (!followed || !card || card === before) return;
    scrollTo(0, 0);
    card.focus({ preventScroll: true });
    list.element.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  };
  return draw();
}
