// A part of the page that loads its data, keeps it fresh, and says so when it cannot.

import { poll, session } from "./api.js";
import { element, h, render } from "./dom.js";
import { banner, empty } from "./widgets.js";

// `draw` is given the last data that was loaded, and `pause` too, if it is a function.
export function live(signal, { load, draw, pause = 3, spec = "div.stack" }) {
  let error = null;
  const part = { element: element(spec), data: null };
  part.redraw = () => {
    if (signal.aborted) return;
    if (error && !error.temporary) return render(part.element, empty("Not available", error.message));
    const trouble = error?.status && banner("notice", error.message, "Trying again.");
    render(part.element, trouble, part.data ? draw(part.data) : h("p.loading", null, "Loading…"));
  };
  const work = async () => {
    const data = await load(part.data);
    [part.data, error] = [data, null];
    part.redraw();
    return typeof pause === "function" ? pause(data) : pause;
  };
  part.refresh = poll(signal, 3, work, (failure) => {
    error = failure;
    part.redraw();
  });
  queueMicrotask(part.redraw);
  return part;
}

// One part at a time. It is made anew when its key changes, and stopped when it is replaced.
export function slot(signal) {
  let key, part, stop;
  return (wanted, make) => {
    if (wanted !== key) {
      stop?.abort();
      [key, stop] = [wanted, new AbortController()];
      part = wanted ? make(AbortSignal.any([signal, stop.signal])) : null;
    }
    return part;
  };
}

// What has been typed outlasts a refresh, a reload and a new key of the same tenant, but not the tab.
export function draft(name) {
  const key = `callsheet.draft ${JSON.stringify([session.me.tenant, name])}`;
  const values = new Map(JSON.parse(sessionStorage.getItem(key) ?? "[]"));
  return {
    get: (field) => values.get(field),
    set(field, value) {
      sessionStorage.setItem(key, JSON.stringify([...values.set(field, value)]));
    },
    clear() {
      values.clear();
      sessionStorage.removeItem(key);
    },
  };
}
