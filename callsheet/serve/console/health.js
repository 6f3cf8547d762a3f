// The whole service: what is wrong, its queue and models over time, tools, crews and versions.

import { api, crewNames, isOperator, may, path, session } from "./api.js";
import { chart } from "./chart.js";
import { ACTS } from "./clicks.js";
import { h } from "./dom.js";
import { ago, capital, count, counted, duration, now, percent, when } from "./format.js";
import { live } from "./live.js";
import { address, runHref } from "./router.js";
import { banner, card, choice, code, confirmed, figures, heading, muted, pill, table } from "./widgets.js";

const PERIODS = [["900", "15 minutes"], ["", "An hour"], ["21600", "Six hours"]];
const ALERTS = 10;

const megabytes = (bytes) => `${count(Math.round(bytes / 2 ** 20))} MB`;

// The question is asked in a dialog, so that a second click cannot take the first one back.
const action = (label, [title, explanation], route, body, part) =>
  h("button.small", { ...ACTS, key: title, "aria-label": title, onclick: () => confirmed(`${title}?`, explanation, label, () => api(route, { body }).then(part.refresh)) }, label);

function troubles({ trouble, models, redis, index, tools, quarantined }) {
  return [
    trouble ? banner("problem", "No run can be served.", trouble) : banner("good", "Runs are being served."),
    models.map((model) => model.trouble && banner(model.up ? "notice" : "problem", `The model ${model.name} ${model.up ? "has trouble" : "is down"}.`, model.trouble)),
    quarantined.length > 0 && banner("notice", `Quarantined: ${quarantined.join(", ")}.`, "Each has crashed, stalled or overrun a worker, or was under way when another did. It has a process of its own for each tenant."),
    tools.map(({ name, open_for: tenants }) => tenants.length > 0 && banner("notice", `The breaker of ${name} is open for ${counted(tenants.length, "tenant")}.`, tenants.join(", "))),
    Object.values(redis?.troubles ?? {}).map((each) => banner("notice", "Storage", each)),
    index && !["ok", "none"].includes(index.state) && banner("notice", `The index of runs is ${index.state}.`, index.trouble, "Search and usage may miss runs meanwhile."),
  ];
}

function overview(health) {
  const { runs, redis, index } = health;
  const memory = redis && [megabytes(redis.used_bytes), redis.limit_bytes && h("small.muted", null, ` of ${megabytes(redis.limit_bytes)}`)];
  const counts = Object.fromEntries(Object.entries(runs).map(([name, number]) => [capital(name), count(number)]));
  return [troubles(health), figures({ ...counts, "Redis memory": memory, "Not yet indexed": index && index.state !== "none" && count(index.backlog) })];
}

function details(health, part) {
  const models = health.models.map((model) => [
    model.name,
    code(model.name),
    pill(model.up ? "up" : "down"),
    ...[health.replicas[model.name], model.admitted, model.queued, model.admitted_tokens, model.cache_tokens].map(count),
    percent(model.hit_rate),
    duration(model.queue_seconds),
  ]);
  const breaker = ({ breaker: state, open_for: tenants }) => (tenants.length ? pill("open", `open for ${counted(tenants.length, "tenant")}`) : pill(state));
  const tools = health.tools.map((tool) => [tool.name, code(tool.name), breaker(tool), ...[tool.ok, tool.refused, tool.failed].map(count), duration(tool.mean_seconds)]);
  const crews = [...new Set([...crewNames(), ...Object.keys(health.frozen)])].map((name) => {
    const why = Object.hasOwn(health.frozen, name) && health.frozen[name];
    const [label, explanation] = why ? ["Release", "It will take new runs again."] : ["Freeze", "It will take no new runs, from any tenant. Those that it has go on."];
    const button = isOperator() && action(label, [`${label} ${name}`, explanation], path`/crews/${name}/${label.toLowerCase()}`, {}, part);
    return [name, name, why ? [pill("frozen"), ` ${why}`] : pill("good", "taking runs"), button];
  });
  const alerts = health.alerts.slice(0, ALERTS).map((alert) => [`${alert.run_id} ${alert.at}`, h("a", { href: runHref(alert.run_id), key: alert.run_id }, alert.reason), alert.crew, ago(alert.at)]);
  const actors = Object.entries(health.actors).map(([kind, number]) => [kind, kind, count(number), count(health.coroutines[kind])]);
  return [
    models.length > 0 && card("Models", table(["Model", "State", "#Replicas", "#Admitted", "#Queued", "#Tokens in use", "#Cache size", "#Cache hits", "#Mean wait"], models)),
    tools.length > 0 && card("Tools, in the last minute", table(["Tool", "Breaker", "#Succeeded", "#Refused", "#Failed", "#Mean time"], tools)),
    h(
      "div.columns",
      null,
      card("Crews", table(["Crew", "State", "Action"], crews)),
      h(
        "div.stack",
        null,
        card("Alerts", alerts.length ? table(["Reason", "Crew", "When"], alerts) : muted("None has been raised.")),
        card("Actors", actors.length ? table(["Kind", "#Up", "#Coroutines"], actors) : muted("None has reported.")),
      ),
    ),
  ];
}

function overTime(view) {
  const load = async () => {
    const seconds = parseInt(view.query.seconds) || 3600;
    return { samples: await api("/health/samples", { query: { seconds }, signal: view.signal }), span: [now() - seconds, now()] };
  };
  const draw = ({ samples, span }) => {
    const names = [...new Set(samples.flatMap((each) => Object.keys(each.models)))];
    const ofModel = (name) => {
      const read = (field) => (each) => each.models[name]?.[field];
      return [
        chart(`Scheduler: ${name}`, samples, span, { Admitted: read("admitted"), Queued: read("queued") }),
        chart(`Cache hits: ${name}`, samples, span, { "Of prompt tokens": read("hit_rate") }, { top: 1, format: percent }),
      ];
    };
    return [
      h("h2", null, "Over time", choice("Period", view.query.seconds, PERIODS, (seconds) => view.replace({ seconds }))),
      h("div.charts", null, chart("Runs", samples, span, { Running: (each) => each.running, Queued: (each) => each.queued }), names.map(ofModel)),
    ];
  };
  const part = live(view.signal, { load, draw, pause: 10, spec: "section.card.over-time" });
  view.onquery = () => {
    part.redraw();
    part.refresh();
  };
  return part.element;
}

function versions(signal) {
  const row = ({ id, status, created, by, reason, crews, models }) => {
    const explanation = "Every crew and tenant goes back to it, once its models are up. Runs that are under way keep their rules.";
    const about = [counted(crews.length, "crew"), ...Object.values(models)].join(", ");
    return [
      id,
      may("read") ? h("a", { href: address("/runs", { version: id }), key: `runs of ${id}` }, id) : id,
      [pill(status), reason && ` ${reason}`],
      [when(created), by && ` by ${by}`],
      about,
      status === "inactive" && isOperator() && !session.me.crews && action("Roll back", [`Roll back to ${id}`, explanation], "/rollback", { version: id }, part),
    ];
  };
  const draw = (all) => [h("h2", null, "Versions"), all.length ? table(["Version", "State", "Deployed", "Has", "Action"], all.map(row)) : muted("None is on record.")];
  const part = live(signal, { load: () => api("/versions", { signal }), draw, pause: 5, spec: "section.card" });
  return part.element;
}

export function health(view) {
  const [history, deployed] = [overTime(view), versions(view.signal)];
  const part = live(view.signal, { load: () => api("/health", { signal: view.signal }), draw: (data) => [overview(data), history, details(data, part), deployed] });
  return [heading("Health"), part.element];
}
