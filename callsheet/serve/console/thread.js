// A conversation as its user saw it.

import { h } from "./dom.js";
import { when } from "./format.js";
import { runHref } from "./router.js";
import { meta, pill, prose } from "./widgets.js";

export function bubble({ id, role, text, run_id, crew, at, status, by }, name, current) {
  const link = run_id && h("a", { href: runHref(run_id), key: `message ${id}` }, run_id === current ? "This run" : "Its run");
  const who = { user: name ?? "User", staff: `${by}, in the user's place`, assistant: crew }[role];
  const about = [who, at && when(at), role === "assistant" && link, status && status !== "completed" && pill(status)];
  return h(`li.${role}`, { key: id }, h("div.bubble", null, prose(text)), meta(about));
}

// Only a run's last message still has its status.
export function bubbles(messages, name, current) {
  const last = new Map(messages.map((each) => [each.run_id, each]));
  return messages.map((each) => bubble(last.get(each.run_id) === each ? each : { ...each, status: null }, name, current));
}

// Messages of the run `current` are marked as its own.
export const thread = (messages, name, current) => h("ol.thread", null, bubbles(messages, name, current));
