// Signing in, and the frame around every view.

import { api, hasKey, isOperator, may, poll, session, useKey } from "./api.js";
import { chat } from "./chat.js";
import { crew, crews } from "./crews.js";
import { element, h, render } from "./dom.js";
import { count } from "./format.js";
import { health } from "./health.js";
import { inbox } from "./inbox.js";
import { route } from "./router.js";
import { run } from "./run.js";
import { runs } from "./runs.js";
import { start } from "./start.js";
import { usage } from "./usage.js";
import { user } from "./user.js";
import { code, empty, heading, icon } from "./widgets.js";

const VIEWS = {
  runs: { title: "Runs", rights: ["read"], open: (view) => (view.id ? run(view) : runs(view)) },
  inbox: { title: "Inbox", rights: ["read"], open: inbox },
  chat: { title: "Chat", rights: ["run", "read"], open: chat },
  crews: { title: "Crews", rights: ["read"], open: (view) => (view.id ? crew(view) : crews(view)) },
  usage: { title: "Usage", rights: ["read"], open: usage },
  health: { title: "Health", rights: ["metrics"], open: health },
  start: { title: "New run", rights: ["run"], open: start },
  users: { title: "User", rights: ["read"], open: user, under: "runs" },
};
const logo = h("div.logo", null, h("img", { src: new URL("icon.svg", import.meta.url), alt: "" }), "Callsheet");
let signedIn = new AbortController();

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("callsheet.theme", dataset.theme);
}

function signOut() {
  sessionStorage.clear();
  location.replace(location.pathname);
}

function frame() {
  const { signal } = (signedIn = new AbortController());
  const allowed = Object.keys(VIEWS).filter((name) => VIEWS[name].rights.every(may));
  const main = Object.assign(element("main"), { tabIndex: -1 });
  let [current, waiting] = [null, 0];
  const link = (name) =>
    h(
      `a.to-${name}`,
      { href: `#/${name}`, "aria-current": name === current ? "page" : null },
      icon(name),
      h("span", null, VIEWS[name].title),
      name === "inbox" && waiting > 0 && h("span.count", null, count(waiting)),
    );
  const tool = (label, name, onclick) => h("button.quiet", { onclick, "aria-label": label, title: label }, icon(name));
  const draw = () =>
    render(
      document.body,
      h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
      h(
        "header.side",
        null,
        logo,
        h("nav", { "aria-label": "Views" }, allowed.filter((name) => !VIEWS[name].under).map(link)),
        h(
          "div.who",
          null,
          h("span", null, h("strong", null, session.me.name), h("span.muted", null, isOperator() ? "All tenants" : session.me.tenant)),
          tool("Switch theme", "theme", switchTheme),
          tool("Sign out", "leave", signOut),
        ),
      ),
      main,
      h("div.offline", { role: "status" }, !session.online && "No connection to the service. What you see may be out of date. Trying again…"),
    );
  session.addEventListener("connection", draw, { signal });
  const onkeydown = (event) => {
    const search = main.querySelector("[type=search]");
    if (event.key !== "/" || !search || event.target.closest("input, textarea, select")) return;
    event.preventDefault();
    search.focus();
  };
  addEventListener("keydown", onkeydown, { signal });
  const recount = async () => {
    waiting = (await api("/inbox", { query: { limit: 0 }, signal })).count;
    if (!signal.aborted) draw();
    return 3 + waiting / 2000;
  };
  if (may("read")) session.addEventListener("decided", poll(signal, 3, recount), { signal });
  // A new version can have other crews and inputs.
  const reloadCrews = async () => {
    session.crews = await api("/crews", { signal });
  };
  session.addEventListener("connection", poll(signal, 60, reloadCrews), { signal });
  route(signal, (view) => {
    const name = Object.hasOwn(VIEWS, view.name) ? view.name : allowed[0];
    if (name && name !== view.name) return location.replace(`#/${name}`);
    const { title, rights, open, under } = VIEWS[name] ?? VIEWS.runs;
    current = under ?? name;
    document.title = `${view.id ? `${view.id} · ` : ""}${title} · Callsheet`;
    draw();
    const lacking = [heading(title), empty("Not available", `This needs a key with the right ${rights.map((each) => `“${each}”`).join(" and ")}.`)];
    render(main); // Nothing of the last view is reused.
    render(main, allowed.includes(name) ? open(view) : lacking);
    (main.querySelector("h1") ?? main).focus({ preventScroll: true });
  });
}

async function enter() {
  [session.me, session.crews] = await Promise.all([api("/me"), api("/crews")]);
  frame();
}

// The address stays, so that a new key leads back to the same place.
function signIn(problem) {
  signedIn.abort();
  const onsubmit = (event) => {
    event.preventDefault();
    const key = event.target.elements.key.value.trim();
    if (!/^[!-~]+$/.test(key)) return signIn("That is not a key. Paste it without anything around it.");
    session.me = null;
    useKey(key);
    enter().catch((error) => error.status === 401 || signIn(error.message));
  };
  const form = h(
    "form.card",
    { onsubmit },
    logo,
    h("h1", null, "Sign in"),
    h("label.field", null, "API key", h("input", { type: "password", name: "key", required: true, autocomplete: "current-password" })),
    h("p.error", { role: "alert" }, problem),
    h("button.primary", null, "Sign in"),
    h("p.muted", null, code("callsheet serve"), " prints the first key, and ", code("callsheet keys create"), " makes more."),
  );
  render(document.body, h("main.gate", null, form)).querySelector("input").focus();
}

function resume() {
  enter().catch((error) => {
    if (error.status === 401) return;
    render(document.body, h("main.gate", null, empty(error.message, "Trying again…")));
    setTimeout(resume, 2000);
  });
}

session.addEventListener("refused", () =>
  signIn(session.me ? "This key has been revoked. Sign in with another one." : "The service does not know this key."),
);
document.documentElement.dataset.theme = localStorage.getItem("callsheet.theme") ?? "";
if (hasKey()) resume();
else signIn();
