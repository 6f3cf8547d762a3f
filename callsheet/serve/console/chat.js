// A chat to try a crew in. Its turns are real runs of a real conversation.

import { api, crewNames, isOperator, listen, newId, path, session } from "./api.js";
import { decision } from "./decision.js";
import { element, h, render } from "./dom.js";
import { draft, live, slot } from "./live.js";
import { fingerprint } from "./once.js";
import { address } from "./router.js";
import { tenantChoice } from "./tenant.js";
import { bubble, bubbles } from "./thread.js";
import { banner, choice, empty, heading } from "./widgets.js";

const TURNS = 200;

export function chat(view) {
  const [root, talk] = [element("div.stack.narrow.chat"), slot(view.signal)];
  const user = `console:${session.me.name}`;
  const tenant = tenantChoice(view, draw);

  function conversation(signal) {
    const { id } = view.query;
    const query = { tenant: isOperator() && tenant.name };
    const [typed, asked] = [draft(`chat ${id} ${tenant.name}`), slot(signal)];
    let turn, problem; // The `turn` that is under way is `over` once its stream has ended.

    // A message that has had no answer is `sent`. It is back in the box until it shows in the conversation.
    const restore = (message) => typed.get("text") || typed.set("text", message);
    if (typed.get("sent")) restore(typed.get("sent").message);

    function settle(messages) {
      const sent = typed.get("sent");
      const since = sent ? messages.slice(messages.findIndex((each) => each.id === sent.after) + 1) : [];
      if (!since.some((each) => each.role === "user" && each.text === sent.message)) return messages;
      if (typed.get("text")?.trim() === sent.message) typed.set("text", "");
      typed.set("sent", (problem = null));
      return messages;
    }

    async function load() {
      const over = turn?.over && turn;
      const found = await api(path`/users/${user}/conversations/${id}`, { query: { ...query, runs: TURNS }, signal }).catch((error) => {
        if (error.status !== 404) throw error;
      });
      if (over === turn) turn = null;
      return turn ? part.data : settle(found?.messages ?? []);
    }

    function hear(piece) {
      if (piece.type === "text") turn.reply += piece.text;
      turn.tool = piece.type === "tool" && piece.status === "started" && piece.tool;
      part.redraw();
    }

    async function onsubmit(event) {
      event.preventDefault();
      const message = typed.get("text")?.trim();
      if (!message || turn) return;
      [turn, problem] = [{ message, reply: "" }, null];
      const before = typed.get("sent");
      // The same words at the same place in the conversation are one turn, from whichever tab.
      const sent = before?.message === message ? before : { message, after: part.data.at(-1)?.id };
      const once = fingerprint(user, id, sent);
      typed.set("sent", sent);
      typed.set("text", "");
      part.redraw();
      try {
        const run = await api("/runs", { body: { crew: view.query.crew || null, message, user, conversation: id, stream: true }, query, once });
        typed.set("sent", null);
        await listen(path`/runs/${run.id}/stream`, signal, hear).catch(() => {}); // The record has it anyway.
      } catch (error) {
        problem = error.message;
        if (!error.unsure) typed.set("sent", before);
        restore(message);
        turn = null;
        return part.redraw();
      }
      turn.over = true;
      part.refresh();
    }

    const oninput = ({ target }) => typed.set("text", target.value);
    const onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
    };

    function draw(messages) {
      const last = messages.at(-1);
      const waits = !turn && last?.waiting_id && last;
      const card = asked(waits && `${waits.run_id} ${waits.waiting_id}`, (stop) => decision(stop, waits.run_id, waits.waiting_id, { inChat: true }));
      const pending = turn && [
        bubble({ id: "sent", role: "user", text: turn.message }, "You"),
        bubble({ id: "reply", role: "assistant", text: turn.reply || "…", crew: turn.tool ? `Calling ${turn.tool}` : "Working" }),
      ];
      return [
        !last && !turn && empty("Say something", `Its tools really run, for the user ${user} of the tenant ${tenant.name}.`),
        h("div", { role: "log", "aria-label": "Messages" }, h("ol.thread", null, bubbles(messages, "You"), pending)),
        card?.element,
        h(
          "form.composer",
          { onsubmit },
          h("p.error", { role: "alert" }, problem),
          !turn && typed.get("sent") && banner("notice", "Your message may have arrived.", "Sending it again, unchanged, is safe."),
          h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Write a message", "data-refocus": true, value: typed.get("text") ?? "", oninput, onkeydown }),
          h("button.primary", { "aria-disabled": Boolean(turn) }, "Send", query.tenant && ` in ${query.tenant}`),
        ),
      ];
    }

    const part = live(signal, { load, draw, pause: 2 });
    const following = new ResizeObserver(() => part.element.contains(document.activeElement) && scrollTo(0, document.documentElement.scrollHeight));
    following.observe(part.element);
    signal.addEventListener("abort", () => following.disconnect());
    session.addEventListener("decided", () => setTimeout(part.refresh, 300), { signal });
    return part;
  }

  function draw() {
    if (!view.query.id) return view.replace({ id: `try-${newId()}` });
    const { crew, id } = view.query;
    tenant.part?.redraw();
    const crews = [["", "Whichever crew fits"], ...crewNames()];
    const filters = h("div.filters", null, choice("Crew", crew, crews, (name) => view.replace({ crew: name })), h("a.button", { href: address("/chat", { crew, tenant: view.query.tenant }) }, "New chat"));
    render(root, heading("Chat", filters), tenant.part?.element, talk(tenant.name && `${id} ${tenant.name}`, conversation)?.element);
  }

  view.onquery = draw;
  draw();
  return root;
}
