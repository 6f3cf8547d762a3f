// Building elements. Whatever is given as a child becomes text, and never markup.

const HIDDEN = /[\u202a-\u202e\u2066-\u2069\u200b]/g;
const visible = (text) => text.replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16)}`);

export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((each) => each || each === 0);
  element.replaceChildren(...kept.map((c) => (c instanceof Node ? c : visible(String(c)))));
  return element;
}

function build(element, classes, attributes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElement(tag), classes, attributes, children);
}

export function svg(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

// Redraws only when the data has changed, and keeps the keyboard's place.
export function redraw(element, data, draw) {
  const state = JSON.stringify(data);
  if (element.drawn === state) return;
  element.drawn = state;
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, draw(data));
  if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus();
}

export const words = (name) => name.replaceAll("_", " ");
export const pill = (status) => h(`span.pill.${status}`, null, words(status));
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const block = (value) => h("pre", { tabindex: 0 }, asText(value));
export const empty = (title, hint) => h("div.empty", null, h("strong", null, title), h("span", null, hint));
export const card = (title, ...body) => h("section.card", null, h("h2", null, title), body);
export const heading = (title, ...rest) => h("header.page", null, h("h1", { tabindex: -1 }, title), rest);
export const pairs = (entries) =>
  h("dl", null, entries.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));

export function table(columns, rows) {
  const head = h("tr", null, columns.map((name) => h("th", { scope: "col" }, name)));
  const body = rows.map((cells) => h("tr", null, cells.map((cell) => h("td", null, cell))));
  return h("div.scroll", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return seconds < 3600 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function when(at) {
  const date = new Date(at * 1000);
  const day = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  const text = date.toLocaleString([], { dateStyle: day, timeStyle: "medium" });
  return h("time", { datetime: date.toISOString() }, text);
}

// A handler that disables its controls while it works, and shows its error in `notice`.
export function acting(notice, work) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaBusy === "true") return;
    control.ariaBusy = "true";
    fill(notice);
    try {
      await work(event);
    } catch (error) {
      fill(notice, error.message);
    } finally {
      control.ariaBusy = "false";
    }
  };
}

export const notice = () => h("p.error", { role: "alert" });
