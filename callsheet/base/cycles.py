"""A recursive type's schema for a model to read. Its pydantic class checks it at every depth."""

from callsheet.base.values import Json, JsonObject


def without_cycles(schema: JsonObject) -> JsonObject:
    """Each type that contains itself is spelt out once, and after that only named."""
    definitions = {f"#/$defs/{name}": each for name, each in schema.get("$defs", {}).items()}
    uses = {ref: set(_references(each)) for ref, each in definitions.items()}
    recursive = {ref for ref in uses if ref in _reached(uses, ref)}
    shown: set[str] = set()

    def walk(node: Json) -> Json:
        if isinstance(node, list):
            return list(map(walk, node))
        if not isinstance(node, dict):
            return node
        if isinstance(ref := node.get("$ref"), str) and ref in definitions:
            whole = definitions[ref] | {k: v for k, v in node.items() if k != "$ref"}
            if ref not in recursive:
                return walk(whole)
            name, told = ref.rpartition("/")[2], whole.get("description", "")
            if ref in shown:
                kind = {"type": whole["type"]} if "type" in whole else {}
                return kind | {"description": f"Another {name}, of the same form."}
            shown.add(ref)
            return walk(whole | {"description": f"A {name}. {told}".strip()})
        if isinstance(node.get("oneOf"), list):  # Types that are only named cannot be told apart.
            rest = {k: v for k, v in node.items() if k not in ("oneOf", "discriminator")}
            node = rest | {"anyOf": node["oneOf"]}
        return {key: walk(item) for key, item in node.items() if key != "$defs"}

    cut: JsonObject = walk(schema) if recursive else schema
    return cut


def _references(node: Json) -> list[str]:
    if isinstance(node, dict):
        own = [node["$ref"]] if isinstance(node.get("$ref"), str) else []
        return own + _references(list(node.values()))
    return [ref for item in node for ref in _references(item)] if isinstance(node, list) else []


def _reached(uses: dict[str, set[str]], start: str) -> set[str]:
    found, left = set[str](), set(uses[start])
    while left:
        found.add(ref := left.pop())
        left |= uses.get(ref, set()) - found
    return found
