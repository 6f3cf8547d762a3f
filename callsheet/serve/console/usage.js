// Runs, tokens and cost, added up by day, crew, model or tenant.

import { api, crewNames, isOperator, may } from "./api.js";
import { element, h, render } from "./dom.js";
import { capital, cost, count, counted, percent, tokens } from "./format.js";
import { live, slot } from "./live.js";
import { address } from "./router.js";
import { banner, choice, empty, figures, heading, muted, table, tabs } from "./widgets.js";

const PERIODS = [["1", "Today"], ["7", "7 days"], ["", "30 days"], ["365", "A year"]];
const DAY_MS = 86_400_000;

const costOf = (row) => (row.cost !== null ? cost(row.cost) : row.priced_cost > 0 ? `${cost(row.priced_cost)}+` : "–");
const cachedOf = (row) => percent(row.prompt_tokens ? row.cached_tokens / row.prompt_tokens : null);

function report({ by, rows, total, partial }) {
  const most = Math.max(1, ...rows.map(tokens));
  const name = (row) => (may("read") && ["crew", "tenant"].includes(by) ? h("a", { href: address("/runs", { [by]: row.name }), key: row.name }, row.name) : row.name);
  const cells = (row) => [
    `row ${row.name}`,
    name(row),
    ...[row.runs, row.model_calls, row.prompt_tokens, row.completion_tokens].map(count),
    cachedOf(row),
    costOf(row),
    tokens(row) > 0 && h("span.share", { "--part": tokens(row) / most }),
  ];
  const columns = [capital(by), "#Runs", "#Model calls", "#Tokens in", "#Tokens out", "#Cached", "#Cost", "Tokens"];
  return [
    partial && banner("notice", "Some runs may be missing.", partial),
    figures({ Runs: count(total.runs), "Model calls": count(total.model_calls), Tokens: count(tokens(total)), "Cached prompts": cachedOf(total), Cost: costOf(total) }),
    h("div.card.flush", null, rows.length ? table(columns, rows.map(cells)) : empty("Nothing was used", "No run began in this period.")),
    muted("Days are in UTC. Cost is in US dollars, or the currency of the project's own prices.", total.unpriced_calls > 0 && ` It leaves out ${counted(total.unpriced_calls, "call")} with no known price.`),
  ];
}

export function usage(view) {
  const [root, shown] = [element("div.stack"), slot(view.signal)];

  function draw() {
    const { by = "day", days, crew } = view.query;
    const since = new Date(Date.now() - (Math.min(parseInt(days) || 30, 3650) - 1) * DAY_MS).toISOString().slice(0, 10);
    const part = shown(view.href({}), (signal) => live(signal, { load: () => api("/usage", { query: { by, since, crew }, signal }), draw: report, pause: 30 }));
    const crews = [["", "Any crew"], ...crewNames()];
    const filters = [choice("Crew", crew, crews, (name) => view.replace({ crew: name })), choice("Period", days, PERIODS, (value) => view.replace({ days: value }))];
    const groupings = ["day", "crew", "model", ...(isOperator() ? ["tenant"] : [])];
    return render(root, heading("Usage", h("div.filters", null, filters)), tabs("Groupings", groupings.map((each) => [`By ${each}`, view.href({ by: each }), each === by])), part.element);
  }

  view.onquery = draw;
  return draw();
}
