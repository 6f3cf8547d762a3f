// Everything that waits for a person.

import { api, keep, runPath } from "./api.js";
import { decide } from "./decide.js";
import { empty, h, heading, redraw, when } from "./dom.js";

const PAGE = 20;

export function inbox({ query, signal, refused }) {
  const list = h("div.stack");
  const rest = h("div");
  const cards = new Map(); // Each stays as it is while it waits, so that no draft is lost.

  async function load() {
    const wanted = { status: "waiting", limit: PAGE, cursor: query.get("cursor") };
    const page = await api("/runs", { query: wanted, signal });
    const runs = await Promise.all(page.runs.map(({ id }) => api(runPath(id), { signal }).catch(() => null)));
    const open = new Set();
    for (const [index, run] of [...runs.entries()].reverse()) {
      if (!run?.waiting) continue;
      const key = [run.id, run.waiting.id, run.waiting.approved_by.length].join();
      const { user, created } = page.runs[index];
      open.add(key);
      if (cards.has(key)) continue;
      const link = h("a", { href: `#${runPath(run.id)}` }, run.crew, user && ` for ${user}`);
      cards.set(key, decide(run, () => load().catch(() => {}), h("span.aside", null, link, when(created))));
      list.append(cards.get(key));
    }
    for (const [key, card] of cards) {
      if (open.has(key)) continue;
      if (card.contains(document.activeElement)) document.querySelector("h1").focus();
      card.remove();
      cards.delete(key);
    }
    redraw(rest, [cards.size, page.next], ([size, next]) => [
      !size && empty("Nothing waits", "Approvals, questions, reviews and writes in doubt appear here."),
      next && h("a.button", { href: `#/inbox?cursor=${next}`, "data-key": "older" }, "Older matters"),
    ]);
  }

  keep(signal, 2, load, refused);
  return [heading("Inbox", h("span.live", null, "Live")), h("div.stack.narrow", null, list, rest)];
}
