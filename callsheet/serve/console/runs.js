// Finding a run: by an order, by words, by part of a user's name, or by its date.

import { api, crewNames, isOperator } from "./api.js";
import { changeList } from "./changes.js";
import { isAimedAt } from "./clicks.js";
import { element, h, render } from "./dom.js";
import { when } from "./format.js";
import { live, slot } from "./live.js";
import { runHref } from "./router.js";
import { userLink } from "./wait.js";
import { banner, choice, empty, heading, pill, table } from "./widgets.js";

const STATUSES = ["queued", "running", "waiting", "completed", "degraded", "failed", "cancelled"];
const PAGE = 50;
const CHANGES = 3;
const ID_CHARS = 8;
const TYPING_MS = 250;

// In seconds, the start of a day in the person's own time zone, or of so many days later.
function startOf(day, later = 0) {
  const date = new Date(`${day}T00:00`);
  return date.setDate(date.getDate() + later) / 1000;
}

export async function findRuns({ from, to, ...wanted }, signal) {
  const query = { limit: PAGE, all_tenants: isOperator() && !wanted.tenant, ...wanted, since: from && startOf(from), until: to && startOf(to, 1) };
  let page = await api("/runs", { query, signal });
  while (!page.runs.length && page.next) page = await api("/runs", { query: { ...query, cursor: page.next }, signal });
  return page;
}

// Letters and numbers apart, and without case, accents or leading zeros, much as the index has them.
const partsOf = (text) => ` ${(text.normalize("NFKD").toLowerCase().replace(/[\p{M}'’]/gu, "").match(/\p{L}+|\d+/gu) ?? []).map((each) => each.replace(/^0+(?=\d)/, "")).join(" ")} `;

// A row may be of another order than the one that was sought, so it says where it has a number that it does not show.
function elsewhere(run, query) {
  const texts = [run.asked, run.result, run.user ?? "", ...(run.changes ?? []).slice(0, CHANGES).flatMap((each) => Object.values(each.args))];
  const shown = texts.map(partsOf).join("|");
  const hidden = query.split(/\s+/).filter((word) => /\d/.test(word) && !(word.length >= ID_CHARS && run.id.startsWith(word)) && !shown.includes(partsOf(word)));
  const place = (word) => (run.user?.toLowerCase().includes(word.toLowerCase()) ? "is only part of the user's name" : "is elsewhere in this run, which may be about something else");
  return hidden.map((word) => h("div.banner", { "data-tone": "notice" }, `“${word}” ${place(word)}.`));
}

export function runTable(found, query = "") {
  const rows = found.map((run) => [
    `row ${run.id}`,
    h("a.stretched", { href: runHref(run.id), key: run.id }, h("span", null, h("strong", null, run.crew), " ", h("span.name", null, run.asked)), h("span.muted", null, run.result || run.id)),
    [elsewhere(run, query), changeList(run, run.ended, CHANGES)],
    // Green is for what was done. A run also completes when its refund is turned down.
    run.inbox ? pill("notice", "needs a person") : pill(run.status === "completed" ? "plain" : run.status, run.status),
    [run.user === null ? h("span.muted", null, "No user") : userLink(run), isOperator() && h("div.muted", null, run.tenant)],
    when(run.created),
  ]);
  return table(["Run", "Changes", "Status", isOperator() ? "User and tenant" : "User", "Started"], rows);
}

export function runs(view) {
  const [root, results] = [element("div.stack"), slot(view.signal)];
  const typed = {};
  let typing;
  const set = (changes) => view.signal.aborted || view.replace({ ...changes, cursor: null });

  function list(signal) {
    const { q, crew, status, tenant, user, version, from, to, cursor } = view.query;
    const filtered = q || crew || status || tenant || user || version || from || to;
    // Rows do not move while the pointer is about to click on one.
    const load = async (before) => {
      const page = await findRuns({ q, crew, status, tenant, user, version, from, to, cursor }, signal);
      return before && isAimedAt(part.element) ? before : page;
    };
    const draw = ({ runs: found, next, partial }) => {
      const lacking = partial && banner("notice", "Some runs may be missing.", partial);
      if (!found.length) return [lacking, filtered ? empty("No run matches", "Try fewer words, or a longer period. Give an id whole. What a run only looked up is not searched.") : empty("No runs yet", "They appear here as they start.")];
      const pageLink = (text, to) => h("a.button.small", { href: view.href({ cursor: to }) }, text);
      return [lacking, runTable(found, q ?? ""), (cursor || next) && h("footer.pager", null, cursor && pageLink("Latest runs", null), next && pageLink("Older runs", next))];
    };
    const part = live(signal, { load, draw, pause: q || cursor ? 10 : 3, spec: "div.card.flush.runs" });
    return part;
  }

  function text(name, attributes) {
    const oninput = ({ target }) => {
      typed[name] = target.value;
      clearTimeout(typing);
      typing = setTimeout(search, TYPING_MS);
    };
    return h("input", { ...attributes, "aria-label": attributes.placeholder, key: name, maxlength: 256, value: typed[name] ?? view.query[name] ?? "", oninput });
  }

  function search(event) {
    event?.preventDefault();
    clearTimeout(typing);
    set(Object.fromEntries(Object.entries(typed).map(([name, each]) => [name, each.trim()])));
  }

  function draw() {
    const day = (name, label) => h("label.inline", null, label, h("input", { type: "date", value: view.query[name] ?? "", onchange: ({ target }) => set({ [name]: target.value }) }));
    const pick = (label, name, options) => choice(label, view.query[name], [["", `Any ${name}`], ...options], (value) => set({ [name]: value }));
    return render(
      root,
      heading("Runs"),
      h(
        "form.filters.search",
        { role: "search", onsubmit: search },
        text("q", { type: "search", placeholder: "Search by order, words, user or run id" }),
        pick("Status", "status", STATUSES),
        pick("Crew", "crew", crewNames()),
        isOperator() && text("tenant", { placeholder: "Tenant", size: 10 }),
        day("from", "From"),
        day("to", "To"),
        ["user", "version"].map((name) => view.query[name] && h("a.button.small", { href: view.href({ [name]: null, cursor: null }), title: "Remove this filter" }, `${name} ${view.query[name]} ×`)),
        h("button", { hidden: true }, "Search"),
      ),
      results(view.href({}), list).element,
    );
  }

  view.onquery = (followed) => {
    if (followed) for (const name of Object.keys(typed)) delete typed[name];
    draw();
    if (followed) root.querySelector("h1").focus();
  };
  return draw();
}
