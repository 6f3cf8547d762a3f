// The card on which a person decides on one wait.

import { api, ApiError, may, path, session } from "./api.js";
import { ACTS } from "./clicks.js";
import { h } from "./dom.js";
import { schemaForm } from "./form.js";
import { now } from "./format.js";
import { draft, live } from "./live.js";
import { isSettling, outcomeOf, wasRecorded, wasRefused } from "./outcome.js";
import { refusalOf } from "./outlook.js";
import { aboutOf, contextOf, forTheUser, isMine, isUndo, matterOf, subjectOf, titleOf } from "./wait.js";
import { confirmed, muted, pill, prose } from "./widgets.js";

const BUTTONS = { approve: "Approve", reject: "Reject", answer: "Send back", retry: "Try again", happened: "It happened", not_happened: "It did not happen" };
const FOR_THE_USER = { approve: "Confirm", reject: "Decline", answer: "Answer" };
const FOR_AN_UNDO = { happened: "It was done by hand", reject: "Skip the undo" };
const RELATED_SECONDS = 10;

// These can repeat a write or leave one in effect, so a dialog asks first.
const WARNINGS = {
  not_happened: ["Are you sure that it did not happen?", "Say so only if you have looked in the system that it changes. Making it again repeats it if it did happen."],
};
const WARNINGS_OF_UNDOS = { reject: ["Reject this, and undo earlier work?", "Its undos come next."] };
const WARNINGS_FOR_AN_UNDO = {
  happened: ["Has the undo been done by hand?", "Say so only if the change has been reversed in the system itself. It can then be made again."],
  reject: ["Skip the undo?", "The change stays in effect, and the run will not try to undo it again."],
};

// The label of the field to write in, and a hint.
function noteOf({ waiting, facts, role }) {
  if (forTheUser(waiting)) return ["The user's answer", facts.started_by !== session.me.name && "You answer in the user's place, which is recorded under your name."];
  const optional = h("span.muted", null, " (optional)");
  if (isUndo(waiting)) return [["Note", optional], "It is kept with your decision."];
  const [label, readers] = role ? ["Note for the model", "Other staff and the model read it, so"] : ["Note", "Other staff read it, and"];
  return [[label, optional], `${readers} the user may be told.${waiting.kind === "approval" ? " It does not change the call." : ""}`];
}

// Where any object will do, nobody has to write JSON.
function resultSchema(returns) {
  const free = returns.type === "object" && !Object.keys(returns.properties ?? {}).length;
  return { ...returns, nullable: !returns.type, ...(free && { "x-text-as": "reference", description: "Its reference in that system, or the whole result as JSON" }) };
}

// `next` gives the address of the wait that follows, if one does. `inChat` leaves out what the chat has:
// the context, and for the user's own waits the words and a field to answer in.
export function decision(signal, runId, waitId, { next, inChat }) {
  const typed = draft(`wait ${runId} ${waitId}`);
  let attempt, result, lacksText;
  let relatedAt = 0;

  // A notice above them would push them under a phone's tab bar.
  const keepButtonsInView = () => setTimeout(() => part.data?.open && part.element.querySelector(".decide .actions")?.scrollIntoView({ block: "nearest" }));

  async function load(before) {
    const answered = attempt?.answered && attempt;
    const related = now() - relatedAt > RELATED_SECONDS;
    const detail = await api(path`/runs/${runId}/waits/${waitId}`, { query: { related }, signal });
    if (related) relatedAt = now();
    else detail.related = before.related;
    if (answered && !answered.checked && wasRecorded(answered, detail)) typed.clear();
    if (answered && !answered.checked) keepButtonsInView();
    if (answered) answered.checked = true;
    return detail;
  }

  async function send(verdict, choice) {
    if (attempt && !attempt.answered) return;
    const text = choice ?? (typed.get("text")?.trim() || null);
    lacksText = verdict === "answer" && !text;
    if (lacksText) {
      part.redraw();
      return part.element.querySelector(".decide textarea").focus();
    }
    const own = (attempt = { decision: verdict });
    const read = verdict === "happened" && result ? await result.read() : { value: null };
    if (!read) attempt = null;
    part.redraw();
    if (!read) return;
    try {
      await api(path`/runs/${runId}/resume`, { body: { waiting_id: waitId, decision: verdict, text, result: read.value } });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      own.error = error;
      if (verdict === "happened" && error.field === "result") result?.blame(error);
    }
    own.answered = true;
    part.redraw();
    keepButtonsInView();
    part.refresh();
    session.dispatchEvent(new Event("decided"));
  }

  function controls(detail) {
    const { waiting, returns, decisions, refusal } = detail;
    if (!may("approve") && !(forTheUser(waiting) && may("run"))) return muted("Deciding needs a key with the right “approve”.");
    const inComposer = inChat && forTheUser(waiting);
    const names = { ...BUTTONS, ...(forTheUser(waiting) && FOR_THE_USER), ...(isUndo(waiting) && FOR_AN_UNDO) };
    const undoes = refusal?.follows === "fails" && refusal.undos.length > 0;
    const warnings = isUndo(waiting) ? WARNINGS_FOR_AN_UNDO : { ...WARNINGS, ...(undoes && WARNINGS_OF_UNDOS) };
    const outlook = refusalOf(detail, names[waiting.kind === "in_doubt" ? "not_happened" : "reject"]);
    const offered = waiting.decisions.filter((each) => !(each === "approve" && decisions.some(isMine)) && !(each === "answer" && inComposer));
    const askFirst = (verdict) => {
      const [question, warning] = warnings[verdict];
      confirmed(question, () => [subjectOf(waiting), h("p", null, warning), outlook], names[verdict], () => send(verdict));
    };
    const button = (spec, text, verdict, choice) => h(spec, { ...ACTS, key: `${verdict} ${choice}`, onclick: () => (warnings[verdict] ? askFirst : send)(verdict, choice) }, text);
    if (waiting.kind === "in_doubt") result ??= schemaForm(resultSchema(returns), "result", typed, part.redraw);
    const oninput = ({ target }) => typed.set("text", target.value);
    const [label, hint] = noteOf(detail);
    const field = h("textarea", { rows: 1, value: typed.get("text") ?? "", oninput, "aria-invalid": Boolean(lacksText), "aria-describedby": hint ? "hint" : null });
    return [
      result && h("fieldset", null, h("legend", null, "If it happened, what would it have returned?"), result.view()),
      !inComposer && h("div.field", null, h("label.field", null, h("span", null, label), field), hint && h("span.notes", { id: "hint" }, h("span.muted", null, hint))),
      lacksText && h("p.error", { role: "alert" }, "Write something first."),
      outlook,
      !inComposer && subjectOf(waiting),
      h(
        "div.actions",
        null,
        waiting.choices.map((text, index) => button("button", text, "answer", String(index + 1))),
        offered.map((verdict) => button(verdict === waiting.decisions[0] && verdict !== "happened" ? "button.primary" : "button", names[verdict], verdict)),
      ),
    ];
  }

  function draw(detail) {
    const { waiting, open, decisions } = detail;
    const following = (!open || decisions.some(isMine)) && next?.();
    const unsent = !open && (wasRefused(attempt) || !decisions.some(isMine)) && typed.get("text");
    const deciding = h(
      "div.decide",
      null,
      h("div.outcome", { role: "status", tabindex: -1, "data-refocus": true }, outcomeOf(detail, attempt)),
      open && waiting.decisions.length > 0 && controls(detail),
      unsent && [muted("What you had written was not sent:"), prose(unsent)],
      following && h("div.actions", { key: "next" }, h("a.button", { ...ACTS, href: following }, "Next")),
    );
    return [
      h("header", null, h("h2", null, pill(waiting.kind, titleOf(waiting)), waiting.tool ?? waiting.task), aboutOf(detail, runId)),
      h("div.sides", null, h("div.matter", null, matterOf(detail, inChat && forTheUser(waiting))), !inChat && h("div.context", null, contextOf(detail)), deciding),
    ];
  }

  const pause = (detail) => (detail.open ? 2 : attempt && isSettling(detail) ? 0.4 : attempt && ["queued", "running"].includes(detail.status) ? 1 : 4);
  const part = live(signal, { load, draw, pause, spec: inChat ? "article.card.decision.brief" : "article.card.decision" });
  Object.assign(part.element, { tabIndex: -1, ariaLabel: "What waits" });
  return part;
}
