// One run: where it stands, what it asks of people, and its tabs.

import { api, ApiError, isOperator, may, path, readTimeline } from "./api.js";
import { changeList, runWithChanges } from "./changes.js";
import { ACTS } from "./clicks.js";
import { decision } from "./decision.js";
import { h } from "./dom.js";
import { capital, cost, count, counted, duration, now, percent, tokens, when, words } from "./format.js";
import { journal } from "./journal.js";
import { live, slot } from "./live.js";
import { undoList } from "./outlook.js";
import { lastAddress } from "./router.js";
import { steps } from "./steps.js";
import { summary } from "./summary.js";
import { thread } from "./thread.js";
import { userLink } from "./wait.js";
import { back, banner, code, confirmed, facts, heading, pill, tabs, toneOf } from "./widgets.js";

const ENDED = ["completed", "degraded", "failed", "cancelled"];
const WAIT_SECONDS = 20;
const CANCEL = "It takes no new step. A write that has begun is seen through.";
const RESUME = ["Resume this run?", "It goes on from where it stopped, with a new budget. It may make changes, but repeats none that it has made."];

function factsOf({ run, facts: about }) {
  const { usage } = run;
  return facts([
    about.user !== null && ["User", userLink(about)],
    isOperator() && ["Tenant", about.tenant],
    ["Started", when(about.began)],
    ["Time", duration((about.ended ?? now()) - about.began)],
    ["Calls", `${count(usage.model_calls)} model, ${count(usage.tool_calls)} tool`],
    usage.model_calls > 0 && ["Tokens", [count(tokens(usage)), usage.cached_tokens > 0 && h("span.muted", null, ` ${percent(usage.cached_tokens / usage.prompt_tokens)} cached`)]],
    usage.cost !== null && ["Cost", cost(usage.cost)],
    run.version && ["Version", code(run.version)],
    ["Run", h("code.id", { title: `Trace ${about.trace_id}` }, run.id)],
  ]);
}

// What is going on, and what to do about it.
function statusBanner(timeline) {
  const { run, facts: about, under_way, done_by } = timeline;
  const changes = changeList(timeline, about.ended);
  const doubted = run.waits.find((each) => each.kind === "in_doubt");
  const writing = under_way.map((each) => each.tool).join(", ");
  if (about.stopping) {
    const held =
      (doubted && `It cannot end until someone says whether ${doubted.tool} happened. Cancelling does not take that write back.`) ||
      (writing && `${writing} has already begun, and is seen through first. It may take effect.`) ||
      (run.waits.length ? "It cannot end until what it asks below is settled." : "It ends once its work is settled.");
    return banner("notice", `Stopping. ${about.stopping.message}`, held, changes);
  }
  if (writing) return banner("busy", `${writing} is under way.`, "It may already have taken effect. Do not repeat it by hand: its result will appear here.");
  const others = done_by?.runs.length > 0 ? ["Other runs have writes for the same thing:", ...done_by.runs.map(runWithChanges)] : [];
  if (run.reason && run.reason.code !== "not_done") return banner(toneOf(run.status), capital(words(run.reason.code)), run.reason.message, changes, ...others);
  return about.ended && (run.reason || run.not_done.length > 0) && banner("notice", "Something was not done", run.reason?.message, changes, ...others);
}

export function run(view) {
  const { id, signal } = view;
  const [asked, tab] = [slot(signal), slot(signal)];
  let shownWait = null; // It stays once it is settled, so that no other takes its place unasked.
  let others = []; // The other waits for people.
  const next = () => others.length > 0 && view.href({ wait: others[0].id });

  const cancelling = () => [h("p", null, CANCEL), page.data.if_cancelled && undoList(page.data.if_cancelled)];
  const cancel = () => api(path`/runs/${id}/cancel`, { body: {} });

  // Only from the end that was `seen`. Since then it may have gone on, and someone may have cancelled it.
  async function resume(seen) {
    const { facts: latest } = await readTimeline(id);
    if (!latest.resumable || latest.ended !== seen.ended) throw new ApiError("The run has already been resumed, so nothing more is sent.", 409);
    await api(path`/runs/${id}/resume`, { body: { decision: "retry" } });
  }

  function action(spec, verb, [question, explanation], work) {
    const onclick = () => confirmed(question, explanation, verb, () => work().finally(page.refresh));
    return h(spec, { ...ACTS, key: verb, onclick }, verb);
  }

  function waiting({ waits }) {
    const open = waits.filter((each) => each.decisions.length);
    shownWait = view.query.wait ?? shownWait ?? open[0]?.id;
    others = open.filter((each) => each.id !== shownWait);
    const card = asked(shownWait, (stop) => decision(stop, id, shownWait, { next }));
    if (!card) return null;
    card.redraw();
    const more = others.length > 0 && h("p.muted", null, `It has ${counted(others.length, "other wait")} for people. `, h("a", { href: next(), key: "other wait" }, "Show the next"));
    return [card.element, more];
  }

  const TABS = {
    summary: (stop) => summary(stop, view),
    steps: (stop) => steps(stop, view),
    conversation: (stop) =>
      live(stop, { load: () => api(path`/runs/${id}/conversation`, { signal: stop }), draw: ({ messages }) => thread(messages, page.data.facts.user, id), spec: "div.card" }),
    journal: (stop) => journal(stop, view),
  };

  function draw(timeline) {
    const { run: shown, facts: about } = timeline;
    const name = Object.hasOwn(TABS, view.query.tab) ? view.query.tab : "summary";
    const part = tab(name, TABS[name]);
    part.show?.(timeline);
    const actions = may("run") && [
      about.resumable && action("button", "Resume", RESUME, () => resume(about)),
      !ENDED.includes(shown.status) && !about.stopping && action("button.danger", "Cancel run", ["Cancel this run?", cancelling], cancel),
    ];
    const link = (each) => (each !== "conversation" || about.conversation) && [capital(each), view.href({ tab: each }), each === name];
    return [
      heading(shown.crew, h("span", { role: "status", tabindex: -1, "data-refocus": true }, pill(shown.status)), h("div.actions", null, actions)),
      factsOf(timeline),
      statusBanner(timeline),
      waiting(shown),
      tabs("Parts of the run", Object.keys(TABS).map(link)),
      part.element,
    ];
  }

  const page = live(signal, {
    load: (before) => readTimeline(id, { query: before ? { start: before.length, wait: WAIT_SECONDS } : {}, seconds: 2 * WAIT_SECONDS, signal }),
    draw,
    pause: ({ run: { status }, length }) => (ENDED.includes(status) ? 2 + length / 100 : 0.1 + length / 1000),
  });
  view.onquery = (followed) => {
    const before = shownWait;
    page.redraw();
    if (followed && shownWait !== before) page.element.querySelector(".decision")?.focus();
  };
  return [back("Runs", lastAddress("runs")), page.element];
}
