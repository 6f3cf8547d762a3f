// The crews, and one crew's tasks, roles and tools.

import { api, may, path, session } from "./api.js";
import { h } from "./dom.js";
import { ago, counted } from "./format.js";
import { graph, marksOf } from "./graph.js";
import { live } from "./live.js";
import { address, crewHref } from "./router.js";
import { back, card, code, heading, muted, pairs, pill, prose, table } from "./widgets.js";

const codes = (texts) => texts.map((each) => h("div", null, code(each)));

function actionsFor(name) {
  const link = (text, to) => h("a.button.small", { href: address(to, { crew: name }), "aria-label": `${text}: ${name}`, key: `${text} ${name}` }, text);
  return h("div.actions", null, link("Runs", "/runs"), may("run") && [link("Chat", "/chat"), link("New run", "/start")]);
}

export function crews({ signal }) {
  const draw = (schedules) =>
    session.crews.map(({ name, description, tasks }) => {
      const schedule = schedules.find((each) => each.crew === name);
      return h(
        "section.card",
        null,
        h("h2", null, h("a", { href: crewHref(name), key: name }, name), h("span.muted", null, counted(tasks.length, "task"))),
        description && prose(description),
        schedule && muted("Runs by itself at ", code(schedule.cron), ` (${schedule.timezone})`, schedule.next_at && [", next ", ago(schedule.next_at)], "."),
        actionsFor(name),
      );
    });
  return [heading("Crews"), live(signal, { load: () => api("/schedules", { signal }), draw, pause: 30, spec: "div.tiles" }).element];
}

function taskCard(task, roles) {
  const team = task.team.map((name) => h("div", null, roles[name].title, h("span.muted", null, `, on the model ${roles[name].model}`)));
  const rules = { Condition: task.condition, "For each": task.for_each, Until: task.until, "Undone by": task.undo };
  return h(
    "section.card",
    { "aria-label": "The chosen task" },
    h("h2", null, task.name),
    task.description && prose(task.description),
    pairs([
      ["Done by", team.length ? team : task.by],
      task.after.length > 0 && ["After", task.after.join(", ")],
      marksOf(task) && ["Runs", marksOf(task)],
      ...Object.entries(rules).map(([name, rule]) => rule && [name, code(rule)]),
      Object.keys(task.args).length > 0 && ["Arguments", codes(Object.entries(task.args).map(([name, rule]) => `${name}: ${rule}`))],
      task.crews.length > 0 && ["Crews", task.crews.map((name) => h("div", null, h("a", { href: crewHref(name) }, name)))],
      task.tools.length > 0 && ["Tools", codes(task.tools)],
      task.outcomes.length > 0 && ["Outcomes", task.outcomes.join(", ")],
    ]),
  );
}

function toolRow([name, tool]) {
  const people = [
    tool.confirm && h("div", null, "The user confirms", tool.confirm !== true && [" if ", code(tool.confirm)]),
    tool.impact === "critical" ? h("div", null, "Two people approve") : tool.impact === "high" ? h("div", null, "A person approves") : tool.approval_when && h("div", null, "A person approves if ", code(tool.approval_when)),
  ];
  const rules = [codes(tool.requires), tool.once_per.length > 0 && h("div", null, `Once for each ${tool.once_per.join(", ")}`)];
  return [name, [code(name), muted(tool.description)], pill(tool.effect === "read" ? "plain" : "notice", tool.effect), rules, people];
}

export function crew(view) {
  const { id: name, signal } = view;
  const draw = ({ tasks, roles, tools, process }) => {
    const chosen = tasks.find((task) => task.name === view.query.task) ?? tasks[0];
    return [
      h("div.explorer", null, h("section.card", null, h("h2", null, "Tasks", process !== "sequential" && h("span.muted", null, process)), graph(tasks, chosen, (task) => view.href({ task: task.name }))), taskCard(chosen, roles)),
      Object.keys(tools).length > 0 && card("Tools", table(["Tool", "Effect", "Rules", "People"], Object.entries(tools).map(toolRow))),
    ];
  };
  const part = live(signal, { load: () => api(path`/crews/${name}`, { signal }), draw, pause: 60 });
  view.onquery = part.redraw;
  return [back("Crews", "#/crews"), heading(name, actionsFor(name)), part.element];
}
