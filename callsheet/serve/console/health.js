// The whole service: its queue, actors, models, tools and crews.

import { api, keep, may, runPath, session } from "./api.js";
import { ACTS } from "./clicks.js";
import { acting, card, duration, h, heading, notice, redraw, table, when } from "./dom.js";

const BREAKERS = { closed: "completed", probing: "waiting", open: "failed" };
const none = (text) => h("p.muted", null, text);

function draw(health, switchFor) {
  const figure = ([name, count]) => h("div.figure", null, h("strong", null, count.toLocaleString()), name);
  const figures = (counts, otherwise) =>
    Object.keys(counts).length ? h("div.figures", null, Object.entries(counts).map(figure)) : none(otherwise);
  const tools = health.tools.map((tool) => [
    h("span.mono", null, tool.name),
    h(`span.pill.${BREAKERS[tool.breaker]}`, null, tool.breaker),
    tool.ok,
    tool.refused,
    tool.failed,
    tool.mean_seconds === null ? "" : duration(tool.mean_seconds),
  ]);
  const count = (number) => (number === null ? "" : number.toLocaleString());
  const models = health.models.map((model) => [
    h("span.mono", null, model.name),
    ...[model.admitted, model.queued, model.admitted_tokens, model.cache_tokens].map(count),
    model.hit_rate === null ? "" : `${Math.round(100 * model.hit_rate)}%`,
    model.queue_seconds === null ? "" : duration(model.queue_seconds),
  ]);
  const crews = [...new Set([...session.crews.map((each) => each.name), ...Object.keys(health.frozen)])].map((name) => {
    const why = Object.hasOwn(health.frozen, name) && health.frozen[name];
    const state = why ? h("span.pill.failed", null, `frozen: ${why}`) : h("span.pill.completed", null, "taking runs");
    return [name, state, may("admin") && session.me.tenant === "default" && switchFor(name, why ? "release" : "freeze")];
  });
  const alerts = health.alerts.slice(0, 10).map((alert) => [
    when(alert.at),
    alert.crew,
    h("a", { href: `#${runPath(alert.run_id)}`, "data-key": alert.run_id }, alert.reason),
  ]);
  return [
    health.trouble && h("p.reason.failed", null, h("strong", null, "No run can be served"), health.trouble),
    h(
      "div.columns",
      null,
      card("Runs", figures(health.runs)),
      card("Actors", figures(health.actors, "None has reported.")),
      card("Model replicas", figures(health.replicas, "No model is hosted here.")),
    ),
    card(
      "Models",
      table(["Model", "Admitted", "Queued", "Tokens in use", "Cache size", "Cache hits", "Mean wait"], models),
    ),
    card("Tools, in the last minute", table(["Tool", "Breaker", "Succeeded", "Refused", "Failed", "Mean time"], tools)),
    h(
      "div.columns",
      null,
      card("Crews", table(["Crew", "State", ""], crews)),
      card("Alerts", alerts.length ? table(["When", "Crew", "Reason"], alerts) : none("None has been raised.")),
    ),
  ];
}

export function health({ signal, refused }) {
  const [body, problem] = [h("div.stack"), notice()];
  const switches = new Map(); // Kept, so that a redrawn table does not make them new.
  const switchFor = (crew, verb) => {
    const key = `${verb} ${crew}`;
    if (switches.has(key)) return switches.get(key);
    const onclick = acting(problem, async () => {
      if (verb === "freeze" && !confirm(`Freeze ${crew}? It will take no new runs, from any tenant.`)) return;
      await api(`/crews/${encodeURIComponent(crew)}/${verb}`, { body: {} });
      await load();
    });
    const label = verb === "freeze" ? "Freeze" : "Release";
    switches.set(key, h("button", { ...ACTS, onclick, "data-key": key, "aria-label": `${label} ${crew}` }, label));
    return switches.get(key);
  };
  const load = async () => redraw(body, await api("/health", { signal }), (data) => draw(data, switchFor));
  keep(signal, 2, load, refused);
  return [heading("Health", h("span.live", null, "Live")), problem, body];
}
