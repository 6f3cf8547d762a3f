"""Rules: CEL expressions over exact values. A rule that cannot be evaluated does not hold."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache

from callsheet.base import exact
from callsheet.base.values import Json, follow, shorten, storable
from callsheet.contracts.cel import constants, library
from callsheet.contracts.cel.program import NO_VALUE, Program, TooManyIterations

_LITERAL = re.compile(
    r"""//[^\n]* | (?<!\w)[rR](?:"[^"]*"|'[^']*')"""
    r"""| "{3}.*?"{3} | '{3}.*?'{3} | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'""",
    re.VERBOSE | re.DOTALL,
)
_MATCHES = re.compile(r"\s*([\w.]+)\s+matches\s+(.*\S)\s*", re.DOTALL)
_PATH = re.compile(r"(?<![\w.])([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)(\s*\()?")
_LONG_NUMBER = re.compile(r"(?<![\w.])(?=[\d.]{16})\d+(?:\.\d+)?(?![\w.])")
_YEAR, _DAY = r"(?:19|20|21)\d\d", r"[0-3]?\d"
_DATE = re.compile(
    rf"(?<![\w.])(?:{_YEAR}(?:-\d\d?-\d\d?|/{_DAY}/{_DAY}|-[01]\d)|{_DAY}([-/]){_DAY}\1{_YEAR})"
    r"(?![\d.])"
)


class RuleError(Exception):
    """An expression has no value."""


def without_literals(expression: str) -> str:
    """`expression` with its strings and comments blanked, so that positions stay the same."""
    return _LITERAL.sub(lambda m: (" " if m[0][0] == "/" else "#") * len(m[0]), expression)


def as_cel(rule: str) -> str:
    """Rewrite `x matches REGEX`, which is not CEL, as a call."""
    if not (match := _MATCHES.fullmatch(rule)):
        return rule
    subject, pattern = match.groups()
    if pattern[0] in "'\"":
        if pattern[0] in pattern[1:-1] or pattern[-1] != pattern[0]:
            return rule  # More follows the pattern, which CEL will report as a syntax error.
        pattern = pattern[1:-1]
    return f"{subject}.matches({json.dumps(pattern, ensure_ascii=False)})"


@lru_cache(maxsize=4096)
def paths(rule: str) -> list[list[str]]:
    """The dotted names that a rule reads, such as `["results", "get_order", "total"]`."""
    found = (
        name.split(".")[: -1 if called else None]
        for name, called in _PATH.findall(without_literals(as_cel(rule)))
    )
    return [path for path in found if path]


def _source(rule: str) -> str:
    """A number that the parser would round, or refuse, is read from text."""
    source = as_cel(rule)
    for found in reversed(list(_LONG_NUMBER.finditer(without_literals(source)))):
        reader = "double" if "." in found[0] else "int"
        source = f"{source[: found.start()]}{reader}('{found[0]}'){source[found.end() :]}"
    return source


@lru_cache(maxsize=4096)
def _program(rule: str) -> tuple[Program, bool]:
    return Program(_source(rule)), any(path[0] == "now" for path in paths(rule))


def exact_value(expression: str, scope: Mapping[str, Json]) -> Json:
    """It may hold decimals, fractions and times, which `exact` can compare and turn into JSON."""
    try:
        program, reads_now = _program(expression)
        if reads_now and "now" in scope:
            scope = {**scope, "now": datetime.fromtimestamp(scope["now"], UTC)}
        return program(scope)
    except (*NO_VALUE, TooManyIterations) as error:
        raise RuleError(str(error)) from None


def evaluate(expression: str, scope: Mapping[str, Json]) -> Json:
    try:
        return exact.as_json(exact_value(expression, scope))
    except NO_VALUE as error:
        raise RuleError(str(error)) from None


def json_value(expression: str, scope: Mapping[str, Json]) -> Json:
    try:
        return storable(evaluate(expression, scope))
    except ValueError as error:
        raise RuleError(str(error)) from None


def with_names(named: Mapping[str, str], scope: Mapping[str, Json]) -> dict[str, Json]:
    """Each can use those before it. One that has no value is left out, so its rules fail.

    Their values stay exact, so the result is a scope for rules, and is not JSON.
    """
    scope = dict(scope)
    for name, expression in named.items():
        with contextlib.suppress(RuleError):
            scope[name] = exact_value(expression, scope)
    return scope


def breach(
    rule: str,
    scope: Mapping[str, Json],
    named: Mapping[str, str] = {},
    missing: Callable[[str], str | None] = lambda tool: None,
) -> str | None:
    """Why `rule` does not hold, or None if it does. `missing` may say why a tool has no result."""
    try:
        value = exact_value(rule, scope)
    except RuleError as error:
        return f"`{rule}` cannot be evaluated: {_no_value(rule, scope, named, missing, error)}."
    if value is True:
        return None
    if value is not False:
        return f"`{rule}` is neither true nor false."
    return f"`{rule}` is false{_values_read(rule, scope)}."


def _no_value(
    rule: str,
    scope: Mapping[str, Json],
    named: Mapping[str, str],
    missing: Callable[[str], str | None],
    error: RuleError,
) -> str:
    """The cause can lie behind one of the `named` expressions, which the model has never seen."""
    for name, *rest in paths(rule):
        if name == "results" and rest and rest[0] not in scope["results"]:
            return missing(rest[0]) or f"{rest[0]} has no successful result yet"
        if name in named and name not in scope:
            try:
                exact_value(named[name], scope)
            except RuleError as inner:
                others = {key: value for key, value in named.items() if key != name}
                return _no_value(named[name], scope, others, missing, inner)
    return shorten(str(error))


def is_false(rule: str, scope: Mapping[str, Json]) -> bool:
    """For a rule whose safe side is true."""
    try:
        return exact_value(rule, scope) is False
    except RuleError:
        return False


def _values_read(rule: str, scope: Mapping[str, Json]) -> str:
    read = {}
    for path in paths(rule):
        try:
            value = follow(scope, path)
        except LookupError:
            continue
        if not isinstance(value, dict | list) and path[0] not in ("now", "user"):
            read[".".join(path)] = exact.shown(value)
    return f" ({', '.join(f'{name} is {value}' for name, value in read.items())})" if read else ""


def flaws(rule: str, names: Iterable[str], truth: bool = True) -> tuple[list[str], str | None]:
    """Check a rule without running it: the names that it does not know, and any other flaw."""
    if date := _DATE.search(without_literals(as_cel(rule))):
        return [], f"{date[0]} is arithmetic. Write a date in quotes, as '2027-06-01'"
    used = {path[0] for path in paths(rule)}
    try:
        may_be_true = library.may_be_true(_source(rule), used.intersection(names))
    except RuntimeError as error:
        # The checker's complaints about mixed types do not apply to exact values.
        unknown = re.findall(r"undeclared reference to '(\w+)", str(error))
        broken = not unknown and "no matching overload" not in str(error)
        if unknown or broken:
            return list(dict.fromkeys(unknown)), library.plain(str(error)) if broken else None
        return [], constants.flaw(_source(rule))
    if truth and not may_be_true:
        return [], "it is neither true nor false"
    for _, pattern in re.findall(r"""\.matches\(\s*(?=r?(['"]))(r?\1.*?\1)\s*\)""", as_cel(rule)):
        try:
            evaluate(f"''.matches({pattern})", {})
        except RuleError as error:
            if "regular expression" in str(error):
                return [], str(error)
    return [], constants.flaw(_source(rule))
