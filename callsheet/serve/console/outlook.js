// What a choice will lead to, told before it is made.

import { h } from "./dom.js";
import { count } from "./format.js";
import { banner, code } from "./widgets.js";

const ASKS = { yes: ", if a person then approves that", if_made: ". If the unsettled write happened, a person is asked first" };
const listed = (names) => names.map((name, index) => [index > 0 && ", ", code(name)]);

// The undos that will start, and the writes that they leave in effect.
export function undoList({ undos, stays, follows }) {
  const undo = ({ tool, reverses, times, if_made, asks }) =>
    h("li", null, code(tool), " is called", times > 1 && ` ${count(times)} times`, reverses.length > 0 && [", to undo ", listed(reverses)], if_made && ", if that happened", follows !== "skips" && ASKS[asks]);
  const standing = ({ tool, if_made }) => h("li", null, code(tool), " stays in effect", if_made && ", if it happened");
  return undos.length + stays.length > 0 && h("ul.changes", null, undos.map(undo), stays.map(standing));
}

// For a wait's card. `verb` is the button that refuses.
export function refusalOf({ refusal, waiting }, verb) {
  if (!refusal) return null;
  const { follows, fails, undos } = refusal;
  const failing = fails ? `the task ${fails}` : "the run";
  const undoes = undos.length > 0 && follows !== "retries";
  const title = {
    stopping: undoes && "The run's undos follow this decision.",
    skips: `“Approve” starts these undos, and “${verb}” skips them.`,
    retries: `“${verb}” calls ${waiting.tool} again at once.`,
    fails: `“${verb}” fails ${failing}.`,
    may_fail: undoes && `After “${verb}” the crew goes on. If ${failing} then fails, earlier work is undone.`,
  }[follows];
  return title && banner(follows === "stopping" ? "notice" : "plain", title, undoes && undoList(refusal));
}
