// A form for a new run, made from the crew's inputs.

import { api, crewNames, isOperator, may, newId, session } from "./api.js";
import { element, h, render } from "./dom.js";
import { schemaForm } from "./form.js";
import { ago } from "./format.js";
import { isObject } from "./json.js";
import { draft } from "./live.js";
import { fingerprint, recall, remember } from "./once.js";
import { runHref } from "./router.js";
import { tenantChoice } from "./tenant.js";
import { banner, choice, code, confirmed, heading, muted } from "./widgets.js";

const OTHERS = "other inputs";
const SAFE = "Sending this again, unchanged, starts no second one.";

function schemaOf(crew) {
  // An input with no type is a text.
  const inputs = Object.entries(crew?.inputs ?? { message: {} }).map(([name, each]) => [name, each.type || each.anyOf || each.oneOf || each.$ref ? each : { ...each, type: "string" }]);
  const properties = Object.fromEntries(inputs);
  if (crew?.any_input) properties[OTHERS] = { type: "object" };
  return { properties, required: crew?.any_input ? [] : Object.keys(properties) };
}

export function start(view) {
  const root = element("div.stack.narrow");
  let crew, typed, form, busy, problem, started;
  const tenant = tenantChoice(view, draw);

  function choose() {
    crew = session.crews.find((each) => each.name === (view.query.crew ?? session.crews[0]?.name));
    typed = draft(`start ${crew?.name}`);
    const schema = schemaOf(crew);
    form = Object.keys(schema.properties).length ? schemaForm(schema, "input", typed, draw) : null;
    problem = null;
    tenant.part?.redraw();
    return draw();
  }

  // The fingerprint of what this form has sent, and has had no answer to.
  const unanswered = () => (recall(typed.get("sent"))?.run ? null : typed.get("sent"));

  // `name` is the body's fingerprint, and `once` its idempotency key.
  async function submit(body, query, name, once) {
    const [own, before] = [typed, typed.get("sent")];
    remember(name, { once });
    own.set("sent", name);
    try {
      started = await api("/runs", { body, query, once });
    } catch (error) {
      if (!error.unsure) own.set("sent", before);
      throw error;
    }
    remember(name, { once, run: started.id });
    own.set("sent", null);
    if (may("read") && !view.signal.aborted) location.hash = runHref(started.id);
  }

  async function send() {
    if (!tenant.name) return (problem = "Choose the tenant that this run is for.");
    const query = { tenant: isOperator() && tenant.name };
    const read = form ? await form.read() : { value: {} };
    if (!read) return;
    const { [OTHERS]: others = {}, ...input } = read.value;
    if (!isObject(others)) return (problem = `The ${OTHERS} must be a JSON object.`);
    const who = Object.fromEntries(["user", "conversation"].map((name) => [name, typed.get(name)?.trim() || null]));
    const body = { ...(crew ? { crew: crew.name, input: { ...others, ...input } } : input), ...who };
    const name = fingerprint(body, query);
    const earlier = recall(name);
    const once = earlier && !earlier.run ? earlier.once : newId();
    const ask = (...why) => confirmed("Start another run?", [why, " Another would make its changes again."], "Start another", () => submit(body, query, name, once).finally(draw));
    if (earlier?.run) ask(h("a", { href: runHref(earlier.run) }, "The same run"), " was started ", ago(earlier.at), ".");
    else if (unanswered() && unanswered() !== name) ask("What you sent before may have started a run, and this differs from it. Look in Runs first.");
    else await submit(body, query, name, once);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    [busy, problem, started] = [true, null, null];
    draw();
    try {
      await send();
    } catch (error) {
      if (form && error.field?.startsWith("input.")) form.blame(error);
      else problem = error.message;
    }
    busy = false;
    draw();
  }

  const extra = (name, label) =>
    h("label.field", null, h("span", null, label, h("span.muted", null, " (optional)")), h("input", { value: typed.get(name) ?? "", maxlength: 256, oninput: ({ target }) => typed.set(name, target.value) }));

  function draw() {
    const crews = [...crewNames(), ["(any)", "Whichever fits a message"]];
    return render(
      root,
      heading("New run"),
      h(
        "form.card",
        { onsubmit, novalidate: true },
        tenant.part?.element,
        h("label.field", null, "Crew", choice("Crew", crew?.name ?? "(any)", crews, (name) => view.replace({ crew: name }))),
        crew?.description && muted(crew.description),
        form?.view(),
        h("div.columns", null, extra("user", "User"), extra("conversation", "Conversation")),
        h("p.error", { role: "alert" }, problem),
        unanswered() && !busy && banner("notice", "The run may have started.", SAFE),
        h("div.actions", null, h("button.primary", { key: "start", "aria-disabled": Boolean(busy) }, "Start run", isOperator() && tenant.name && ` in ${tenant.name}`)),
        h("div", { role: "status" }, started && banner("good", "The run has started.", code(started.id))),
      ),
    );
  }

  view.onquery = choose;
  return choose();
}
