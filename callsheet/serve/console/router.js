// Which view an address shows. Going back returns to the place and the control that were left.

const places = new Map(); // By address.
const latest = new Map(); // By path, the address with which it was last shown.
let shown = null;
let returning = false;

export const lastAddress = (path) => latest.get(path) ?? `#/${path}`;
export const runHref = (id) => `#/runs/${encodeURIComponent(id)}`;
export const crewHref = (name) => `#/crews/${encodeURIComponent(name)}`;

export function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#${path}${search && "?"}${search}`;
}

// A view that sets `onquery` stays as it is when only its query changes.
function visit(path, query) {
  const stop = new AbortController();
  const [name, id] = path.split("/");
  const view = { path, name, id: id && decodeURIComponent(id), query, stop, signal: stop.signal };
  view.href = (changes) => address(`/${path}`, { ...view.query, ...changes });
  view.replace = (changes) => {
    history.replaceState(true, "", view.href(changes));
    latest.set(path, location.hash);
    view.query = { ...view.query, ...changes };
    view.onquery?.();
  };
  return view;
}

// The view has yet to load its data, so this is tried until it can be done.
function restore({ top, key }, hash, until = performance.now() + 3000) {
  const found = key && document.querySelector(`main [data-key="${CSS.escape(key)}"]`);
  const ready = (found || !key) && document.documentElement.scrollHeight >= top + innerHeight - 1;
  if (location.hash !== hash) return;
  if (!ready && performance.now() < until) return requestAnimationFrame(() => restore({ top, key }, hash, until));
  scrollTo(0, top);
  if (found) found.focus({ preventScroll: true });
}

// `open` draws a view, until `signal` is aborted.
export function route(signal, open) {
  function show(event) {
    const key = document.activeElement.closest("main [data-key]:is(a, button, [tabindex])")?.dataset.key;
    if (event) places.set(new URL(event.oldURL).hash, { top: scrollY, key });
    const place = (history.state || returning) && places.get(location.hash);
    history.replaceState(true, "");
    returning = false;
    const [path, search] = location.hash.slice(2).split("?");
    const query = Object.fromEntries(new URLSearchParams(search));
    latest.set(path, location.hash);
    if (shown?.path === path && shown.onquery && !shown.signal.aborted) {
      shown.query = query;
      shown.onquery(true);
    } else {
      shown?.stop.abort();
      open((shown = visit(path, query)));
      scrollTo(0, 0);
    }
    if (place) restore(place, location.hash);
  }
  history.scrollRestoration = "manual";
  signal.addEventListener("abort", () => shown.stop.abort());
  addEventListener("hashchange", show, { signal });
  addEventListener("click", ({ target }) => (returning = Boolean(target.closest("[data-back]"))), { signal });
  show();
}
