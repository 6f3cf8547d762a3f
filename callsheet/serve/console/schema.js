// What a JSON Schema asks of a form's field, and reading the field's text as its value.

import { asText, Exact, isNumber, parse } from "./json.js";

const MOST_DEPTH = 6;

// The schema without its references, and with `nullable` in place of an alternative that is null.
export function resolved(given, root, depth = 0) {
  let schema = typeof given === "object" ? given : {};
  if (depth > MOST_DEPTH) return {};
  if (schema.$ref) {
    const { $ref, ...rest } = schema;
    const target = $ref.split("/").slice(1).reduce((within, name) => within?.[name], root);
    return resolved({ ...target, ...rest }, root, depth + 1);
  }
  const { anyOf, oneOf, allOf, ...shared } = schema;
  const options = anyOf ?? oneOf ?? allOf;
  const others = options?.filter((each) => each.type !== "null");
  if (others?.length === 1) return { ...resolved({ ...others[0], ...shared }, root, depth + 1), nullable: options.length > 1 };
  // A decimal is a number or a text, and only a text keeps all of its digits.
  if (others?.map((each) => each.type).join() === "number,string") return { ...shared, type: "string", nullable: options.length > 2 };
  if (Array.isArray(schema.type)) {
    const types = schema.type.filter((each) => each !== "null");
    schema = { ...schema, type: types.length === 1 ? types[0] : types, nullable: types.length < schema.type.length };
  }
  return schema;
}

export function kindOf(schema) {
  if (schema["x-file"] ?? schema.items?.["x-file"]) return "file";
  if (schema.enum || schema.type === "boolean") return "choice";
  if (Object.keys(schema.properties ?? {}).length) return "object";
  if (schema.type === "array" && schema.items) return "list";
  if (["integer", "number"].includes(schema.type)) return "number";
  return schema.type === "string" ? "text" : "json";
}

export const choicesOf = (schema) => schema.enum ?? [true, false];
const digitsOf = (text) => text.split(/e/i)[0].replace(/\D/g, "").replace(/^0+|0+$/g, "");

function number(schema, text) {
  if (!isNumber(text)) throw new Error("Give a number, such as 1250 or 12.5, without separators.");
  const whole = /^-?\d+$/.test(text);
  if (schema.type === "integer" && !whole) throw new Error("Give a whole number.");
  if (!whole && digitsOf(text) !== digitsOf(String(Number(text)))) throw new Error("This has more digits than a number can keep.");
  const { minimum, maximum, exclusiveMinimum: above, exclusiveMaximum: below } = schema;
  if (Number(text) < minimum) throw new Error(`It must be at least ${asText(minimum)}.`);
  if (Number(text) > maximum) throw new Error(`It must be at most ${asText(maximum)}.`);
  if (Number(text) <= above) throw new Error(`It must be more than ${asText(above)}.`);
  if (Number(text) >= below) throw new Error(`It must be less than ${asText(below)}.`);
  return new Exact(text);
}

// Throws an error whose message is for the field. The service checks the rest.
export function valueOf(schema, text) {
  const kind = kindOf(schema);
  if (kind === "choice") return choicesOf(schema)[text];
  if (kind === "number") return number(schema, text.trim());
  if (kind === "text") return text;
  if (schema["x-text-as"] && !/^\s*{/.test(text)) return { [schema["x-text-as"]]: text.trim() };
  try {
    return parse(text);
  } catch {
    if (Object.keys(schema).every((key) => ["description", "default"].includes(key)) && !/^\s*[[{]/.test(text)) return text;
    throw new Error('Give JSON, such as {"id": 7}.');
  }
}
