"""Inputs that arrive as text."""

from callsheet.base.errors import InvalidInput
from callsheet.base.schemas import typed
from callsheet.base.values import JsonObject, shorten


def from_pairs(pairs: list[str], schemas: dict[str, JsonObject]) -> JsonObject:
    given: JsonObject = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InvalidInput(f"{shorten(pair, 60)!r} is not an input. Write -i name=value.")
        if name in given:
            raise InvalidInput(f"The input '{name}' is given twice.")
        if pair.encode(errors="replace").decode() != pair:
            raise InvalidInput(f"The input {name!r} is not UTF-8 text.")
        given[name] = typed(text, schemas.get(name, {}))
    return given
