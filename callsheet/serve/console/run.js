// One run: what came of it, and its timeline.

import { api, keep, may, runPath } from "./api.js";
import { ACTS } from "./clicks.js";
import { asked, decide, keyOf } from "./decide.js";
import { acting, asText, card, duration, h, heading, notice, pairs, pill, redraw, when, words } from "./dom.js";
import { timeline } from "./timeline.js";

const ENDED = ["completed", "degraded", "failed", "cancelled"];

function taskOf(task, reveal) {
  const isObject = task.output?.constructor === Object;
  const proofs = Object.entries(task.evidence).map(([name, found]) => [name, found.value]);
  const fields = { ...Object.fromEntries(proofs), ...(isObject ? task.output : {}) };
  const rows = Object.entries(fields)
    .filter(([name]) => name !== "outcome" || task.evidence.outcome)
    .map(([name, value]) => {
      const found = Object.hasOwn(task.evidence, name) && task.evidence[name];
      const source = found && [found.tool, found.path].filter(Boolean).join(".");
      const link =
        found &&
        h(
          found.fallback || found.by_person ? "button.proof.stood-in" : "button.proof",
          { onclick: () => reveal(found.calls), "data-key": `${task.name}.${name}`, title: found.fallback },
          `${found.fallback ? "fallback for" : found.by_person ? "a person's word for" : "verified by"} ${source}`,
        );
      return [name, [h("span.mono", null, asText(value)), link]];
    });
  return h(
    "div.task",
    null,
    h("h3", null, task.name, task.outcome && h("span.muted", null, words(task.outcome)), pill(task.status)),
    rows.length > 0 && pairs(rows),
    task.sources.map(({ file, place }) => h("p.muted", null, `Read ${file}, ${place}`)),
  );
}

function resultOf(run, reveal) {
  const effect = ({ tool, args, reason }, mark) =>
    h(
      "div.task",
      null,
      h("h3.mono", null, tool, mark && h("span.pill.failed", null, mark)),
      pairs(Object.entries(args).map(([name, value]) => [name, h("span.mono", null, asText(value))])),
      reason && h("p.muted", null, reason.message),
    );
  const effects = [...run.effects.map((each) => effect(each)), ...run.unknown_effects.map((each) => effect(each, "outcome unknown"))];
  const unverified = run.unverified.map((each) => h("p.mono.text", null, each));
  const unsure = run.waiting?.kind === "in_doubt";
  const failure = ({ reason, handled_by }) => h("p.text", null, reason.message, h("span.muted", null, handled_by ? ` Went to ${handled_by}.` : " Skipped."));
  const undone = ({ task, tool, by }) => h("p.text", null, h("strong", null, task), `, by ${by ?? tool}`);
  const timed = run.waits.filter((each) => !each.decisions.length);
  const wait = ({ message, expires }) => h("p.text", null, `${message} Until `, when(expires));
  return [
    timed.length > 0 && card("Waiting", timed.slice(0, 20).map(wait), timed.length > 20 && h("p.muted", null, `And ${timed.length - 20} more.`)),
    run.output !== null && card("Output", h("p.text", null, asText(run.output))),
    unverified.length > 0 && card("Unverified", h("p.muted", null, "No source gives these amounts or dates."), unverified),
    run.not_done.length > 0 && card("Not done", run.not_done.map((each) => effect(each, words(each.reason.code)))),
    run.failures.length > 0 && card("Failures", run.failures.slice(0, 100).map(failure)),
    run.undone.length > 0 && card("Undone", run.undone.slice(0, 100).map(undone)),
    card("Tasks", run.tasks.map((task) => taskOf(task, reveal))),
    card("Effects", effects.length ? effects : h("p.muted", null, unsure ? "None that is known." : "Nothing was changed.")),
    run.feedback && card("Feedback", h("p.text", null, `Rated ${run.feedback.rating}. ${run.feedback.comment ?? ""}`)),
  ];
}

function factsOf({ usage, id, user, conversation, trace_id, began, seconds }) {
  const filtered = (name, value) => h("a", { href: `#/runs?${new URLSearchParams({ [name]: value })}`, "data-key": name }, value);
  const facts = [
    ["Run", h("span.mono", { title: `Trace ${trace_id}` }, id)],
    user && ["User", filtered("q", user)],
    conversation && ["Conversation", filtered("conversation", conversation)],
    ["Started", when(began)],
    ["Time", duration(seconds)],
    ["Calls", `${usage.model_calls} model, ${usage.tool_calls} tool`],
    ["Tokens", (usage.prompt_tokens + usage.completion_tokens).toLocaleString()],
    usage.cached_tokens && ["Cached", usage.cached_tokens.toLocaleString()],
  ];
  return facts.filter(Boolean).map(([name, value]) => h("div", null, h("span.label", null, name), value));
}

export function run({ id, signal, refused }) {
  const steps = timeline(id);
  const [status, facts] = [h("span", { role: "status" }), h("div.facts")];
  const [why, matter, result, problem] = [h("div"), h("div.stack"), h("div.stack"), notice()];
  const cards = new Map(); // Each stays as it is while it waits, so that no draft is lost.
  const action = (label, verb, body) =>
    h("button.absent", { ...ACTS, onclick: acting(problem, () => api(`${runPath(id)}/${verb}`, { body })) }, label);
  // Each has a place of its own, which stays empty while it does not apply.
  const [resume, cancel] = [action("Resume", "resume", { decision: "retry" }), action("Cancel run", "cancel", {})];
  const top = heading("Run", status, may("run") && h("span.aside", null, resume, cancel));

  async function load() {
    const query = { start: steps.length, wait: steps.length && 20 };
    const { run, rows, ...about } = await api(`${runPath(id)}/timeline`, { query, signal });
    const ended = ENDED.includes(run.status);
    steps.add(rows);
    redraw(top.firstChild, run.crew, String);
    redraw(status, run.status, pill);
    cancel.classList.toggle("absent", ended);
    resume.classList.toggle("absent", !["failed", "cancelled"].includes(run.status));
    redraw(facts, { id, usage: run.usage, ...about, began: steps.began, seconds: steps.seconds }, factsOf);
    if (run.undone.length) resume.classList.add("absent");
    redraw(why, run.reason, (reason) => reason && h(`p.reason.${run.status}`, null, h("strong", null, words(reason.code)), reason.message));
    const open = new Map(asked(run).map((waiting) => [keyOf(run, waiting), waiting]));
    for (const [key, each] of cards) if (!open.has(key) && cards.delete(key)) each.remove();
    for (const [key, waiting] of open) {
      if (cards.has(key)) continue;
      cards.set(key, decide(run, waiting, () => top.firstChild.focus({ preventScroll: true })));
      matter.append(cards.get(key));
    }
    redraw(result, { ...run, usage: null }, () => resultOf(run, steps.reveal));
    return ended ? 2 + steps.length / 100 : 0.1 + steps.length / 2000;
  }

  keep(signal, 2, load, refused);
  return [top, facts, problem, why, matter, h("div.split", null, steps.element, result)];
}
