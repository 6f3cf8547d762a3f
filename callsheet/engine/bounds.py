"""Reading rules ahead of time: which values could still make them hold?

This only ever rules out what is certain to fail. A rule that is too hard to read is left to
the check that every proposal gets anyway.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from callsheet.contracts import rules
from callsheet.contracts.schemas import mismatches
from callsheet.contracts.values import Json, JsonObject

Unknown = Callable[[list[str]], str | None]
"""The field that a rule's path names, if the model has yet to choose it ("" for all fields)."""

_COMPARISON = re.compile(r"==|!=|<=|>=|<|>|\bin\b")
_MIRRORED = {"==": "==", "<=": ">=", ">=": "<=", "<": ">", ">": "<"}
_LIMITS = {"<=": "maximum", ">=": "minimum", "<": "exclusiveMaximum", ">": "exclusiveMinimum"}
_MAY_SKIP_A_PART = re.compile(r"\|\||&&|\?|\bhas\s*\(|\.(all|exists|exists_one|map|filter)\s*\(")


def narrowed(
    schema: JsonObject, conditions: list[str], scope: JsonObject, unknown: Unknown
) -> JsonObject | None:
    """An object's `schema`, tightened by `conditions`, or None if they cannot hold yet."""
    fields = dict(schema["properties"])
    required = list(schema["required"])
    for part in (part for rule in conditions for part in _conjuncts(rule)):
        if all(unknown(path) is None for path in rules.paths(part)):
            if rules.breach(part, scope):
                return None
        elif (bound := _bound(part, unknown)) and bound[0] in fields:
            name, operator, expression = bound
            try:
                tightened = _tightened(fields[name], operator, rules.evaluate(expression, scope))
            except rules.RuleError:
                return None
            if tightened is None:
                return None
            fields[name] = tightened
            required += [] if name in required else [name]
        elif not _MAY_SKIP_A_PART.search(rules.without_literals(part)):
            needed = [p[1] for p in rules.paths(part) if p[0] == "results" and len(p) > 1]
            if any(tool not in scope["results"] for tool in needed):
                return None
    return schema | {"properties": fields, "required": required}


def _outermost(expression: str) -> str:
    """`expression` with its strings and all that is in brackets blanked."""
    depth, kept = 0, []
    for char in rules.without_literals(expression):
        depth += char in "([{"
        kept.append("#" if depth else char)
        depth -= char in ")]}"
    return "".join(kept)


@lru_cache(maxsize=4096)
def _conjuncts(rule: str) -> list[str]:
    rule = rules.as_cel(rule)
    outer = _outermost(rule)
    if "||" in outer or "?" in outer:
        return [rule]
    cuts = [match.start() for match in re.finditer("&&", outer)]
    starts, ends = [0, *(cut + 2 for cut in cuts)], [*cuts, len(rule)]
    return [rule[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _bound(part: str, unknown: Unknown) -> tuple[str, str, str] | None:
    """`part` as a field, an operator and an expression that can be evaluated now."""
    outer = _outermost(part)
    found = list(_COMPARISON.finditer(outer))
    if len(found) != 1 or "||" in outer or "?" in outer:
        return None
    left, right = part[: found[0].start()].strip(), part[found[0].end() :].strip()
    for side, operator, other in (
        (left, found[0][0], right),
        (right, _MIRRORED.get(found[0][0]), left),
    ):
        path = side.split(".")
        name = unknown(path) if re.fullmatch(r"[\w.]+", side) else None
        known = all(unknown(each) is None for each in rules.paths(other))
        if name and operator and known and path in ([name], ["args", name], ["output", name]):
            return name, operator, other
    return None


def _tightened(schema: JsonObject, operator: str, value: Json) -> JsonObject | None:
    if operator in _LIMITS and type(value) in (int, float):
        keyword = _LIMITS[operator]
        limits: list[float] = [value, schema[keyword]] if keyword in schema else [value]
        schema = schema | {keyword: min(limits) if operator[0] == "<" else max(limits)}
        choices = schema.get("enum")
    else:
        choices = [value] if operator == "==" else value if operator == "in" else None
    scalars = isinstance(choices, list) and all(
        each is None or isinstance(each, str | int | float) for each in choices
    )
    if not scalars:
        return schema
    possible = [each for each in choices or () if not mismatches(schema, each)]
    return {"enum": possible} if possible else None
