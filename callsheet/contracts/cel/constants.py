"""The parts of a rule that read nothing, and so can be tried before any run."""

import re

from callsheet.contracts.cel import library
from callsheet.contracts.cel.library import Node
from callsheet.contracts.cel.program import NO_VALUE, TooManyIterations, value_of


def flaw(source: str) -> str | None:
    """Why one of them has no value."""
    nodes = [library.parse(source)]
    for node in nodes:  # It grows as it is read.
        if not _is_constant(node):
            nodes += node.parts
            continue
        try:
            value_of(node)
        except (*NO_VALUE, TooManyIterations) as error:
            return f"{str(error).rstrip('.')}{_in_hours(source)}"
    return None


def _is_constant(node: Node) -> bool:
    return node.kind != "name" and all(map(_is_constant, node.parts))


def _in_hours(source: str) -> str:
    if not (found := re.search(r"""duration\(\s*['"](\d{1,5}) ?([dw])[a-z]*['"]""", source)):
        return ""
    hours = int(found[1]) * (24 if found[2] == "d" else 168)
    return f". A duration's largest unit is the hour: write '{hours}h'"
