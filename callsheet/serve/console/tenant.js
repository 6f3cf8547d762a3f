// The tenant in which a new run starts. The operator has them all, and where there are several none is chosen for them.

import { api, isOperator, session } from "./api.js";
import { h } from "./dom.js";
import { live } from "./live.js";
import { choice } from "./widgets.js";

// Those that have a key or a run. Without the index of runs, the keys must do.
async function listTenants(signal) {
  const used = api("/usage", { query: { by: "tenant" }, signal }).catch(() => ({ rows: [] }));
  const [keys, { rows }] = await Promise.all([api("/keys", { signal }), used]);
  return [...new Set([session.me.tenant, ...keys.map((each) => each.tenant), ...rows.map((each) => each.name)])].sort();
}

// `name` is null until the tenant is known. `redraw` is called when it has changed.
export function tenantChoice(view, redraw) {
  if (!isOperator()) return { name: session.me.tenant, part: null };
  const chosen = { name: null };

  function draw(names) {
    const before = chosen.name;
    chosen.name = names.length === 1 ? names[0] : (names.find((each) => each === view.query.tenant) ?? null);
    if (chosen.name !== before) queueMicrotask(redraw);
    const options = names.length === 1 ? names : [["", "Choose a tenant"], ...names];
    return [
      h("label.field", null, "Tenant", choice("Tenant", chosen.name, options, (tenant) => view.replace({ tenant }))),
      names.length > 1 && h("span.notes", null, h("span.muted", null, "What was done in one tenant can be done again in another.")),
    ];
  }

  chosen.part = live(view.signal, { load: () => listTenants(view.signal), draw, pause: 60, spec: "div.field" });
  return chosen;
}
