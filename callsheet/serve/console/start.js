// A form for a new run, made from the crew's input schema.

import { api, parse, runPath, session } from "./api.js";
import { acting, asText, fill, h, heading, notice } from "./dom.js";

function fileControl(required, multiple) {
  let urls = [];
  const dataUrl = (file) =>
    new Promise((resolve) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result.replace(";base64,", `;name=${encodeURIComponent(file.name)};base64,`));
      reader.readAsDataURL(file);
    });
  const onchange = async () => (urls = await Promise.all([...control.files].map(dataUrl)));
  const control = h("input", { type: "file", required, multiple, onchange });
  return [control, () => (multiple && urls.length ? urls : urls[0])];
}

// Returns the control, and a function that reads its value. That is undefined if it is empty.
function controlFor(name, schema) {
  const required = !("default" in schema);
  if (schema["x-file"] ?? schema.items?.["x-file"]) return fileControl(required, Boolean(schema.items));
  const choices = schema.enum ?? (schema.type === "boolean" && [true, false]);
  if (choices) {
    const options = choices.map((each) => h("option", { selected: each === schema.default }, asText(each)));
    const select = h("select", { required }, required && h("option", { value: true }), options);
    return [select, () => choices[select.selectedIndex - required]];
  }
  const text = (schema.type ?? "string") === "string";
  const numeric = ["integer", "number"].includes(schema.type);
  const placeholder = required ? schema.pattern : asText(schema.default);
  const short = numeric || (text && (schema.pattern || schema.format || schema.maxLength <= 200));
  const type = schema.format === "date" ? "date" : "text";
  const control = short
    ? h("input", { type, required, placeholder, inputmode: numeric && "decimal" })
    : h("textarea", { required, placeholder: placeholder ?? (!text && "JSON"), rows: 2 });
  const read = () => {
    try {
      return control.value === "" ? undefined : text ? control.value : parse(control.value);
    } catch {
      throw new Error(`'${name}' must be ${numeric ? "a number, such as 12.5" : "JSON"}.`);
    }
  };
  return [control, read];
}

export function start({ id }) {
  const names = session.crews.map((each) => each.name);
  const crew = h(
    "select",
    null,
    names.map((name) => h("option", { selected: name === id, value: name }, name)),
    h("option", { value: true }, "Whichever fits a message"),
  );
  const [fields, problem, user, conversation] = [h("div.stack"), notice(), h("input"), h("input")];
  let read, key;

  function draw() {
    const chosen = session.crews.find((each) => each.name === crew.value);
    const inputs = Object.entries(chosen?.inputs ?? { message: {} });
    const made = inputs.map(([name, schema]) => [name, schema, ...controlFor(name, schema)]);
    const labelled = made.map(([name, { description }, control]) =>
      h("label", null, name, control, description && h("span.muted", null, description)),
    );
    fill(fields, chosen?.description && h("p.muted", null, chosen.description), labelled);
    const values = () => Object.fromEntries(made.map(([name, , , value]) => [name, value()]));
    read = () => (chosen ? { crew: chosen.name, input: values() } : values());
  }

  const onsubmit = acting(problem, async () => {
    const body = { ...read(), user: user.value.trim() || null, conversation: conversation.value.trim() || null };
    key ??= crypto.getRandomValues(new Uint32Array(4)).join("-"); // So that a second try is no second run.
    const run = await api("/runs", { body, headers: { "Idempotency-Key": key } });
    location.hash = runPath(run.id);
  });
  crew.addEventListener("change", draw);
  draw();
  const form = h(
    "form.card.stack.narrow",
    { onsubmit, oninput: () => (key = null) },
    h("label", null, "Crew", crew),
    fields,
    h("div.columns", null, h("label", null, "User (optional)", user), h("label", null, "Conversation (optional)", conversation)),
    h("div.actions", null, h("button.primary", null, "Start run")),
    problem,
  );
  return [heading("New run"), form];
}
