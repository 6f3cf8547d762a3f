"""A document's schemas as those of a tool's arguments and of its result."""

from collections.abc import Iterator
from functools import lru_cache

from callsheet.base.references import map_children
from callsheet.base.schemas import TYPES, mismatches, normalized
from callsheet.base.values import Json, JsonObject, shorten
from callsheet.project.openapi.documents import resolved

CHOICES = ("anyOf", "oneOf")
_RESULT_PARTS = 600
_RESULT_DEPTH = 4


def for_request(document: JsonObject, schema: Json) -> JsonObject:
    """Raises ValueError."""

    def prepared(node: JsonObject) -> JsonObject:
        if unread := document.get("x-unread", {}).get(str(node.get("$ref"))):
            raise ValueError(unread)
        return _standard(node)

    plain: JsonObject = _writable(normalized(schema or {}, document, prepared), is_root=True)
    return plain


def _standard(node: JsonObject) -> JsonObject:
    """Without what OpenAPI adds to JSON Schema, or what documents commonly get wrong."""
    node = dict(node)
    if node.get("type") == "file":
        node |= {"type": "string", "format": "binary"}
    if node.get("x-nullable") is True:
        node["nullable"] = True
    if "required" in node and not (isinstance(node["required"], list) and node["required"]):
        del node["required"]
    if isinstance(node.get("discriminator"), dict) and node.keys() & CHOICES:
        node = _discriminated(node)
    if "anyOf" not in node and not all(map(_tells_apart, node.get("oneOf", ()))):
        node["anyOf"] = node.pop("oneOf")
    if "pattern" in node and not _is_pattern(str(node["pattern"])):
        del node["pattern"]
    if "description" in node:
        node["description"] = shorten(str(node["description"] or ""), 1000)
    return node


def _tells_apart(option: Json) -> bool:
    """Options that require nothing fit nearly any value, so no value could fit just one."""
    return not isinstance(option, dict) or bool(option.keys() & {"required", "$ref", "allOf"})


def _discriminated(node: JsonObject) -> JsonObject:
    """A field chooses among the options, so it does no harm if more than one fits."""
    name, mapping = (
        node["discriminator"]["propertyName"],
        node["discriminator"].get("mapping") or {},
    )
    options = []
    for option in node.pop("oneOf", None) or node["anyOf"]:
        values = [value for value, ref in mapping.items() if ref == option.get("$ref")]
        chosen = {"properties": {name: {"enum": values}}}
        options.append({"allOf": [option, chosen]} if values else option)
    return node | {"anyOf": options, "required": sorted({*node.get("required", ()), name})}


@lru_cache(maxsize=1024)
def _is_pattern(pattern: str) -> bool:
    try:
        mismatches({"pattern": pattern}, "")
    except ValueError:
        return False
    return True


def parts(schema: Json, keys: tuple[str, ...] = ("allOf",)) -> Iterator[JsonObject]:
    """The schema, and those under `keys`, which are about the same value."""
    if isinstance(schema, dict):
        yield schema
        for key in keys:
            for each in schema.get(key, ()):
                yield from parts(each, keys)


def _is_read_only(field: Json) -> bool:
    """`normalized` has put one that is nullable among options."""
    return any(
        each.get("readOnly") is True
        or (each.get("anyOf", [])[1:] == [{"type": "null"}] and _is_read_only(each["anyOf"][0]))
        for each in parts(field)
    )


def _unsent(schema: JsonObject, is_root: bool) -> frozenset[str]:
    """A field can be sent if any part declares it so. And an inner object with nothing to send
    refers to something that exists, by the fields that it requires."""
    read_only, sent = set[str](), set[str]()
    for part in parts(schema):
        for name, field in part.get("properties", {}).items():
            (read_only if _is_read_only(field) else sent).add(name)
        fields = [v for each in parts(part) for v in each.get("properties", {}).values()]
        if fields and not is_root and all(map(_is_read_only, fields)):
            sent.update(name for each in parts(part) for name in each.get("required", ()))
    return frozenset(read_only - sent)


def _writable(
    schema: Json, is_root: bool = False, above: frozenset[str] = frozenset(), is_whole: bool = True
) -> Json:
    """Without `readOnly` fields, whichever part of an `allOf` declares or requires them."""
    if not isinstance(schema, dict):
        return schema
    unsent = _unsent(schema, is_root) | above if is_whole else above
    same = {key: schema[key] for key in ("allOf", *CHOICES) if key in schema}
    rest = {key: value for key, value in schema.items() if key not in same}
    if "properties" in rest:
        rest["properties"] = {k: v for k, v in rest["properties"].items() if k not in unsent}
    if "required" in rest:
        rest["required"] = [name for name in rest["required"] if name not in unsent]
    for key, options in same.items():
        same[key] = [_writable(each, is_root, unsent, key != "allOf") for each in options]
    return map_children(rest, _writable) | same


class Results:
    """A result's schema is an outline: the fields' names, as deep as they are few.

    Servers stray from their documents, and a write that worked must not be in doubt for that. So
    any field may be absent or of another type, and others may come. A flag that is true at the top
    stays, since some servers tell success from failure by one.
    """

    def __init__(self, document: JsonObject) -> None:
        self._document = document
        self._known: dict[tuple[str, int], tuple[JsonObject, int]] = {}

    def outline(self, schema: Json) -> JsonObject:
        """A result's outline. Empty if the schema cannot be read, since no call depends on it."""
        try:
            found, _ = self._outline(schema, 0)
            for depth in range(1, _RESULT_DEPTH + 1):
                deeper, size = self._outline(schema, depth)
                if depth > 1 and size > _RESULT_PARTS:
                    break
                found = deeper
            top = resolved(self._document, schema).get("properties", {})
            flags = {
                k: v["enum"]
                for k, each in top.items()
                if (v := resolved(self._document, each)).get("enum") == [True]
            }
        except (ValueError, TypeError, AttributeError, RecursionError):
            return {}
        if not flags or "properties" not in found:
            return found
        return found | {
            "properties": found["properties"] | {k: {"enum": v} for k, v in flags.items()}
        }

    def _outline(self, schema: Json, depth: int) -> tuple[JsonObject, int]:
        """With its size."""
        if not (isinstance(schema, dict) and isinstance(ref := schema.get("$ref"), str)):
            return self._own(schema if isinstance(schema, dict) else {}, depth)
        if (ref, depth) not in self._known:
            self._known[ref, depth] = {}, 1  # For one that is among its own options.
            self._known[ref, depth] = self._own(resolved(self._document, {"$ref": ref}), depth)
        return self._known[ref, depth]

    def _own(self, node: JsonObject, depth: int) -> tuple[JsonObject, int]:
        kinds = node.get("type", [])
        kinds = [
            k for k in ([kinds] if isinstance(kinds, str) else kinds) if k in TYPES and k != "null"
        ]
        made: JsonObject = {"type": kinds[0]} if len(kinds) == 1 else {}
        size = 1
        if depth and isinstance(node.get("items"), dict):
            items, size = self._outline(node["items"], depth)
            made["items"] = _untyped(items)
        for name, field in (node.get("properties") or {}).items() if depth else ():
            own, more = self._outline(field, depth - 1)
            made.setdefault("properties", {})[name], size = _untyped(own), size + more
        if node.get("additionalProperties"):
            made["additionalProperties"] = True
        for key in ("allOf", *CHOICES):
            others = [self._outline(each, depth) for each in node.get(key) or ()]
            size += sum(more for _, more in others)
            for other, _ in others if key == "allOf" else [(_either([o for o, _ in others]), 0)]:
                fields = made.get("properties", {}) | other.get("properties", {})
                made = other | made | ({"properties": fields} if fields else {})
        return made, size


def _untyped(outline: JsonObject) -> JsonObject:
    return {key: value for key, value in outline.items() if key != "type"}


def _either(options: list[JsonObject]) -> JsonObject:
    """What holds for all of them."""
    options = [each for at, each in enumerate(options) if each not in options[:at]]
    if len(options) < 2:
        return options[0] if options else {}
    names: JsonObject = {name: {} for each in options for name in each.get("properties", {})}
    described = all("properties" in each and "additionalProperties" not in each for each in options)
    return {"properties": names} if described else {"additionalProperties": True}
