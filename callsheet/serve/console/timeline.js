// A run's events, each of which opens to its prompt and its record.

import { api, runPath } from "./api.js";
import { block, duration, fill, h } from "./dom.js";

function promptOf({ messages, tools }) {
  const turns = messages.map(({ role, content, tool_calls }) => {
    const calls = tool_calls?.map(({ function: f }) => `${f.name}(${f.arguments})`).join("\n");
    return h("div.turn", null, h("span.label", null, role), block(content ?? calls));
  });
  const offered = tools && h("p.muted", null, `Tools: ${tools.map((each) => each.function.name).join(", ")}`);
  return [h("h3", null, "Prompt"), turns, offered];
}

function rowOf(runId, row, began) {
  const body = h("div.detail");
  const ontoggle = async () => {
    if (body.hasChildNodes()) return;
    try {
      const { entry, prompt } = await api(`${runPath(runId)}/timeline/${row.seq}`);
      fill(body, prompt && promptOf(prompt), h("h3", null, `Event ${row.seq}`), block(entry.event));
    } catch (error) {
      fill(body, h("p.error", null, error.message));
    }
  };
  const lines = row.lines.map(([label, tone, text]) =>
    h(`span.line.${tone}`, null, h("span.label", null, label), h("span.words", null, text)),
  );
  const cost = [row.tokens && `${row.tokens[0]} + ${row.tokens[1]} tokens`, row.took >= 0.001 && duration(row.took)];
  const took = row.took ?? 0;
  const summary = h(
    "summary",
    null,
    h("span.offset", null, duration(row.at - began)),
    h("span.lines", { "--depth": Math.max(0, row.depth - 1) }, lines),
    h("span.cost", null, row.role && h("span.role", null, row.role), cost.filter(Boolean).join(" · ")),
    h("span.bar", { "--from": Math.max(0, row.at - began - took), "--took": took, "data-kind": row.tokens ? "model" : "tool" }),
  );
  const marks = { "data-type": row.type, "data-call": row.call, ontoggle };
  return h(row.minor ? "details.row.minor" : "details.row", marks, summary, body);
}

export function timeline(runId) {
  const rows = h("div.rows");
  const onchange = ({ target }) => rows.classList.toggle("all", target.checked);
  const toggle = h("label.check.aside", null, h("input", { type: "checkbox", onchange }), "Bookkeeping");
  const view = { element: h("section.card.flush.timeline", null, h("h2", null, "Timeline", toggle), rows), length: 0 };

  view.add = (added) => {
    if (!added.length) return;
    view.began ??= added[0].at;
    view.seconds = added.at(-1).at - view.began;
    view.length += added.length;
    rows.style.setProperty("--total", Math.max(view.seconds, 0.001));
    for (const row of added) rows.append(rowOf(runId, row, view.began));
  };

  view.reveal = (calls) => {
    for (const row of rows.querySelectorAll(".marked")) row.classList.remove("marked");
    const ends = ["tool_returned", "tool_failed", "call_refused"].map((type) => `[data-type=${type}]`);
    const found = calls.flatMap((call) => [...rows.querySelectorAll(`[data-call="${call}"]:is(${ends})`)]);
    for (const row of found) row.classList.add("marked");
    if (!found.length) return;
    found[0].open = true;
    found[0].firstChild.focus();
    found[0].scrollIntoView({ block: "center" });
  };
  return view;
}
