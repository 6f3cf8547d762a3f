// A run's wait for an event, and sending that event by hand.

import { api, ApiError, readTimeline, session } from "./api.js";
import { h } from "./dom.js";
import { schemaForm } from "./form.js";
import { draft } from "./live.js";
import { fingerprint } from "./once.js";
import { banner, code, confirmed } from "./widgets.js";

export const misfitOf = ({ misfit }) => misfit && banner("notice", "An event came, and was passed over.", misfit);

// A wait is sent one event, whoever sends it and however often. `awaited` describes what it must hold.
export function sendEvent(runId, tenant, { id, task, event: name, key }, awaited, sent) {
  const form = schemaForm({ ...awaited.data, nullable: !awaited.data.type }, "data", draft(`event ${runId} ${task}`), () => redraw());
  const explanation = () => [h("p", null, "It goes to every run that waits for it", key && [" with the key ", code(key)], "."), misfitOf(awaited), form.view()];

  async function work() {
    const read = await form.read();
    if (!read) return false;
    // The page may be behind, and an event that no run waits for is kept for the next that does.
    if (!(await readTimeline(runId)).events[id]) throw new ApiError("The run has had this event or has gone on without it, so nothing more is sent.", 409);
    try {
      sent(await api("/events", { body: { name, key, data: read.value }, query: { tenant: tenant !== session.me.tenant && tenant }, once: fingerprint(runId, id) }));
    } catch (error) {
      throw error.status === 409 ? new ApiError("This event has already been sent, with other data.", 409) : error;
    }
  }

  const redraw = confirmed(`Send the event “${name}”?`, explanation, "Send event", work);
}
