// The list of runs.

import { api, keep, runPath, session } from "./api.js";
import { isAimedAt } from "./clicks.js";
import { empty, h, heading, pill, redraw, table, when } from "./dom.js";

const STATUSES = ["queued", "running", "waiting", "completed", "degraded", "failed", "cancelled"];
const PAGE = 50;

async function find(query, signal) {
  const { q, crew, status, conversation, cursor } = Object.fromEntries(query);
  const page = { runs: [], next: cursor };
  if (/^[0-9a-f]{21}$/.test(q)) {
    const found = await api(runPath(q), { signal }).catch(() => null);
    if (found) return { id: found.id };
  }
  do {
    const wanted = { user: q, crew, status, conversation, cursor: page.next, limit: PAGE };
    const { runs, next } = await api("/runs", { query: wanted, signal });
    Object.assign(page, { runs, next });
  } while (!page.runs.length && page.next);
  return page;
}

function draw({ page, query }) {
  if (!page.runs.length) {
    return query ? empty("No run matches", "Search takes a whole id or user name.") : empty("No runs yet", "They appear here as they start.");
  }
  const older = new URLSearchParams(query);
  older.set("cursor", page.next);
  const rows = page.runs.map((run) => [
    h("a.mono.stretched", { href: `#${runPath(run.id)}`, "data-key": run.id }, run.id),
    pill(run.status),
    run.crew,
    run.user ?? h("span.muted", null, "none"),
    when(run.created),
  ]);
  return [
    h("div.card.flush.runs", null, table(["Run", "Status", "Crew", "User", "Started"], rows)),
    page.next && h("a.button", { href: `#/runs?${older}`, "data-key": "older" }, "Older runs"),
  ];
}

export function runs({ query, signal, refused }) {
  const list = h("div.stack");
  let looking;
  const look = () => {
    looking?.abort();
    looking = new AbortController();
    const either = AbortSignal.any([signal, looking.signal]);
    let first = true;
    const load = async () => {
      const page = await find(query, either);
      if (page.id) location.replace(`#${runPath(page.id)}`);
      else if (first || !isAimedAt(list)) redraw(list, { page, query: String(query) }, draw);
      first = false;
    };
    keep(either, 2, load, refused);
  };
  const apply = (event) => {
    event.preventDefault();
    const given = [...new FormData(event.currentTarget)].map(([name, value]) => [name, value.trim()]);
    query = new URLSearchParams(given.filter(([, value]) => value));
    history.replaceState(null, "", `#/runs?${query}`);
    look();
  };
  const choice = (name, all, options) => {
    const listed = options.map((each) => h("option", { selected: each === query.get(name) }, each));
    return h("select", { name, "aria-label": name }, h("option", { value: true }, all), listed);
  };
  const label = "Search by run id or user";
  const filters = h(
    "form.filters",
    { onsubmit: apply, onchange: apply, role: "search" },
    h("input", { type: "search", name: "q", placeholder: label, "aria-label": label, value: query.get("q"), maxlength: 256 }),
    choice("status", "Any status", STATUSES),
    choice("crew", "Any crew", session.crews.map((each) => each.name)),
  );
  look();
  return [heading("Runs", h("span.live", null, "Live")), filters, list];
}
