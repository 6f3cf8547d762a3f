// What came of a run: what was asked and answered, what was changed, and what was not.

import { api, may, path } from "./api.js";
import { ACTS } from "./clicks.js";
import { element, h, render } from "./dom.js";
import { misfitOf, sendEvent } from "./event.js";
import { ago, count, when, words } from "./format.js";
import { isObject } from "./json.js";
import { runHref } from "./router.js";
import { argsOf, requestOf, subjectOf, titleOf, told } from "./wait.js";
import { banner, block, card, code, content, muted, pairs, pill, prose, save, value } from "./widgets.js";

const AT_FIRST = 20;

const entry = (title, ...body) => h("div.entry", null, h("h3", null, title), body);
const filesIn = (given) => (given?.sha256 && given.media_type ? [given] : isObject(given) || Array.isArray(given) ? Object.values(given).flatMap(filesIn) : []);

function change({ tool, args, result, by_person }, mark) {
  const source = by_person ? "Result, by a person's word" : "Result";
  const returned = result === null ? by_person && muted("It happened, by a person's word.") : h("div.result", null, h("span.muted", null, source), value(result));
  return entry([code(tool), mark], argsOf(args), returned);
}

function taskOf(task, view, stopped) {
  const proven = Object.entries(task.evidence).map(([name, found]) => [name, found.value]);
  const fields = new Map([...proven, ...Object.entries(isObject(task.output) ? task.output : {})]);
  const proof = (found) => {
    const how = found.fallback ? "fallback for" : found.by_person ? "a person's word for" : "verified by";
    const href = found.run_id ? runHref(found.run_id) : view.href({ tab: "steps", step: `call-${found.calls[0]}` });
    return h("a.proof", { href, "data-tone": found.fallback || found.by_person ? "notice" : "good", title: found.fallback }, `${how} ${[found.tool, found.path].filter(Boolean).join(".")}`);
  };
  const rows = [...fields]
    .filter(([name]) => name !== "outcome" || task.evidence.outcome)
    .map(([name, each]) => [name, [value(each), Object.hasOwn(task.evidence, name) && proof(task.evidence[name])]]);
  return entry(
    [task.name, task.outcome && h("span.muted", null, words(task.outcome)), stopped && task.status === "pending" ? pill("plain", "not run") : pill(task.status)],
    rows.length > 0 && pairs(rows),
    task.sources.map(({ file, place }) => muted(`Read ${file}, ${place}`)),
  );
}

function waitOf(waiting, awaited, send) {
  const until = [when(waiting.expires), ", ", ago(waiting.expires)];
  if (waiting.kind === "timer") return entry([waiting.task, pill("waiting", "timer")], h("p", null, "Sleeps until ", until, "."));
  return entry(
    [waiting.task, pill("waiting", "event")],
    h("p", null, "Waits for ", code(waiting.event), waiting.key && [" with the key ", code(waiting.key)], " until ", until, "."),
    misfitOf(awaited),
    send && h("button.small", { ...ACTS, key: waiting.id, onclick: send }, "Send this event"),
  );
}

const decisionOf = (each) => entry([titleOf(each.waiting), each.at && h("span.muted", null, when(each.at))], subjectOf(each.waiting), prose(told(each, each.waiting)));

export function summary(signal, view) {
  const [root, whole] = [element("div.summary"), new Set()];
  let timeline, problem, sent;

  // A card that has nothing to list is left out.
  function listed(title, items, draw, ...intro) {
    const shown = whole.has(title) ? items : items.slice(0, AT_FIRST);
    const onclick = () => whole.add(title) && show(timeline);
    return items.length > 0 && card(title, intro, shown.map((each) => draw(each)), shown.length < items.length && h("button.small", { onclick }, `Show all ${count(items.length)}`));
  }

  async function download({ sha256, file }) {
    try {
      save(file ?? sha256, await api(path`/runs/${view.id}/files/${sha256}`, { signal, seconds: 120, read: (response) => response.blob() }));
      problem = null;
    } catch (error) {
      problem = error.message;
    }
    show(timeline);
  }

  function show(latest) {
    const { run, facts, under_way } = (timeline = latest);
    const button = (name, onclick) => h("button.small", { onclick, "aria-label": `Download ${name}` }, "Download");
    const given = filesIn([facts.input, run.effects]).map((each) => entry([each.file ?? "Unnamed", h("span.muted", null, `${each.media_type}, ${count(each.bytes)} bytes`), button(each.file, () => download(each))]));
    const written = Object.entries(run.files).map(([name, text]) => entry([name, button(name, () => save(name.split("/").pop(), text))], block(text)));
    const changes = [
      ...under_way.map((each) => [each, pill("running", "under way")]),
      ...run.unknown_effects.map((each) => [each, pill("unknown", "may have happened")]),
      ...run.effects.map((each) => [each]),
    ];
    const none = run.not_done.some((each) => each.by_person) ? "None, by a person's word on a write that was in doubt." : "No tool changed anything.";
    const unchanged = card("Changes", muted(facts.ended ? none : "None so far. The run has not ended."));
    const notDone = ({ tool, args, reason, by_person }) => entry([code(tool), pill("notice", by_person ? "a person's word" : words(reason.code))], argsOf(args), prose(reason.message));
    const notReached = (tool) => entry([code(tool), pill("notice", "never reached")], muted("The run stopped before this step."));
    const onsent = (answer) => {
      sent = answer;
      show(timeline);
    };
    const sender = (each) => may("run") && (() => sendEvent(view.id, facts.tenant, each, timeline.events[each.id], onsent));
    const failure = ({ task, reason, handled_by }) => entry([task, pill("notice", handled_by ? `went to ${handled_by}` : "skipped")], prose(reason.message));
    const undone = ({ task, tool, args, by }) => entry([task, h("span.muted", null, by ? `by hand, by ${by}` : ["by ", code(tool)])], args && value(args));
    render(
      root,
      h(
        "div.stack",
        null,
        card("Request", requestOf(facts)),
        run.output !== null && card("Answer", content(run.output)),
        listed("Not verified", run.unverified, (each) => h("p", null, value(each)), muted("The answer has these amounts or dates, and no source gives them.")),
        listed("Not done", [...run.not_done.map(notDone), ...timeline.not_reached.map(notReached)], (each) => each),
        listed("Changes", changes, (each) => change(...each)) || unchanged,
        listed("Undone", run.undone, undone),
      ),
      h(
        "div.stack",
        null,
        h("div", { role: "status" }, sent && banner("plain", "The event was sent.", sent.kept && "No run waited for it, so it is kept for the next that does.")),
        listed("Waiting for", run.waits.filter((each) => !each.decisions.length), (each) => waitOf(each, timeline.events[each.id], sender(each))),
        listed("Decisions", timeline.decisions, decisionOf),
        listed("Tasks", run.tasks, (each) => taskOf(each, view, facts.ended || facts.stopping)),
        listed("Failures that were handled", run.failures, failure),
        listed("Files", [...written, ...given], (each) => each, h("p.error", { role: "alert" }, problem)),
        run.feedback && card("Feedback", h("p", null, `Rated ${run.feedback.rating}.`), run.feedback.comment && prose(run.feedback.comment)),
      ),
    );
  }

  return { element: root, show };
}
