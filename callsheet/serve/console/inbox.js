// Everything that waits for a person.

import { api, keep, runPath } from "./api.js";
import { asked, decide, keyOf } from "./decide.js";
import { empty, fill, h, heading, redraw, when } from "./dom.js";

const PAGE = 20;

export function inbox({ query, signal, refused }) {
  const list = h("div.stack");
  const rest = h("div");
  const cards = new Map(); // Each stays as it is while it waits, so that no draft is lost.

  // It keeps its place and size until the pointer has left, so that no other slides under that.
  function close(key, why) {
    const card = cards.get(key);
    if (!cards.delete(key)) return;
    if (card.contains(document.activeElement)) document.querySelector("h1").focus({ preventScroll: true });
    card.style.height = `${card.getBoundingClientRect().height}px`;
    card.classList.add("closed");
    card.querySelector("textarea")?.setAttribute("disabled", "");
    for (const actions of card.querySelectorAll(".actions")) fill(actions, h("p", { role: "status" }, why));
  }

  async function load() {
    const wanted = { inbox: true, limit: PAGE, cursor: query.get("cursor") };
    const page = await api("/runs", { query: wanted, signal });
    const runs = await Promise.all(page.runs.map(({ id }) => api(runPath(id), { signal }).catch(() => null)));
    const open = new Set();
    const matters = [...runs.entries()].reverse().flatMap(([index, run]) => asked(run).map((waiting) => [index, run, waiting]));
    for (const [index, run, waiting] of matters) {
      const key = keyOf(run, waiting);
      const { user, created } = page.runs[index];
      open.add(key);
      if (cards.has(key)) continue;
      const link = h("a", { href: `#${runPath(run.id)}` }, run.crew, user && ` for ${user}`);
      const done = (choice) => {
        close(key, `Sent: ${choice}`);
        load().catch(() => {});
      };
      cards.set(key, decide(run, waiting, done, h("span.aside", null, link, when(created))));
      list.append(cards.get(key));
    }
    for (const key of cards.keys()) if (!open.has(key)) close(key, "It no longer waits here.");
    if (!list.matches(":hover")) for (const card of list.querySelectorAll(".closed")) card.remove();
    redraw(rest, [cards.size, page.next], ([size, next]) => [
      !size && empty("Nothing waits", "Approvals, questions, reviews and writes in doubt appear here."),
      next && h("a.button", { href: `#/inbox?cursor=${next}`, "data-key": "older" }, "Older matters"),
    ]);
  }

  keep(signal, 2, load, refused);
  return [heading("Inbox", h("span.live", null, "Live")), h("div.stack.narrow", null, list, rest)];
}
