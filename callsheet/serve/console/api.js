// The service's API. The key lasts as long as the tab, and is never in an address.

const KEY = "callsheet.key";
export const session = { me: null, crews: [] };
export const may = (right) => session.me.rights.includes(right);
export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const useKey = (key) => sessionStorage.setItem(KEY, key);

export function signOut() {
  sessionStorage.removeItem(KEY);
  location.reload();
}

// A person must see the very id that they approve, and a long integer would be rounded.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && /^-?\d{16,}$/.test(context?.source) ? JSON.rawJSON(context.source) : value,
  );

export async function api(path, { body, signal, query = {}, headers } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`v1${path}?${search}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${sessionStorage.getItem(KEY)}`, ...headers },
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.status === 401 && session.me) signOut();
  const text = await response.text();
  if (response.ok) return text ? parse(text) : null;
  const told = text.startsWith("{") ? JSON.parse(text).error : null;
  const error = new Error(told?.message ?? `The service answered HTTP ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export const runPath = (id) => `/runs/${encodeURIComponent(id)}`;
const pause = (seconds) => new Promise((done) => setTimeout(done, seconds * 1000));

// Does `work` again and again while the view is open and seen. It can return the next pause.
export async function keep(signal, seconds, work, refused) {
  for (let first = true; !signal.aborted; first = false) {
    let next = seconds;
    try {
      if (first || !document.hidden) next = (await work()) ?? seconds;
      document.body.classList.remove("offline");
    } catch (error) {
      if (signal.aborted) return;
      if (error.status < 500 && error.status !== 429) return refused?.(error);
      document.body.classList.add("offline");
    }
    await pause(next);
  }
}
