// A run's events as they are stored, a page at a time.

import { api, path } from "./api.js";
import { element, h, render } from "./dom.js";
import { count, words } from "./format.js";
import { stringify } from "./json.js";
import { live, slot } from "./live.js";
import { block, save } from "./widgets.js";

const PAGE = 100;
const LINE_CHARS = 400;

export const readEvents = (runId, seq, signal) => (seq.length ? api(path`/runs/${runId}/journal`, { query: { seq }, signal }) : []);

export function eventList(entries) {
  const row = ({ entry, lines }) => {
    const text = lines.map(([, , each]) => each).join("\n");
    const summary = h("summary", null, h("span.muted", null, entry.seq), h("strong", null, words(entry.event.type)), h("span", null, text.length > LINE_CHARS ? `${text.slice(0, LINE_CHARS)}…` : text));
    return h("details.event", { key: `event ${entry.seq}` }, summary, block(entry));
  };
  return h("div.events", null, entries.map(row));
}

export function journal(signal, view) {
  const [root, shown] = [element("div.card.flush.journal"), slot(signal)];
  let [known, problem] = [0, null];

  async function download() {
    try {
      save(`${view.id}.json`, stringify(await api(path`/runs/${view.id}/trace`, { signal }), 2));
      problem = null;
    } catch (error) {
      problem = error.message;
    }
    show({ length: known });
  }

  function show({ length }) {
    const from = Math.max(0, Math.min(parseInt(view.query.from) || 0, length - 1));
    const to = Math.min(length, from + PAGE);
    const load = (stop) => () => readEvents(view.id, Array.from({ length: PAGE }, (_, index) => from + index), stop);
    const part = shown(`from ${from}`, (stop) => live(stop, { load: load(stop), draw: eventList, pause: 3600 }));
    if (known !== length && part.data?.length < PAGE) part.refresh();
    known = length;
    const link = (text, start) => h("a.button.small", { href: view.href({ from: start }), key: text }, text);
    const pager = h(
      "div.pager",
      null,
      h("span.muted", { tabindex: -1, "data-refocus": true }, `Events ${count(from)}–${count(to - 1)} of ${count(length)}`),
      from > 0 && link("Earlier", Math.max(0, from - PAGE)),
      to < length && [link("Later", to), link("Last", Math.floor((length - 1) / PAGE) * PAGE)],
      h("p.error", { role: "alert" }, problem),
      h("button.small", { onclick: download }, "Download"),
    );
    render(root, pager, part.element);
  }

  return { element: root, show };
}
