"""JSON Schema: the shorthand that projects use, validation, and looking inside a schema."""

import contextlib
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain, repeat
from typing import Annotated

import jsonschema_rs
from pydantic import BeforeValidator

from callsheet.base import exact
from callsheet.base.errors import closest, suggest
from callsheet.base.references import LISTS, MAPS, SINGLES, Prepare, inlined, map_children
from callsheet.base.values import Json, JsonObject, dumps, loads, shorten, storable

TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_KEYWORDS = (
    *MAPS,
    *LISTS,
    *SINGLES,
    *("type", "enum", "const", "required", "dependentRequired", "format", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minContains", "maxContains", "minProperties", "maxProperties"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment", "$ref"),
)
_UNWANTED = ("title", "format", "$schema", "$comment", "examples")
_PYTHON_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
# Not "007", nor "1.000", which may be a thousand, nor more digits than a float keeps.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,12})(?:\.[0-9]{1,2})?")
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"  # How pydantic's schema of a `Decimal` begins its pattern.
_MAX_REFERENCES = 6
_MAX_MISMATCHES = 8


def _expand(schema: Json) -> Json:
    if isinstance(schema, str):
        schema = {"type": schema}
    if not isinstance(schema, dict):
        return schema
    if isinstance(kind := schema.get("type"), str) and kind not in TYPES:
        raise ValueError(f"'{kind}' is not a type. {suggest(kind, TYPES)}")
    # JSON Schema ignores keywords that it does not know, so a misspelt limit would check nothing.
    for key in schema:
        if key not in _KEYWORDS and not key.startswith("x-"):
            hint = "Put an object's fields under 'properties'."
            hint = suggest(key, _KEYWORDS) if closest(key, _KEYWORDS) else hint
            raise ValueError(f"'{key}' is not a JSON Schema keyword. {hint}")
    return map_children(schema, _expand)


def _declared(schema: Json) -> JsonObject:
    if not isinstance(schema, str | dict):
        raise ValueError("This is not a type. Write a type name, such as string, or a JSON Schema.")
    expanded = self_contained(_expand(storable(schema)))
    try:
        _validator(dumps(expanded))
    except ValueError as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The schema is not valid: {reason}. Correct that keyword.") from None
    if "default" in expanded and (found := mismatches(expanded, expanded["default"])):
        raise ValueError(f"The default does not fit: {found[0]}. Change one of the two.")
    return expanded


Schema = Annotated[JsonObject, BeforeValidator(_declared)]
"""A field's type as a project writes it: a type name or a JSON Schema."""


def self_contained(schema: JsonObject, prepare: Prepare = dict) -> JsonObject:
    """Inline every `$ref` and drop titles, since model servers cope badly with both."""
    defined = {f"#/$defs/{name}": name for name in schema.get("$defs", {})}

    def follows(ref: str, within: tuple[str, ...]) -> bool:
        if ref not in defined:
            raise ValueError(f"'{ref}' is not under '$defs'. Define it there.")
        if ref in within:
            raise ValueError(f"'{defined[ref]}' contains itself. Use a type that is not recursive.")
        return True

    def untitled(node: JsonObject) -> JsonObject:
        return {key: value for key, value in prepare(node).items() if key != "title"}

    return inlined(schema, schema, follows, untitled)


def normalized(schema: Json, document: Json = None, prepare: Prepare = dict) -> JsonObject:
    """A schema from elsewhere as plain JSON Schema. Raises ValueError if it cannot be made one.

    References lead into `document`. One that leads back to itself accepts anything, and a format
    is only a hint, since each library means something else by it. `prepare` sees each part first.
    """

    def follows(ref: str, within: tuple[str, ...]) -> bool:
        return ref not in within and len(within) < _MAX_REFERENCES

    whole = inlined(schema, schema if document is None else document, follows, prepare)
    result: JsonObject = _plain(whole)
    try:
        _validator(dumps(result))
    except ValueError as error:
        raise ValueError(f"its schema is not valid: {str(error).splitlines()[0]}") from None
    return result


def _plain(node: Json) -> Json:
    if not isinstance(node, dict):
        return node
    kept = {k: v for k, v in node.items() if k in _KEYWORDS and k not in _UNWANTED}
    if isinstance(kind := kept.get("type"), str):
        kept["type"] = _PYTHON_TYPES.get(kind, kind)
    if kind == "any":
        del kept["type"]
    for bound in ("minimum", "maximum"):  # Before 2019, these were switches.
        if kept.get(switch := f"exclusive{bound.title()}") is True and bound in kept:
            kept[switch] = kept.pop(bound)
        elif isinstance(kept.get(switch), bool):
            del kept[switch]
    if "format" in node and node.get("type") == "string":
        kept["description"] = f"{kept.get('description', '')} ({node['format']})".strip()
    if isinstance(kept.get("items"), list):
        kept["prefixItems"] = kept.pop("items")
    kept = map_children(kept, _plain)
    if "default" in kept and not _is_usable_default(kept):
        del kept["default"]
    return {"anyOf": [kept, {"type": "null"}]} if node.get("nullable") is True else kept


def _is_usable_default(schema: JsonObject) -> bool:
    """Null, or a word such as "today" for a number, only says that the field can be left out."""
    with contextlib.suppress(ValueError):
        return schema["default"] is not None and not mismatches(schema, schema["default"])
    return False


def as_parameters(schema: JsonObject) -> JsonObject:
    """Arguments that a schema does not name are refused, unless it says that it takes any."""
    plain = {key: value for key, value in normalized(schema).items() if key != "description"}
    return object_of({}) | plain


def object_of(fields: dict[str, JsonObject], required: list[str] | None = None) -> JsonObject:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields) if required is None else required,
        "additionalProperties": False,
    }


@lru_cache(maxsize=4096)
def _validator(schema: str, formats: bool = True) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(schema, validate_formats=formats, offline=True)


def mismatches(schema: JsonObject, value: Json, formats: bool = True) -> list[str]:
    """How `value` departs from `schema`, each with its place."""
    found = []
    for error in _validator(dumps(schema), formats).iter_errors(value):
        place = ".".join(map(str, error.instance_path))
        # The offending value comes first and may be long; the reason comes last.
        text = error.message
        text = text if len(text) <= 240 else f"{shorten(text, 80)}{text[-160:]}"
        found.append(f"{place}: {text}" if place else text)
        if len(found) == _MAX_MISMATCHES:
            break
    return found


def typed(text: str, schema: JsonObject) -> Json:
    """The text itself wherever that fits, so that "007" stays "007". Otherwise, its JSON."""
    if schema.get("type") == "string" or not mismatches(schema, text):
        return text
    try:
        return loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def options_of(schema: Json) -> list[JsonObject]:
    """The schemas of which a value must fit one, each with what they have in common."""
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    single = "allOf" if len(schema.get("allOf", ())) == 1 else None
    if not (key := next((k for k in ("anyOf", "oneOf") if k in schema), single)):
        return [schema]
    shared = {name: value for name, value in schema.items() if name != key}
    return [shared | option for each in schema[key] for option in options_of(each)]


def types_of(schema: Json) -> set[str]:
    """The types that `schema` leaves possible."""
    found: set[str] = set()
    for option in options_of(schema):
        kinds = option.get("type", TYPES)
        found |= {kinds} if isinstance(kinds, str) else set(kinds)
    return found


def is_decimal(schema: Json) -> bool:
    """Whether all the text that it takes is read as a `Decimal`."""
    texts = [each for each in options_of(schema) if "string" in types_of(each)]
    return bool(texts) and all(e.get("pattern", "").startswith(_DECIMAL_PATTERN) for e in texts)


def _within(schema: Json, value: Json, change: Callable[[Json, Json], Json]) -> Json:
    """`value` after `change` has been given each of its items or fields, with its schema."""
    if not (schema and isinstance(value, dict | list)):
        return value
    kind = "object" if isinstance(value, dict) else "array"
    options = [each for each in options_of(schema) if kind in types_of(each)]

    def under(option: JsonObject) -> Json:
        if isinstance(value, dict):
            fields, other = option.get("properties", {}), option.get("additionalProperties")
            return {k: change(fields.get(k, other), item) for k, item in value.items()}
        places = chain(option.get("prefixItems", ()), repeat(option.get("items")))
        return list(map(change, places, value))

    if len(options) == 1:
        return under(options[0])
    return next((v for option in options if not mismatches(option, v := under(option))), value)


def parts_of(schema: Json, value: Json) -> list[tuple[Json, Json]]:
    """The items or fields of a value that fits `schema`, each after its own schema."""
    parts: list[tuple[Json, Json]] = []

    def note(own: Json, part: Json) -> Json:
        parts.append((own, part))
        return part

    fitting = (each for each in options_of(schema) if not mismatches(each, value))
    _within(next(fitting, {}) | {"type": ["object", "array"]}, value, note)
    return parts


def decoded(schema: Json, value: Json) -> Json:
    """`value` as its tool would read it, at any depth.

    A list, an object or a plain number that came as text is decoded, where no text is allowed.
    A decimal that came as " 1e3" is "1000".
    """
    if isinstance(value, str):
        if isinstance(schema, dict) and schema.get("type") == "string" and "pattern" not in schema:
            return value
        if "string" in types_of(schema):
            number = exact.number(value) if is_decimal(schema) else None
            return value if number is None else f"{number:f}"
        with contextlib.suppress(ValueError):
            if value.lstrip().startswith(("{", "[")) or _PLAIN_NUMBER.fullmatch(value):
                value = loads(value)
    return _within(schema, value, decoded)


def with_texts(schema: Json, value: Json) -> Json:
    """`value` for rules, which take what is declared as text for no other spelling of a number."""
    if isinstance(value, str) and types_of(schema) - {"null"} == {"string"}:
        return value if is_decimal(schema) else exact.Text(value)
    return _within(schema, value, with_texts)


def with_defaults(schema: Json, value: Json) -> Json:
    """`value` with the defaults that `schema` declares, at any depth."""
    if not isinstance(schema, dict):
        return value
    for option in schema.get("anyOf", ()):
        if isinstance(value, dict | list) and not mismatches(option, value):
            return with_defaults(option, value)
    if isinstance(value, list):
        return [with_defaults(schema.get("items"), item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {k: v for k, v in schema.get("properties", {}).items() if isinstance(v, dict)}
    absent = {k: v["default"] for k, v in fields.items() if "default" in v and k not in value}
    return {key: with_defaults(fields.get(key), item) for key, item in value.items()} | absent


def first_unknown_step(schema: Json, path: list[str]) -> tuple[str, list[str]] | None:
    """The first step of `path` that `schema` rules out, with the names that it has there."""
    for step in path:
        if not isinstance(schema, dict):
            return None
        options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        schema = options[0] if len(options) == 1 else schema
        kind, fields = schema.get("type"), schema.get("properties")
        if kind == "array" and step.isdecimal():
            schema = schema.get("items")
        elif fields is not None and step in fields:
            schema = fields[step]
        elif fields is not None and not schema.get("additionalProperties"):
            return step, list(fields)
        else:
            return (step, []) if kind in TYPES and kind != "object" else None
    return None
