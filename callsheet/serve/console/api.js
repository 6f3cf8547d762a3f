// The service's API. The key lasts as long as the tab, and is never in an address.

import { parse, stringify } from "./json.js";

const KEY = "callsheet.key";
const UNREACHABLE = "The service cannot be reached.";

// It fires `connection` when `online` changes, and `refused` when the key is no longer known.
export const session = Object.assign(new EventTarget(), { me: null, crews: [], online: true });
export const may = (right) => session.me.rights.includes(right);
export const isOperator = () => may("admin") && session.me.tenant === "default";
export const crewNames = () => session.crews.map((each) => each.name);
export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const useKey = (key) => sessionStorage.setItem(KEY, key);
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((each) => each.toString(36)).join("");
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

// If it is `unsure`, what was asked may or may not have been done. If it is `temporary`, asking again can work.
export class ApiError extends Error {
  constructor(message, status, field) {
    super(message);
    Object.assign(this, { status, field, unsure: !status || status >= 500, temporary: !status || status === 429 || status >= 500 });
  }
}

function setOnline(online) {
  if (session.online === online) return;
  session.online = online;
  session.dispatchEvent(new Event("connection"));
}

// `once` is an idempotency key. `read` is given a successful response, and reads its body.
export async function api(address, { body, query = {}, signal, once, seconds = 20, read } = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const search = new URLSearchParams(given.filter(([, value]) => value || value === 0));
  let response, answer;
  try {
    response = await fetch(`v1${address}?${search}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${sessionStorage.getItem(KEY)}`, ...(once && { "Idempotency-Key": once }) },
      body: body && stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([AbortSignal.timeout(seconds * 1000), signal].filter(Boolean)),
    });
    if (response.ok && read) return await read(response);
    if (response.status === 204) answer = null;
    else if (response.headers.get("Content-Type")?.startsWith("application/json")) answer = parse(await response.text());
  } catch {
    if (!signal?.aborted) setOnline(false);
    throw new ApiError(UNREACHABLE);
  }
  // A proxy can answer in the service's place, even with 200 and a page to sign in on.
  const done = response.ok && answer !== undefined;
  const refusal = answer?.error?.code && answer.error;
  setOnline(Boolean(done || refusal || response.status === 500));
  if (done) return answer;
  if (response.status === 403 && address !== "/me") await api("/me"); // It may have just been revoked.
  if (response.status === 401) {
    sessionStorage.removeItem(KEY);
    session.dispatchEvent(new Event("refused"));
  }
  if (refusal) throw new ApiError(refusal.message, response.status, refusal.field);
  throw session.online ? new ApiError("The service had an error. Its log has the cause.", 500) : new ApiError(UNREACHABLE);
}

export const readTimeline = (runId, options) => api(path`/runs/${runId}/timeline`, options);

// Gives `hear` the data of each server-sent event.
export const listen = (address, signal, hear) =>
  api(address, {
    signal,
    seconds: 3600,
    async read(response) {
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        for (const line of lines) if (line.startsWith("data: ")) hear(parse(line.slice(6)));
      }
    },
  });

// Does `work` again and again while the page is seen. It can return the next pause.
// The function that is returned has it done at once.
export function poll(signal, seconds, work, failed) {
  let wake, again;
  const refresh = () => {
    again = true;
    wake?.();
  };
  document.addEventListener("visibilitychange", refresh, { signal });
  addEventListener("online", refresh, { signal });
  queueMicrotask(async () => {
    for (let first = true; !signal.aborted; first = false) {
      let pause = seconds;
      again = false;
      try {
        if (first || !document.hidden) pause = (await work()) ?? seconds;
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof ApiError)) throw error;
        failed?.(error);
        pause = error.temporary ? 2 : 3600;
      }
      if (!again) await new Promise((done) => setTimeout((wake = done), pause * 1000));
    }
  });
  return refresh;
}
