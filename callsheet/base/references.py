"""Following a JSON Schema's references, and putting what they lead to in their place."""

import contextlib
from collections.abc import Callable
from urllib.parse import unquote

from callsheet.base.values import Json, JsonObject, follow, shorten

# The keywords that hold other schemas: by name, in a list, or just one.
MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
SINGLES = (
    *("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_MAX_PARTS = 20_000

Prepare = Callable[[JsonObject], JsonObject]


def map_children(schema: JsonObject, change: Json) -> JsonObject:
    mapped = dict(schema)
    for key, value in schema.items():
        if key in MAPS and isinstance(value, dict):
            mapped[key] = {name: change(child) for name, child in value.items()}
        elif key in (*LISTS, "items") and isinstance(value, list):  # The latter before 2020.
            mapped[key] = [change(child) for child in value]
        elif key in SINGLES:
            mapped[key] = change(value)
    return mapped


def dereferenced(document: Json, node: JsonObject) -> JsonObject:
    """What the node's `$ref` leads to, with the keywords beside it. Raises ValueError."""
    ref, beside = node["$ref"], {key: value for key, value in node.items() if key != "$ref"}
    steps = [unquote(each).replace("~1", "/").replace("~0", "~") for each in ref.split("/")]
    with contextlib.suppress(LookupError):
        if steps[0] == "#" and isinstance(found := follow(document, steps[1:]), dict):
            return found | beside
    raise ValueError(f"'{shorten(ref, 100)}' is not in the same document")


def inlined(
    schema: Json, document: Json, follows: Callable[[str, tuple[str, ...]], bool], prepare: Prepare
) -> JsonObject:
    """The schema without references, which lead into `document`. Raises ValueError.

    `prepare` sees each part first. `follows` is asked about each reference, with those that have
    led to it. One that is not followed accepts anything.
    """
    budget = iter(range(_MAX_PARTS))

    def inline(node: Json, within: tuple[str, ...]) -> Json:
        if not isinstance(node, dict):
            return node
        if next(budget, None) is None:
            raise ValueError(f"its schema has more than {_MAX_PARTS:,} parts")
        node = {key: value for key, value in prepare(node).items() if key != "$defs"}
        if not isinstance(ref := node.get("$ref"), str):
            return map_children(node, lambda child: inline(child, within))
        return inline(dereferenced(document, node), (*within, ref)) if follows(ref, within) else {}

    whole: JsonObject = inline(schema, ())
    return whole


def naming_cycles(schema: JsonObject) -> Prepare:
    """Spells out each type that contains itself once, and after that only names it.

    That is for a model to read. The type's pydantic class checks a value at every depth.
    """
    uses = {f"#/$defs/{name}": _references(each) for name, each in schema.get("$defs", {}).items()}
    recursive, shown = {ref for ref in uses if ref in _reached(uses, ref)}, set[str]()

    def prepare(node: JsonObject) -> JsonObject:
        if (ref := node.get("$ref")) in recursive:
            whole, name = dereferenced(schema, node), ref.rpartition("/")[2]
            if ref in shown:
                kind = {"type": whole["type"]} if "type" in whole else {}
                return kind | {"description": f"Another {name}, of the same form."}
            shown.add(ref)
            node = whole | {"description": f"A {name}. {whole.get('description', '')}".strip()}
        if "oneOf" not in node:
            return node
        rest = {key: value for key, value in node.items() if key not in ("oneOf", "discriminator")}
        return rest | {"anyOf": node["oneOf"]}  # Types that are only named cannot be told apart.

    return prepare if recursive else dict


def _references(node: Json) -> set[str]:
    if isinstance(node, dict):
        own = {node["$ref"]} if isinstance(node.get("$ref"), str) else set()
        return own | _references(list(node.values()))
    return {ref for item in node for ref in _references(item)} if isinstance(node, list) else set()


def _reached(uses: dict[str, set[str]], start: str) -> set[str]:
    found, left = set[str](), set(uses[start])
    while left:
        found.add(ref := left.pop())
        left |= uses.get(ref, set()) - found
    return found
