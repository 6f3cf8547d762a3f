// What came of a decision. It is told from the run's record, never from the click.

import { changeList } from "./changes.js";
import { h } from "./dom.js";
import { isMine, told } from "./wait.js";
import { banner, code, muted, pill, value } from "./widgets.js";

const UNSETTLED = ["proposed", "allowed", "intended"];

// A confirmation can be of several calls, and what became of one says nothing of the others.
const callOf = ({ waiting, call }) => (waiting.kind === "question" || waiting.calls.length > 1 ? null : call);

export const isSettling = ({ call, decisions }) => UNSETTLED.includes(call?.phase) || decisions.at(-1)?.at === null;
export const wasRefused = (attempt) => Boolean(attempt?.error) && !attempt.error.temporary;
export const wasRecorded = (attempt, { decisions }) => !wasRefused(attempt) && decisions.some((each) => isMine(each) && each.decision === attempt.decision);

function stateOf({ tool, phase, result, problem }, waiting) {
  if (phase === "returned") return [h("p", null, code(tool), waiting.kind === "in_doubt" ? " is recorded with this result." : " has run."), result !== null && value(result)];
  if (UNSETTLED.includes(phase)) return [code(tool), phase === "intended" ? " is under way." : " has not run yet."];
  if (["rejected", "not_confirmed"].includes(problem?.code)) return [code(tool), " changed nothing."];
  if (problem?.code === "not_happened") return problem.message;
  return [code(tool), ["in_doubt", "unknown"].includes(phase) ? " may or may not have happened. " : " changed nothing. ", problem?.message];
}

// The write that was made in the place of one that, a person said, did not happen.
const retryOf = ({ call, afterwards }) => call?.problem?.code === "not_happened" && afterwards?.changes.find((each) => each.tool === call.tool && each.state !== "not_reached");

function consequences(detail) {
  const { open, waiting, decisions, status, facts, afterwards } = detail;
  if (open) return [waiting.kind === "approval" && "It still needs another person's approval."];
  const call = callOf(detail);
  const retry = retryOf(detail);
  const since = afterwards && changeList(afterwards);
  return [
    retry ? [code(call.tool), ` was tried again${retry.state === "unknown" ? ", and is in doubt again" : ""}.`] : call && stateOf(call, waiting),
    !call && !facts.stopping && !decisions.length && "The run has gone on without it.",
    since && ["Since then:", since],
    facts.stopping?.message ?? ["The run is now ", pill(status)],
    afterwards?.reason && muted(afterwards.reason.message),
  ];
}

// Green is only for a call that has gone through, in a run that has not been stopped.
function toneOf(detail) {
  const [call, last] = [callOf(detail), detail.decisions.at(-1)?.decision];
  if (retryOf(detail)?.state === "unknown") return "problem";
  if (!call || !["approve", "happened"].includes(last)) return "plain";
  if (call.phase === "returned") return detail.facts.stopping || ["failed", "cancelled"].includes(detail.status) ? "notice" : "good";
  return detail.open || isSettling(detail) ? "busy" : "problem";
}

// An `attempt` is this page's own decision. It is `checked` once the record has been read after it.
export function outcomeOf(detail, attempt) {
  const { decisions, open, waiting } = detail;
  const said = decisions.map((each) => told(each, waiting));
  if (attempt && !attempt.checked && attempt.error?.temporary) {
    return banner("notice", "It is not known whether your decision was recorded.", attempt.error.message, "This will say so as soon as it can be checked.");
  }
  if (attempt && !attempt.checked) return muted("Sending…");
  if (attempt && !wasRecorded(attempt, detail)) {
    const cause = attempt.error?.temporary ? "It has not reached the run. You can send it again." : attempt.error?.message;
    const earlier = decisions.some(isMine) && "This had already been decided with your key.";
    return banner("problem", "Your decision was not recorded.", ...(open ? [cause] : [earlier, ...said, ...consequences(detail)]));
  }
  if (open && !decisions.some(isMine)) return said.length > 0 && banner("notice", ...said);
  const [last = "It no longer waits.", ...earlier] = said.toReversed();
  return banner(toneOf(detail), last, ...earlier, ...consequences(detail));
}
