// What a person needs to know in order to decide on a wait: the call, why it came to them, who asked.

import { isOperator, path, session } from "./api.js";
import { callLine, changeList, cut, runWithChanges } from "./changes.js";
import { h } from "./dom.js";
import { ago, counted, when } from "./format.js";
import { stringify } from "./json.js";
import { address, runHref } from "./router.js";
import { banner, code, content, meta, muted, pill, prose, ruleList, section, value } from "./widgets.js";

export const KINDS = { approval: "Approval", in_doubt: "Write in doubt", review: "Review", question: "Question", confirmation: "Confirmation", timer: "Timer", event: "Event", other: "Other" };
const OPEN_CALLS = 3;
const MADE_CALLS = 5;
const SUBJECT_CHARS = 200;
const DONE = { approve: "approved this", reject: "rejected this", answer: "answered this", retry: "had it tried again", happened: "said that it happened", not_happened: "said that it did not happen" };
const DONE_FOR_THE_USER = { approve: "confirmed this", reject: "declined this" };
const DONE_FOR_AN_UNDO = { happened: "said that the undo was done by hand", reject: "skipped the undo" };

export const forTheUser = ({ kind }) => ["question", "confirmation"].includes(kind);
export const isUndo = ({ kind, decisions }) => kind === "review" && decisions.includes("happened");
export const titleOf = (waiting) => (isUndo(waiting) ? "Undo" : KINDS[waiting.kind]);
export const isMine = ({ by }) => by === session.me.name;
const callsOf = (waiting) => (waiting.calls.length ? waiting.calls : waiting.tool ? [waiting] : []);

export function told(decided, waiting) {
  const { decision, by, text, staff } = decided;
  if (decision === "expired") return "Nobody decided in time, so it has expired.";
  const did = (forTheUser(waiting) && DONE_FOR_THE_USER[decision]) || (isUndo(waiting) && DONE_FOR_AN_UNDO[decision]) || DONE[decision];
  const words = waiting.choices[text - 1] ?? text; // A choice is sent as its number.
  const who = forTheUser(waiting) && !staff && !isMine(decided) ? `The user, through the key ${by},` : isMine(decided) ? "You" : by;
  return `${who} ${did}${staff ? " in the user's place" : ""}${words ? `: “${words}”` : "."}`;
}

// What a wait is about, short enough to stand with its buttons.
export function subjectOf(waiting) {
  const calls = callsOf(waiting).map((each) => h("p", null, callLine(each)));
  return h("div.subject", null, calls.length ? calls : prose(cut(waiting.output ?? waiting.message, SUBJECT_CHARS)));
}

const hasFields = (given) => Object.keys(given ?? {}).length > 0;
export const argsOf = (args) => (hasFields(args) ? value(args) : muted("No arguments."));

export function userLink({ user, tenant }) {
  const href = address(path`/users/${user}`, { tenant: tenant !== session.me.tenant && tenant });
  return h("a.name", { href, key: `user ${user}` }, user);
}

export function requestOf({ message, input, said }) {
  const rest = Object.fromEntries(Object.entries(input).filter(([, each]) => each !== message));
  return [
    message && h("blockquote", null, prose(message)),
    hasFields(rest) ? value(rest) : !message && muted("It had no input."),
    said.map((each) => h("blockquote", null, h("span.muted", null, "Then said"), prose(each))),
  ];
}

export function aboutOf({ crew, facts, since, waiting, open }, runId) {
  return meta([
    h("a", { href: runHref(runId), key: "run" }, `Run of ${crew}`),
    isOperator() && `Tenant ${facts.tenant}`,
    since && ["Asked ", ago(since)],
    open && waiting.expires && ["Expires ", ago(waiting.expires)],
  ]);
}

function why({ waiting, rules, open }) {
  const sent = [
    rules.escalated && `It needs a person, since ${rules.escalated}.`,
    rules.impact === "critical" && "The tool's impact is critical, so two different people must approve.",
    rules.impact === "high" && "The tool's impact is high, so every call needs approval.",
    rules.approval_when && rules.escalated && ["The tool's own rule for approval is ", code(rules.approval_when), "."],
    rules.approval_when && !rules.escalated && !["high", "critical"].includes(rules.impact) && ["The rule ", code(rules.approval_when), " sends it to a person."],
  ];
  const named = Object.entries(rules.let).map(([name, rule]) => h("li", null, code(`${name} = ${rule}`)));
  return section(
    "Why it needs you",
    (rules.for_key ? [waiting.message] : sent).filter(Boolean).map((each) => h("p", null, each)),
    waiting.approved_by.length > 0 && h("p", null, `Approved so far by ${waiting.approved_by.join(", ")}.`),
    named.length > 0 && h("ul.plain", null, named),
    open && rules.passed.length > 0 && [muted("These rules held when it was proposed. They are checked again, on fresh lookups, before it runs."), ruleList(rules.passed)],
  );
}

function doubt({ waiting, facts, refusal, denials }) {
  const stopped = facts.stopping && muted(`${facts.stopping.message} It cannot end before this is settled.`);
  return section(
    "What to do",
    h(
      "ol.steps-to-take",
      null,
      h("li", null, "Look in the system that ", code(waiting.tool), " changes, for a change with the values above", denials.at(-1)?.at && [", made no earlier than ", when(denials.at(-1).at)], "."),
      h("li", null, "If it is there, give its result and choose “It happened”. That is recorded as your word."),
      h("li", null, `If it is not, choose “It did not happen”.${refusal?.follows === "may_fail" ? " The crew may then make it again." : ""}`),
    ),
    stopped,
  );
}

// What could make this a second payment, or one that should not be made now.
function warningsOf({ open, frozen, crew, made, made_count, routine, denials, related, waiting }) {
  if (!open) return null;
  const changes = made.slice(-MADE_CALLS).map((each) => ({ ...each, state: each.phase === "returned" ? "done" : "unknown" }));
  const rejection = (each) => [
    prose(`${each.by} rejected it${each.text ? `: “${each.text}”` : ", with no note."}`),
    h("p", null, callLine(each), " ", h("a", { href: runHref(each.run), key: `rejected ${each.run} ${each.at}` }, "Its run, ", ago(each.at))),
  ];
  const twice = "Count the changes that you find. One that is older than this attempt means that an earlier attempt happened after all.";
  return [
    related?.rejections.length > 0 && banner("problem", "A call for the same thing was rejected before", ...related.rejections.map(rejection)),
    denials.length > 0 && banner("problem", `This is attempt ${denials.length + 1} of this write`, ...denials.map((each, index) => `Attempt ${index + 1}: ${told(each, waiting)}`), twice),
    frozen && banner("notice", `The crew ${crew} is frozen.`, "It takes no new runs, but this one goes on with your decision, and makes its calls."),
    made_count > 0 && banner(routine ? "plain" : "notice", "Already changed before this call", changeList({ changes, more_changes: made_count - changes.length })),
    related?.runs.length > 0 && banner("notice", "Other runs have writes for the same thing", ...related.runs.map(runWithChanges)),
    related?.complete === false && muted("Other runs could not all be checked for the same change."),
  ];
}

export function matterOf(detail, inChat) {
  const { waiting, role, description, later, open } = detail;
  const isApproval = waiting.kind === "approval" && detail.rules;
  const calls = callsOf(waiting);
  const shown = calls.map(({ tool, args }) => h("div.call", null, h("p", null, code(tool), calls.length === 1 && description && h("span.muted", null, ` ${description}`)), argsOf(args)));
  return [
    inChat && warningsOf(detail),
    later && banner("notice", "Read this first", prose(later)),
    !isApproval && !inChat && h("div.asked", null, prose(waiting.message)),
    shown.length > 0 && section(isApproval && role ? `Proposed by ${role}` : calls.length > 1 ? "The calls" : "The call", shown),
    waiting.output !== null && section("The answer", content(waiting.output)),
    !inChat && warningsOf(detail),
    isApproval && why(detail),
    open && waiting.kind === "in_doubt" && doubt(detail),
  ];
}

export function contextOf({ facts, earlier, earlier_count, made }) {
  const call = ({ tool, args, phase, writes, result, problem }, index, all) =>
    h(
      "details.lookup",
      { open: index >= all.length - OPEN_CALLS },
      h("summary", null, code(`${tool}(${Object.values(args).map((each) => stringify(each)).join(", ")})`), writes && pill("notice", "write"), phase !== "returned" && pill(phase)),
      problem ? prose(problem.message) : result !== null && value(result),
    );
  const who = [facts.user ? userLink(facts) : "An unnamed user", facts.started_by && h("span.muted", null, ` through the key ${facts.started_by}`)];
  return [
    section("Who asked for what", h("p", null, who), requestOf(facts)),
    made.length > 0 && section("What was already changed", made.map(call)),
    section(
      earlier.some((each) => each.writes) ? "What was looked up or tried" : "What was looked up",
      earlier_count > earlier.length && muted(`The last ${earlier.length} of ${counted(earlier_count, "call")}. The run has them all.`),
      earlier.length ? earlier.map(call) : muted("Nothing."),
    ),
  ];
}
