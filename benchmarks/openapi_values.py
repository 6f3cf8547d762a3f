"""Arguments for a tool, made from its schema alone, as a model would have to make them."""

import random
import re

import rstr

_FORMATS = {
    "date-time": "2026-01-02T03:04:05Z",
    "date": "2026-01-02",
    "time": "03:04:05Z",
    "uri": "https://example.com/a",
    "url": "https://example.com/a",
    "email": "a@example.com",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "byte": "YQ==",
    "ipv4": "192.0.2.1",
}


def _merged(one, other):
    both = one | other
    both["required"] = [*one.get("required", ()), *other.get("required", ())]
    both["description"] = one.get("description", "") + other.get("description", "")
    ours, theirs = one.get("properties", {}), other.get("properties", {})
    if ours or theirs:
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        both["properties"] = ours | theirs | shared
    if "enum" in one and "enum" in other:
        both["enum"] = [each for each in one["enum"] if each in other["enum"]] or other["enum"]
    return both


def _flat(schema):
    schema = dict(schema) if isinstance(schema, dict) else {}
    chosen = list(schema.pop("allOf", ()))
    for key in ("anyOf", "oneOf"):
        options = [each for each in schema.pop(key, ()) if each != {"type": "null"}]
        chosen += [random.choice(options)] if options else []
    for each in chosen:
        schema = _merged(schema, _flat(each))
    return schema


def example(schema, share):
    """`share` is the part of the optional fields that is given."""
    schema = _flat(schema)
    if "const" in schema or schema.get("enum"):
        return random.choice(schema.get("enum") or [schema["const"]])
    kind = schema.get("type") or ("object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            fields, required = schema.get("properties", {}), schema.get("required", ())
            names = [name for name in fields if name in required or random.random() < share]
            made = {name: example(fields.get(name), share) for name in [*required, *names]}
            others = schema.get("additionalProperties", True)
            return made or ({"key": example(others, share)} if others and not fields else {})
        case "array":
            count = max(schema.get("minItems", 1), min(schema.get("maxItems", 2), 1 + bool(share)))
            items = [example(schema.get("items"), share) for _ in range(count)]
            return [
                v for i, v in enumerate(items) if not (schema.get("uniqueItems") and v in items[:i])
            ]
        case "integer" | "number":
            least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
            return min(max(least, schema.get("multipleOf", 1)), schema.get("maximum", 10**18))
        case "boolean":
            return random.random() < 0.5
    return _text(schema)


def _text(schema):
    for hint in re.findall(r"\(([\w-]+)\)", schema.get("description", "")):
        if hint in _FORMATS:
            return _FORMATS[hint]
    if "pattern" in schema:
        return rstr.xeger(schema["pattern"].replace(".*", "a").replace(".+", "a"))
    text = f"é &=+{random.randrange(100)}".ljust(schema.get("minLength", 0), "a")
    return text[: schema.get("maxLength")]
