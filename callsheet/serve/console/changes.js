// Writes in brief. They come from the record of calls, never from a run's status or its words.

import { h } from "./dom.js";
import { ago, counted } from "./format.js";
import { stringify } from "./json.js";
import { runHref } from "./router.js";
import { code, pill } from "./widgets.js";

const STATES = {
  done: ["good", "done"],
  under_way: ["busy", "under way"],
  unknown: ["problem", "may have happened"],
  waiting: ["plain", "not yet done"],
  undone: ["plain", "undone"],
  not_done: ["notice", "not done"],
  not_reached: ["notice", "never reached"],
};
const VALUE_CHARS = 80;

export function cut(given, most = VALUE_CHARS) {
  const text = typeof given === "string" ? given : stringify(given);
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

// A call on as few lines as it can be.
export const callLine = ({ tool, args }) => [code(tool), Object.entries(args ?? {}).map(([name, each]) => [" ", h("span.argument", null, h("span.muted", null, name), " ", h("strong.value", null, cut(each)))])];

// For anything with `changes` and `more_changes`. Until it has `ended`, an empty list says nothing.
export function changeList({ changes, more_changes: more }, ended, most = Infinity) {
  if (!changes?.length && !more) return changes && ended && h("span.muted", null, "No tool changed anything");
  const rest = more + Math.max(0, changes.length - most);
  const line = (each) => h("li", null, pill(...STATES[each.state]), " ", callLine(each), each.by_person && h("span.muted", null, " (a person's word)"));
  return h("ul.changes", null, changes.slice(0, most).map(line), rest > 0 && h("li.muted", null, counted(rest, "other write")));
}

export const runWithChanges = (run) => [h("a", { href: runHref(run.id), key: run.id }, run.crew, ", ", ago(run.created)), changeList(run)];
