// A form for a value of a JSON Schema, with nested, optional and repeated fields, and errors at each.

import { newId } from "./api.js";
import { h } from "./dom.js";
import { asText, stringify } from "./json.js";
import { choicesOf, kindOf, resolved, valueOf } from "./schema.js";

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.replace(";base64,", `;name=${encodeURIComponent(file.name)};base64,`));
    reader.onerror = () => reject(new Error("The file cannot be read."));
    reader.readAsDataURL(file);
  });

// `typed` keeps the fields' texts by their keys. A field's `path` is its place in the value.
export function schemaForm(whole, name, typed, redraw) {
  const [prefix, errors] = [newId(), new Map()];

  function fieldOf(given, label, key, path, required, root) {
    root = given.$defs ? given : root;
    const schema = resolved(given, root);
    const optional = !required || "default" in schema || schema.nullable;
    // What stands for it when it is left empty.
    const absent = required && !("default" in schema) ? null : undefined;
    return { schema, label, key, path, root, optional, absent, kind: kindOf(schema), id: `${prefix}-${encodeURIComponent(key)}` };
  }

  const itemsOf = (field) => typed.get(field.key) ?? (field.optional ? [] : ["first"]);
  const isGiven = (field) => !field.optional || typed.get(field.key) === true;

  function partsOf(field) {
    const { schema, key, path, root } = field;
    if (field.kind === "list") return itemsOf(field).map((item, index) => fieldOf(schema.items, `${field.label} ${index + 1}`, `${key}/${item}`, [...path, index], true, root));
    if (field.kind !== "object" || !isGiven(field)) return [];
    return Object.entries(schema.properties).map(([part, each]) => fieldOf(each, part, `${key}/${part}`, [...path, part], schema.required?.includes(part), root));
  }

  async function read(field) {
    const { kind, key, id, schema, optional, absent } = field;
    const parts = partsOf(field);
    const values = await Promise.all(parts.map(read));
    if (kind === "object") return isGiven(field) ? Object.fromEntries(parts.map((each, index) => [each.label, values[index]])) : absent;
    if (kind === "list") return values.length || !optional ? values : absent;
    try {
      const given = kind === "file" ? await Promise.all([...document.getElementById(id).files].map(dataUrl)) : (typed.get(key) ?? "");
      if (!given.length && !optional) throw new Error("This is required.");
      if (!given.length) return absent;
      return kind !== "file" ? valueOf(schema, given) : schema.items ? given : given[0];
    } catch (error) {
      errors.set(key, error.message);
    }
  }

  function change(key, value) {
    typed.set(key, value);
    errors.delete(key);
    redraw();
  }

  function control({ kind, key, id, schema, optional }) {
    const common = { id, "aria-required": !optional, "aria-invalid": errors.has(key), "aria-describedby": `${id}-notes` };
    if (kind === "file") return h("input", { ...common, type: "file", multiple: Boolean(schema.items) });
    const edited = { ...common, value: typed.get(key) ?? "", oninput: ({ target }) => change(key, target.value) };
    if (kind === "choice") {
      const names = schema.enum?.map(asText) ?? ["yes", "no"];
      return h("select", edited, h("option", { value: "" }), choicesOf(schema).map((_, index) => h("option", { value: String(index) }, names[index])));
    }
    if (kind === "number") return h("input", { ...edited, inputmode: schema.minimum >= 0 ? "decimal" : null, autocomplete: "off" });
    const long = kind === "json" || !(schema.pattern || schema.format || schema.maxLength <= 200 || key.split("/").length > 2);
    return long ? h("textarea", { ...edited, rows: 1 }) : h("input", { ...edited, type: schema.format === "date" ? "date" : "text" });
  }

  function view(field) {
    const { kind, key, id, schema, label, optional } = field;
    const hints = [
      schema.description?.replace(/\s*\(as a data URL\)$/, ""),
      schema.pattern && `Must match ${schema.pattern}`,
      schema.format && schema.format !== "date" && `Format: ${schema.format}`,
      kind === "json" && schema.type && !schema["x-text-as"] && "As JSON",
      schema.default != null && `Default: ${stringify(schema.default)}`,
    ];
    const notes = h("div.notes", { id: `${id}-notes` }, errors.has(key) && h("span.error", null, errors.get(key)), h("span.muted", null, hints.filter(Boolean).join(" · ")));
    const title = [label, optional && h("span.muted", null, " (optional)")];
    if (!["object", "list"].includes(kind)) return h("div.field", { key }, h("label", { for: id }, title), control(field), notes);
    const parts = partsOf(field);
    const group = (legend, ...body) => h("fieldset", { key, id, tabindex: -1, "data-invalid": errors.has(key) }, h("legend", null, legend), notes, body);
    if (kind === "object") {
      const toggle = h("label.check", null, h("input", { type: "checkbox", checked: isGiven(field), onchange: ({ target }) => change(key, target.checked) }), title);
      return key === name ? h("div.stack", { id, tabindex: -1, "data-invalid": errors.has(key) }, errors.has(key) && notes, parts.map(view)) : group(optional ? toggle : title, parts.map(view));
    }
    const items = itemsOf(field);
    const setItems = (kept, focused) => {
      change(key, kept);
      document.getElementById(focused)?.focus();
    };
    const remove = (index) => () => setItems(items.toSpliced(index, 1), id);
    const add = () => {
      const item = newId();
      setItems([...items, item], `${prefix}-${encodeURIComponent(`${key}/${item}`)}`);
    };
    const rows = parts.map((part, index) =>
      h("div.item", { key: part.key }, view(part), h("button.small", { type: "button", "aria-label": `Remove ${part.label}`, onclick: remove(index) }, "Remove")),
    );
    return group(title, rows, h("button.small", { type: "button", onclick: add }, `Add to ${label}`));
  }

  const top = () => fieldOf(whole, name, name, [], true, whole);
  const everyField = (field) => [field, ...partsOf(field).flatMap(everyField)];

  function showErrors() {
    redraw();
    document.getElementById(everyField(top()).find((each) => errors.has(each.key))?.id)?.focus();
  }

  return {
    view: () => view(top()),

    // Gives `{value}`, or null once it has shown what is wrong.
    async read() {
      errors.clear();
      const value = await read(top());
      showErrors();
      return errors.size ? null : { value };
    },

    // The service words each fault as `'input': place.within: reason` or as `place.within: reason`.
    blame(error) {
      const fields = new Map(everyField(top()).map((each) => [each.path.join("."), each.key]));
      const sections = error.message.split(/ '([^']+)': /);
      for (let at = sections.length > 1 ? 1 : -1; at < sections.length - 1; at += 2) {
        for (const fault of sections[at + 1].replace(/^.*?would have returned: |\.$/g, "").split("; ")) {
          const [, place, reason] = fault.match(/^(?:([^\s:]+): )?(.*)$/s);
          const key = fields.get([sections[at], place].filter(Boolean).join(".")) ?? fields.get(sections[at]) ?? name;
          errors.set(key, [errors.get(key), `${reason}.`].filter(Boolean).join(" "));
        }
      }
      showErrors();
    },
  };
}
