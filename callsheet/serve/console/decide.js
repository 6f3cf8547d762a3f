// Settling what a run waits for, in the inbox or on the run's own page.

import { api, may, parse, runPath } from "./api.js";
import { ACTS } from "./clicks.js";
import { acting, asText, block, h, notice, pairs, when } from "./dom.js";

const TITLES = { approval: "Approval", question: "Question", confirmation: "Confirmation", review: "Review", in_doubt: "Write in doubt" };
const BUTTONS = {
  approve: "Approve",
  reject: "Reject",
  retry: "Try again",
  happened: "It happened",
  not_happened: "It did not happen",
};

function decisionFrom(waiting, decision, text) {
  const given = { waiting_id: waiting.id, decision };
  if (decision !== "happened") return { ...given, text: text || null };
  try {
    return { ...given, result: parse(text) };
  } catch {
    throw new Error("Give the result that the tool would have returned, as JSON.");
  }
}

export const asked = (run) => run?.waits.filter((each) => each.decisions.length > 0).slice(0, 100) ?? [];
export const keyOf = (run, waiting) => [run.id, waiting.id, waiting.approved_by.length, waiting.message].join();

export function decide(run, waiting, done, ...about) {
  const question = ["question", "confirmation"].includes(waiting.kind);
  const names = waiting.calls.length > 0 ? { ...BUTTONS, approve: "Confirm" } : BUTTONS;
  const problem = notice();
  const text = h("textarea", { rows: 1 });
  const label = question ? "Answer" : waiting.decisions.includes("happened") ? "If it happened, its result as JSON" : "Note for the model";
  const onsubmit = acting(problem, async ({ submitter }) => {
    const body = decisionFrom(waiting, submitter.value, submitter.dataset.choice ?? text.value.trim());
    await api(`${runPath(run.id)}/resume`, { body });
    done(submitter.textContent);
  });
  const buttons = [
    waiting.choices.map((each, index) => h("button", { ...ACTS, value: "answer", "data-choice": index + 1 }, each)),
    waiting.decisions.map((value, index) =>
      h(index ? "button" : "button.primary", { ...ACTS, value }, names[value] ?? (question ? "Answer" : "Send back")),
    ),
  ];
  const allowed = may("approve") || (question && may("run"));
  const facts = (args) => Object.entries(args ?? {}).map(([name, value]) => [name, h("span.mono", null, asText(value))]);
  const several = waiting.calls.length > 1;
  return h(
    "form.card.matter",
    { onsubmit, "aria-label": `${TITLES[waiting.kind]} for ${run.crew}` },
    h("h2", null, TITLES[waiting.kind], !several && waiting.tool && h("span.mono", null, waiting.tool), about),
    h("p.text", null, waiting.message),
    several
      ? waiting.calls.map(({ tool, args }) => pairs(facts({ tool }).concat(facts(args))))
      : facts(waiting.args).length > 0 && pairs(facts(waiting.args)),
    waiting.output !== null && block(waiting.output),
    waiting.approved_by.length > 0 && h("p.muted", null, `Approved so far by ${waiting.approved_by.join(", ")}.`),
    waiting.expires && h("p.muted", null, "Expires ", when(waiting.expires)),
    allowed
      ? [h("label", null, label, text), h("div.actions", null, buttons), problem]
      : h("p.muted", null, "Deciding needs a key with the right 'approve'."),
  );
}
