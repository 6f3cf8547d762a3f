// Signing in, the frame around every view, and which view an address shows.

import { api, hasKey, keep, may, session, signOut, useKey } from "./api.js";
import { crews } from "./crews.js";
import { acting, empty, fill, h, notice } from "./dom.js";
import { health } from "./health.js";
import { inbox } from "./inbox.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { start } from "./start.js";

const VIEWS = {
  runs: ["Runs", "read", (view) => (view.id ? run(view) : runs(view))],
  inbox: ["Inbox", "read", inbox],
  start: ["New run", "run", start],
  crews: ["Crews", "read", crews],
  health: ["Health", "metrics", health],
};
const main = h("main");
const logo = () => h("div.logo", null, h("img", { src: "console/icon.svg", alt: "" }), "Callsheet");
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [path, search] = location.hash.slice(2).split("?");
  const [asked, id] = path.split("/");
  const name = Object.hasOwn(VIEWS, asked) ? asked : Object.keys(VIEWS).find((v) => may(VIEWS[v][1]));
  if (!name) return fill(main, empty("Nothing to show", "This key needs the right read, run or metrics."));
  const [title, , view] = VIEWS[name];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  document.title = `${title} · Callsheet`;
  const { signal } = leaving;
  const refused = (error) => signal.aborted || fill(main, empty("Not available", error.message));
  fill(main, view({ id: id && decodeURIComponent(id), query: new URLSearchParams(search), signal, refused }));
  main.querySelector("h1")?.focus();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("callsheet.theme", dataset.theme);
}

async function enter() {
  [session.me, session.crews] = await Promise.all([api("/me"), api("/crews")]);
  const count = h("span.count");
  const links = Object.entries(VIEWS)
    .filter(([, [, right]]) => may(right))
    .map(([name, [title]]) => h("a", { href: `#/${name}` }, title, name === "inbox" && count));
  const who = h(
    "div.who",
    null,
    h("span", null, h("strong", null, session.me.name), ` · ${session.me.tenant}`),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  );
  const away = h("div.away", { role: "status" }, "The service does not answer. Trying again…");
  fill(document.body, h("aside", null, logo(), h("nav", null, links), who), main, away);
  addEventListener("hashchange", show);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.closest("input, textarea, select")) return;
    event.preventDefault();
    main.querySelector("[type=search]")?.focus();
  });
  show();
  if (!may("read")) return;
  keep(new AbortController().signal, 3, async () => {
    const page = await api("/runs", { query: { inbox: true, limit: 99 } });
    fill(count, page.runs.length > 0 && `${page.runs.length}${page.next ? "+" : ""}`);
  });
}

function signIn() {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = notice();
  const onsubmit = acting(problem, async () => {
    useKey(key.value.trim());
    await enter().catch((error) => {
      throw error.status === 401 ? new Error("The service does not know this key.") : error;
    });
  });
  const hint = h("p.muted", null, "`callsheet serve` prints the first key, and `callsheet keys create` makes more.");
  const button = h("button.primary", null, "Sign in");
  fill(document.body, h("form.card.gate", { onsubmit }, logo(), h("label", null, "API key", key), button, problem, hint));
  key.focus();
}

document.documentElement.dataset.theme = localStorage.getItem("callsheet.theme") ?? "";
if (hasKey()) enter().catch(signIn);
else signIn();
