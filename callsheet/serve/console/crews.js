// A picture of each crew: its tasks in order, the roles or steps that do them, and their tools.

import { api, may, session } from "./api.js";
import { fill, h, heading, svg } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, TOP] = [230, 52, 320, 70, 26];
const MARGIN = 56; // For the arrows between a flow's steps.
const MAX_TOOLS = 14;
const STEPS = { tool: "one call", python: "function", crew: "crew", wait_for: "event", sleep: "sleeps" };
const clip = (text, size) => (text.length > size ? `${text.slice(0, size - 1)}…` : text);

function nodesOf({ tasks, roles, tools }) {
  const used = [...new Set(tasks.flatMap((task) => [...Object.values(task.crews ?? task.team).flat(), task.tool, task.undo]))].filter(Boolean);
  const doers = (task) => [
    ...Object.keys(task.team).map((role) => [role]),
    ...(task.performer in STEPS ? [[task.by, STEPS[task.performer]]] : []),
    ...Object.keys(task.crews ?? {}).map((crew) => [`the crew ${crew}`, STEPS.crew]),
    ...(task.undo ? [[`the tool ${task.undo}`, STEPS.tool]] : []),
  ];
  const middle = new Map([...tasks.flatMap(doers), ...Object.keys(roles).map((role) => [role])]);
  const shown = used.length > MAX_TOOLS ? used.slice(0, MAX_TOOLS - 1) : used;
  const about = (task) =>
    [
      task.when,
      task.on_failure_of.length > 0 && `if ${task.on_failure_of.join(" or ")} fails`,
      task.until && "in rounds",
      task.skips_failure && "may fail",
      task.undo && "can be undone",
      task.async_execution && "side by side",
      task.condition && "conditional",
      task.for_each && "for each item",
      task.human_input && "reviewed",
      task.outcomes.length > 0 && `${task.outcomes.length} outcomes`,
    ].filter(Boolean).join(" · ");
  const guarded = (tool) => tool.approval_when || ["high", "critical"].includes(tool.impact);
  return [
    tasks.map((task) => ({ id: task.name, note: about(task) || task.description || `by ${task.by}`, hint: task.description || about(task), kind: "task" })),
    [...middle].map(([id, step]) =>
      step
        ? { id, title: id.replace(/^the \w+ /, ""), note: step, hint: id, kind: "step" }
        : { id, note: `${roles[id].title} · ${roles[id].model}`, hint: roles[id].title, kind: "role" },
    ),
    [
      ...shown.map((id) => {
        const tool = tools[id];
        return { id, note: tool.effect + (guarded(tool) ? " · approval" : ""), hint: tool.description, kind: tool.effect };
      }),
      ...(used.length > shown.length ? [{ id: `${used.length - shown.length} more`, note: "", hint: used.join(", "), kind: "read" }] : []),
    ],
  ];
}

function picture(name, crew) {
  const columns = nodesOf(crew);
  const tallest = Math.max(...columns.map((each) => each.length));
  const places = columns.map((nodes, column) => {
    const top = TOP + ((tallest - nodes.length) * DOWN) / 2;
    return new Map(nodes.map(({ id }, row) => [id, [column * ACROSS + 1, top + row * DOWN]]));
  });
  const edges = new Map();
  const connect = (column, from, to, kind) => {
    if (!places[column].has(from) || !places[column + 1].has(to)) return;
    const [[x, y], [x2, y2]] = [places[column].get(from), places[column + 1].get(to)];
    const bend = (x + WIDTH + x2) / 2;
    const d = `M${x + WIDTH} ${y + HEIGHT / 2}C${bend} ${y + HEIGHT / 2} ${bend} ${y2 + HEIGHT / 2} ${x2} ${y2 + HEIGHT / 2}`;
    edges.set(d, svg(`path.${kind}`, { d }));
  };
  for (const [index, task] of crew.tasks.entries()) {
    const [x, y] = places[0].get(task.name);
    if (task.performer) connect(0, task.name, task.by, "leads");
    if (task.undo) connect(0, task.name, `the tool ${task.undo}`, "helps");
    for (const tool of [task.tool, task.undo]) connect(1, `the tool ${tool}`, tool, "leads");
    for (const [crew, tools] of Object.entries(task.crews ?? {})) {
      connect(0, task.name, `the crew ${crew}`, "leads");
      for (const tool of tools) connect(1, `the crew ${crew}`, tool, "leads");
    }
    for (const before of task.after ?? []) {
      const [from, to] = [places[0].get(before)[1] + HEIGHT / 2 + 8, y + HEIGHT / 2 - 8];
      const out = x - Math.min(MARGIN * 1.3, 20 + Math.abs(to - from) / 6);
      const d = `M${x} ${from}C${out} ${from} ${out} ${to} ${x} ${to}m-6 -4l6 4l-6 4`;
      if (before !== crew.tasks[index - 1]?.name) edges.set(d, svg("path.next", { d }));
    }
    if (task.after ? task.after.includes(crew.tasks[index - 1]?.name) : index && !task.on_failure_of.length) edges.set(task.name, svg("path.next", { d: `M${x + WIDTH / 2} ${y + HEIGHT - DOWN}V${y - 1}m-4 -5l4 5l4 -5` }));
    for (const [role, tools] of Object.entries(task.team)) {
      connect(0, task.name, role, role === task.lead ? "leads" : "helps");
      for (const tool of tools) connect(1, role, tool, "leads");
    }
  }
  const boxes = columns.map((nodes, column) =>
    nodes.map(({ id, title, note, hint, kind }) =>
      svg(
        `g.node.${kind}`,
        { transform: `translate(${places[column].get(id)})` },
        svg("title", null, hint),
        svg("rect", { width: WIDTH, height: HEIGHT, rx: 9 }),
        svg("text.name", { x: 14, y: 22 }, clip(title ?? id, 26)),
        svg("text.note", { x: 14, y: 40 }, clip(note, 34)),
      ),
    ),
  );
  const titles = ["Tasks", "Done by", "Tools"].map((title, column) => svg("text.title", { x: column * ACROSS + 2, y: 12 }, title));
  const told = crew.tasks.map((task) => `${task.name}, ${task.when ?? `by ${task.by}`}`).join(", then ");
  const left = crew.tasks.some((task) => task.after) ? MARGIN : 0;
  const viewBox = `${-left} 0 ${left + 2 * ACROSS + WIDTH + 2} ${TOP + tallest * DOWN - 12}`;
  return svg("svg.picture", { viewBox, role: "img", "aria-label": `${name}: ${told}` }, titles, [...edges.values()], boxes);
}

export function crews({ signal, refused }) {
  const cards = session.crews.map(({ name, description }) => {
    const [frame, process] = [h("div.scroll", { tabindex: 0 }), h("span.pill")];
    api(`/crews/${encodeURIComponent(name)}`, { signal }).then((crew) => {
      fill(process, crew.process + (crew.schedule ? ` · ${crew.schedule}` : ""));
      fill(frame, picture(name, crew));
    }, refused);
    const begin = may("run") && h("a.button.aside", { href: `#/start/${encodeURIComponent(name)}` }, "Run");
    return h("section.card", null, h("h2", null, name, process, h("span.muted", null, description), begin), frame);
  });
  return [heading("Crews"), h("div.stack", null, cards)];
}
