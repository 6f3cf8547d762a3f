// A run's steps as a tree on a time axis, and beside it the one that is chosen.
// Only the rows that are in sight are drawn, so that a long run opens as quickly as a short one.

import { element, h, render } from "./dom.js";
import { count, duration, now, tokens } from "./format.js";
import { slot } from "./live.js";
import { nameOf, stepDetail } from "./step.js";
import { empty, icon, pill, toneOf } from "./widgets.js";

const ROW = 32; // Pixels, as in the style sheet.
const IN_SIGHT = 60;
const IDLE_PART = 0.1;
const USUAL = ["", "good", "completed", "returned", "over", "problem", "notice"];

// A time's place from 0 to 1. Stretches in which the run only waited are shortened.
function scaleOf({ facts, idle, steps: all, run }) {
  const last = all.reduce((latest, step) => Math.max(latest, step.ended ?? step.began), facts.began);
  const end = facts.ended ?? Math.max(last, now());
  const pauses = run.status === "waiting" ? [...idle, [last, end]] : idle;
  const worked = pauses.reduce((rest, [from, to]) => rest - (to - from), end - facts.began);
  const most = (Math.max(worked, 0.01) * IDLE_PART) / Math.max(1, pauses.length / 4);
  const cut = (at) => pauses.reduce((sum, [from, to]) => sum + Math.max(0, Math.min(at, to) - from) * Math.max(0, 1 - most / (to - from || 1)), 0);
  const place = (at) => at - facts.began - cut(at);
  const whole = place(end) || 1;
  return (at) => Math.min(1, Math.max(0, place(at ?? end) / whole));
}

export function steps(signal, view) {
  const [root, detail, closed] = [element("div.explorer"), slot(signal), new Set()];
  let timeline, rows, byId, children, scale, revealed;
  let [sought, problemsOnly] = ["", false];
  const tree = () => root.querySelector(".tree");
  const chosenId = () => (byId.has(view.query.step) ? view.query.step : rows[0]?.step.id);

  function arrange() {
    const matches = (step) => `${step.name} ${step.role} ${step.text}`.toLowerCase().includes(sought) && (!problemsOnly || ["notice", "problem"].includes(toneOf(step.status)));
    const kept = new Set();
    for (let step of sought || problemsOnly ? timeline.steps.filter(matches) : timeline.steps) {
      for (; step && !kept.has(step); step = byId.get(step.parent)) kept.add(step);
    }
    const below = (parent, depth) =>
      (children.get(parent) ?? []).filter((step) => kept.has(step)).flatMap((step) => [{ step, depth }, ...(closed.has(step.id) ? [] : below(step.id, depth + 1))]);
    rows = below(null, 0);
  }

  function change(apply) {
    apply();
    arrange();
    draw();
  }

  const toggle = (id) => change(() => closed.delete(id) || closed.add(id));
  const choose = (step) => step && view.replace({ step: step.id });
  const openDetail = () => root.querySelector(".step").focus();

  function onkeydown(event) {
    const at = rows.findIndex((row) => row.step.id === chosenId());
    const step = rows[at]?.step;
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + 15, PageUp: at - 15, Home: 0, End: rows.length }[event.key];
    if (to !== undefined) choose(rows[Math.max(0, Math.min(rows.length - 1, to))]?.step);
    else if (!step) return;
    else if (event.key === "ArrowRight") closed.has(step.id) ? toggle(step.id) : choose(children.get(step.id)?.[0]);
    else if (event.key === "ArrowLeft") children.has(step.id) && !closed.has(step.id) ? toggle(step.id) : choose(byId.get(step.parent));
    else if (event.key === "Enter") openDetail();
    else return;
    event.preventDefault();
  }

  function row({ step, depth }, index) {
    const { id, kind, totals, status } = step;
    const [from, to] = [scale(step.began), scale(step.ended)];
    const onclick = () => {
      choose(step);
      root.querySelector(".step").scrollIntoView({ block: "nearest" });
    };
    const attributes = { key: id, id: `step-${id}`, role: "treeitem", "aria-level": depth + 1, "aria-selected": id === chosenId(), onclick };
    return h(
      `div.row.${kind}`,
      { ...attributes, "aria-expanded": children.has(id) ? !closed.has(id) : null, "data-tone": toneOf(status), "--row": index, "--depth": Math.min(depth, 8) },
      h(
        "span.what",
        null,
        h("span.twisty", { onclick: () => children.has(id) && toggle(id) }, children.has(id) && icon("open")),
        icon(kind),
        h("strong", null, nameOf(step)),
        !USUAL.includes(status) && pill(status),
        h("span.muted", null, kind === "task" ? [step.role, step.text].filter(Boolean).join(" · ") : step.text),
      ),
      h("span.tokens", null, totals?.model_calls > 0 && count(tokens(totals))),
      h("span.took", null, kind !== "note" && duration((step.ended ?? now()) - step.began)),
      h("span.track", null, h("span.bar", { "--from": from, "--to": to })),
    );
  }

  function draw() {
    const chosen = byId.get(chosenId());
    const at = rows.findIndex((each) => each.step === chosen);
    const first = Math.max(0, Math.floor((tree()?.scrollTop ?? 0) / ROW) - 10);
    const inSight = rows.map((each, index) => (index === at || (index >= first && index < first + IN_SIGHT)) && row(each, index));
    const part = detail(chosen?.id, (stop) => stepDetail(stop, view.id));
    part?.show(chosen, timeline);
    render(
      root,
      h(
        "div.card.flush",
        null,
        h(
          "div.toolbar",
          null,
          h("input", { type: "search", placeholder: "Filter steps", "aria-label": "Filter steps", oninput: ({ target }) => change(() => (sought = target.value.trim().toLowerCase())) }),
          h("label.check", null, h("input", { type: "checkbox", onchange: ({ target }) => change(() => (problemsOnly = target.checked)) }), "Problems only"),
        ),
        h("div.row.titles", { "aria-hidden": true }, h("span.what", null, "Step"), h("span.tokens", null, "Tokens"), h("span.took", null, "Time"), h("span.track")),
        rows.length
          ? h("div.tree", { role: "tree", "aria-label": "Steps", tabindex: 0, "aria-activedescendant": at < 0 ? null : `step-${chosen.id}`, "--rows": rows.length, onkeydown, onscroll: draw }, inSight)
          : empty("No step matches", "Try other words."),
      ),
      part?.element,
    );
  }

  function show(latest) {
    if (latest !== timeline) {
      timeline = latest;
      [byId, children, scale] = [new Map(latest.steps.map((step) => [step.id, step])), Map.groupBy(latest.steps, (step) => step.parent), scaleOf(latest)];
      arrange();
    }
    draw();
    if (revealed === view.query.step) return;
    revealed = view.query.step;
    queueMicrotask(() => {
      const [list, top] = [tree(), ROW * rows.findIndex((each) => each.step.id === revealed)];
      if (list && top >= 0) list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW - list.clientHeight));
      if (document.activeElement === document.body || document.activeElement.matches("[data-refocus]")) list?.focus();
    });
  }

  return { element: root, show };
}
