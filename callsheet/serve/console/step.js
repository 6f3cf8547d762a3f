// One step of a run: its totals, what went in and came out, and its events.

import { api, path } from "./api.js";
import { h } from "./dom.js";
import { cost, count, duration, now, words } from "./format.js";
import { eventList, readEvents } from "./journal.js";
import { asText } from "./json.js";
import { live } from "./live.js";
import { argsOf } from "./wait.js";
import { banner, block, code, content, facts, icon, muted, pill, ruleList, section, value } from "./widgets.js";

const MOST_EVENTS = 100;
const OPEN_MESSAGES = 6;

export const nameOf = ({ kind, name }) => ({ wait: words(name), model: `${name} model` })[kind] ?? name;

function promptOf({ messages, tools }) {
  const textOf = (content) => (Array.isArray(content) ? content.map((each) => each.text ?? `[${words(each.type)}]`).join("\n") : content);
  const turns = messages.map(({ role, content, tool_calls }, index) =>
    h(
      "details.turn",
      { open: index >= messages.length - OPEN_MESSAGES },
      h("summary", null, role),
      content && block(textOf(content)),
      tool_calls?.map(({ function: called }) => block(`${called.name}(${asText(called.arguments)})`)),
    ),
  );
  return [turns, tools && h("details.turn", null, h("summary", null, `Tools: ${tools.map((each) => each.function.name).join(", ")}`), block(tools))];
}

// The parts of an event that are worth more than a line.
function detailsOf(event) {
  return [
    event.type === "run_accepted" && section("Input", value(event.input)),
    event.calls?.[0]?.tool && section("Calls", event.calls.map(({ tool, args }) => h("div.call", null, code(tool), argsOf(args)))),
    event.args && section("Arguments", argsOf(event.args)),
    event.rules?.length > 0 && section("Rules that held", ruleList(event.rules)),
    event.type === "tool_returned" && section(event.source === "person" ? "Result, by a person's word" : "Result", event.result === null ? muted("It returned nothing.") : content(event.result)),
    "answer" in event && section("Answer", content(event.answer)),
    event.output != null && section("Output", content(event.output)),
    event.type === "reply_unreadable" && section("Reply", block(event.text)),
    [event.problem, event.reason, ...(event.problems ?? [])].map((each) => each?.code && banner("notice", words(each.code), each.message, event.detail)),
  ];
}

export function stepDetail(signal, runId) {
  let step, began;

  async function load() {
    const { kind, events } = step;
    const sent = kind === "model" && api(path`/runs/${runId}/timeline/${events[0]}`, { signal });
    return Promise.all([readEvents(runId, events.slice(-MOST_EVENTS), signal), sent]);
  }

  function draw([entries, { prompt, prompt_differs }]) {
    const { kind, role, status, totals } = step;
    const used = totals?.model_calls > 0;
    return [
      h("h2", null, icon(kind), nameOf(step), !["model", "note"].includes(kind) && pill(status)),
      facts([
        role && [kind === "wait" ? "Decided by" : "By", role],
        ["At", `+${duration(step.began - began)}`],
        kind !== "note" && ["Time", duration((step.ended ?? now()) - step.began)],
        kind === "task" && ["Calls", `${count(totals.model_calls)} model, ${count(totals.tool_calls)} tool`],
        used && ["Tokens", `${count(totals.prompt_tokens)} in, ${count(totals.completion_tokens)} out`],
        used && totals.cached_tokens > 0 && ["Cached", count(totals.cached_tokens)],
        used && totals.cost !== null && ["Cost", cost(totals.cost)],
      ]),
      entries.map((each) => detailsOf(each.entry.event)),
      prompt && section("Prompt", prompt_differs && banner("notice", "This may not be what was sent.", prompt_differs), promptOf(prompt)),
      entries.length > 0 && section("Events", step.events.length > MOST_EVENTS && muted(`The last ${MOST_EVENTS}. The journal has them all.`), eventList(entries)),
    ];
  }

  const detail = live(signal, { load, draw, pause: 3600, spec: "section.card.step" });
  Object.assign(detail.element, { tabIndex: -1, ariaLabel: "The chosen step" });
  detail.show = (latest, timeline) => {
    if (step && latest.events.length !== step.events.length) detail.refresh();
    const changed = latest !== step;
    [step, began] = [latest, timeline.facts.began];
    if (changed) detail.redraw();
  };
  return detail;
}
