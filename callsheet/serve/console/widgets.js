// The pieces that views are made of.

import { ACTS } from "./clicks.js";
import { element, h, render } from "./dom.js";
import { words } from "./format.js";
import { asText, isObject, stringify } from "./json.js";

const TONES = {
  good: "completed returned approve happened closed up active",
  notice: "degraded waiting declined refused repeated held probing undone expired approval review",
  problem: "failed in_doubt unknown reject open down frozen",
  busy: "running queued working in_review intended allowed proposed delegated question confirmation starting",
};
const TONE_OF = new Map(Object.entries(TONES).flatMap(([tone, names]) => [tone, ...names.split(" ")].map((name) => [name, tone])));
const ICONS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  runs: "M9 6h12M9 12h12M9 18h12M3.5 6h1M3.5 12h1M3.5 18h1",
  chat: "M4 4h16v12H10l-6 5z",
  crews: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  usage: "M5 20v-8M12 20V4M19 20V9",
  health: "M2 12h5l3-8 4 16 3-8h5",
  start: "M12 5v14M5 12h14",
  theme: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  leave: "M10 4H4v16h6M15 8l4 4-4 4M9 12h10",
  task: "M4 4h16v16H4zM8 12l3 3 5-6",
  model: "M12 3l2.3 6.7L21 12l-6.7 2.3L12 21l-2.3-6.7L3 12l6.7-2.3z",
  read: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5L21 21",
  write: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  function: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  wait: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  note: "M12 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  open: "M9 6l6 6-6 6",
};
const MOST_FIELDS = 200;

export const toneOf = (status) => TONE_OF.get(status) ?? "plain";
export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));
export const pill = (status, text = words(status)) => h("span.pill", { "data-tone": toneOf(status) }, text);
export const code = (text) => h("code", null, text);
export const muted = (...text) => h("p.muted", null, text);
export const prose = (text) => h("p.prose", { dir: "auto" }, text);
export const block = (given) => h("pre", { tabindex: 0 }, asText(given));
export const empty = (title, hint) => h("div.empty", null, h("strong", null, title), h("span", null, hint));
export const banner = (tone, title, ...rest) => h("div.banner", { "data-tone": tone }, h("strong", null, title), rest.map((each) => each && h("div", null, each)));
export const card = (title, ...body) => h("section.card", { key: title }, h("h2", null, title), body);
export const section = (title, ...body) => h("section.part", { key: title }, h("h3", null, title), body);
export const meta = (items) => h("span.meta", null, items.filter(Boolean).map((each) => h("span", null, each)));
export const ruleList = (rules) => h("ul.checks", null, rules.map((rule) => h("li", null, code(rule))));
export const heading = (title, ...rest) => h("header.page", null, h("h1", { tabindex: -1 }, title), rest);
export const back = (title, href) => h("a.back", { href, "data-back": true }, `‹ ${title}`);
export const pairs = (entries) => h("dl.pairs", null, entries.filter(Boolean).map(([name, shown]) => [h("dt", null, name), h("dd", null, shown)]));
export const facts = (entries) => h("dl.facts", null, entries.filter(Boolean).map(([name, shown]) => h("div", { key: name }, h("dt", null, name), h("dd", null, shown))));
export const figures = (named) => h("dl.figures", null, Object.entries(named).map(([name, shown]) => shown && h("div", { key: name }, h("dt", null, name), h("dd", null, shown))));

const fieldsIn = (given) => (isObject(given) || Array.isArray(given) ? Object.values(given).reduce((sum, each) => sum + fieldsIn(each), 1) : 1);

// Any JSON value, whole. A text is quoted where it would otherwise hide something.
export function value(given, depth = 0) {
  if (typeof given === "string") return h("span.value", null, given && given === given.trim() ? given : stringify(given));
  const entries = isObject(given) || Array.isArray(given) ? Object.entries(given) : [];
  if (!entries.length) return h("span.value.literal", null, stringify(given));
  if (depth > 2 || fieldsIn(given) > MOST_FIELDS) return block(given);
  if (Array.isArray(given)) return h("ol.values", null, given.map((each) => h("li", null, value(each, depth + 1))));
  return pairs(entries.map(([name, each]) => [name, value(each, depth + 1)]));
}

export const content = (given) => (typeof given === "string" ? prose(given) : value(given));

// A column whose name begins with # holds numbers. On a phone, each row becomes a small card.
export function table(columns, rows) {
  const names = columns.map((name) => name.replace(/^#/, ""));
  const cell = (tag, index, attributes, shown) => h(columns[index] === names[index] ? tag : `${tag}.number`, attributes, shown);
  const head = names.map((name, index) => cell("th", index, { scope: "col" }, name));
  const body = rows.map(([key, ...cells]) => h("tr", { key }, cells.map((shown, index) => cell("td", index, { "data-label": names[index] }, shown))));
  return h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, body));
}

// `options` are texts, or pairs of a value and its text.
export function choice(label, chosen, options, change) {
  const listed = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  const onchange = ({ target }) => change(target.value);
  return h("select", { "aria-label": label, key: label, value: chosen ?? "", onchange }, listed.map(([name, text]) => h("option", { value: name, key: name }, text)));
}

// `links` are triples of a text, an address and whether it is the one that is shown.
export const tabs = (label, links) =>
  h("nav.tabs", { "aria-label": label }, links.filter(Boolean).map(([text, href, current]) => h("a", { href, "aria-current": current ? "true" : null }, text)));

export function save(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

// Asks before `work` is done, and stays open while it is under way, or if it fails or gives false.
// An `explanation` that is a function is drawn again by the function that is returned.
export function confirmed(title, explanation, verb, work) {
  const dialog = element("dialog");
  let [problem, busy] = [null, false];
  const onclick = async () => {
    if (busy) return;
    [problem, busy] = [null, true];
    draw();
    try {
      if ((await work()) !== false) return dialog.close();
    } catch (error) {
      problem = error.unsure ? `${error.message} It is not known whether this was done. Trying again is safe.` : error.message;
    }
    busy = false;
    draw();
  };
  // What has been sent cannot be taken back, so there is no way out that would suggest it.
  const oncancel = (event) => {
    if (busy) event.preventDefault();
  };
  const buttons = () => [
    h("span.muted", { role: "status" }, busy && "Sending…"),
    h("button", { disabled: busy, onclick: () => dialog.close() }, "Go back"),
    h("button.primary", { ...ACTS, onclick }, verb),
  ];
  const body = typeof explanation === "function" ? explanation : () => h("p", null, explanation);
  const draw = () => render(dialog, h("h2", null, title), body(), h("p.error", { role: "alert" }, problem), h("div.actions", null, buttons()));
  Object.assign(draw(), { ariaLabel: title, oncancel, onclose: () => dialog.remove() });
  addEventListener("hashchange", () => dialog.close(), { once: true });
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return draw;
}
