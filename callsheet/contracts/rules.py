"""Rules: CEL expressions over JSON values. A rule that cannot be evaluated does not hold."""

import contextlib
import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cache, lru_cache

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic_core import to_jsonable_python

from callsheet.contracts.values import Json, dumps, follow, shorten, storable

_LITERAL = re.compile(
    r"""//[^\n]* | (?<!\w)[rR](?:"[^"]*"|'[^']*')"""
    r"""| "{3}.*?"{3} | '{3}.*?'{3} | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'""",
    re.VERBOSE | re.DOTALL,
)
_MATCHES = re.compile(r"\s*([\w.]+)\s+matches\s+(.*\S)\s*", re.DOTALL)
_PATH = re.compile(r"(?<![\w.])([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)(\s*\()?")
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
    "_%_": operator.mod,
}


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


def _libraries() -> list[cel.CelExtensionBase]:
    total = cel.Overload("sum", cel.Type.DOUBLE, [cel.Type.LIST], is_member=True, impl=_sum)
    return [
        *(ext_strings.ExtStrings(), ext_math.ExtMath(), ext_lists.ExtLists()),
        ext_bindings.ExtBindings(),
        cel.CelExtension("sums", [cel.FunctionDecl("sum", [total])]),
    ]


def _sum(numbers: list[float]) -> float:
    """As decimals, so that amounts of 0.1 and 0.2 come to 0.3."""
    if not all(type(each) in (int, float) for each in numbers):
        raise TypeError("sum() needs a list of numbers")
    return float(sum(Decimal(repr(each)) for each in numbers))


@cache
def _environment() -> cel.Env:
    """JSON has one kind of number and CEL has two, so arithmetic is taught to mix them."""
    whole, real = cel.Type.INT, cel.Type.DOUBLE
    functions = []
    for name, function in _ARITHMETIC.items():
        pairs = [[whole, real], [real, whole], *([[real, real]] if name == "_%_" else [])]
        overloads = [
            cel.Overload(f"{name}{index}", real, pair, impl=function)
            for index, pair in enumerate(pairs)
        ]
        functions.append(cel.FunctionDecl(name, overloads))
    return cel.NewEnv(extensions=[cel.CelExtension("numbers", functions), *_libraries()])


@lru_cache(maxsize=4096)
def _compiled(rule: str) -> cel.Expression:
    source = as_cel(rule)
    # `70 / 100` is 0 in CEL. `70 * 1.0 / 100` binds the same way and is 0.7.
    marks = zip(source, without_literals(source), strict=True)
    source = "".join("* 1.0 /" if mark == "/" else char for char, mark in marks)
    return _environment().compile(source, disable_check=True)


def _for_cel(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _for_cel(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_cel(item) for item in value]
    # One integer past 64 bits would make CEL refuse the whole value around it. As text it
    # equals no number and is not ordered with any.
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


def evaluate(expression: str, scope: Mapping[str, Json]) -> Json:
    names = {path[0] for path in paths(expression)}
    data = {name: _for_cel(scope[name]) for name in names if name in scope}
    if "now" in data:
        data["now"] = Timestamp(seconds=int(scope["now"]), nanos=int(scope["now"] % 1 * 1e9))
    try:
        value = _compiled(expression).eval(data=data)
    except RuntimeError as error:
        raise RuleError(_plain(str(error))) from None
    if value.type() == cel.Type.ERROR:  # CEL returns its errors, and they are truthy.
        raise RuleError(_plain(value.value()))
    return value.plain_value()


def json_value(expression: str, scope: Mapping[str, Json]) -> Json:
    try:
        return storable(to_jsonable_python(evaluate(expression, scope)))
    except ValueError as error:
        raise RuleError(str(error)) from None


def with_names(named: Mapping[str, str], scope: Mapping[str, Json]) -> dict[str, Json]:
    """Each can use those before it. One that has no value is left out, so its rules fail."""
    scope = dict(scope)
    for name, expression in named.items():
        with contextlib.suppress(RuleError):
            scope[name] = json_value(expression, scope)
    return scope


def breach(rule: str, scope: Mapping[str, Json]) -> str | None:
    """Why `rule` does not hold, or None if it does."""
    try:
        value = evaluate(rule, scope)
    except RuleError as error:
        needed = [p[1] for p in paths(rule) if p[0] == "results" and len(p) > 1]
        absent = [tool for tool in needed if tool not in scope["results"]]
        reason = f"{absent[0]} has no successful result yet" if absent else shorten(str(error))
        return f"`{rule}` cannot be evaluated: {reason}."
    if value is True:
        return None
    if value is not False:
        return f"`{rule}` is neither true nor false."
    return f"`{rule}` is false{_values_read(rule, scope)}."


def is_false(rule: str, scope: Mapping[str, Json]) -> bool:
    """For a rule whose safe side is true."""
    try:
        return evaluate(rule, scope) is False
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
            read[".".join(path)] = shorten(dumps(value), 80)
    return f" ({', '.join(f'{name} is {value}' for name, value in read.items())})" if read else ""


def flaws(rule: str, names: Iterable[str], truth: bool = True) -> tuple[list[str], str | None]:
    """Check a rule without running it: the names that it does not know, and any other flaw."""
    used = {path[0] for path in paths(rule)}
    checker = _checker(frozenset(used.intersection(names)))
    try:
        kind = checker.compile(as_cel(rule)).return_type()
    except RuntimeError as error:
        # The checker's complaints about mixed numbers do not apply: see `_environment`.
        unknown = re.findall(r"undeclared reference to '(\w+)", str(error))
        broken = not unknown and "no matching overload" not in str(error)
        return list(dict.fromkeys(unknown)), _plain(str(error)) if broken else None
    if truth and kind not in (cel.Type.BOOL, cel.Type.DYN):
        return [], "it is neither true nor false"
    for _, pattern in re.findall(r"""\.matches\(\s*(?=r?(['"]))(r?\1.*?\1)\s*\)""", as_cel(rule)):
        try:
            evaluate(f"''.matches({pattern})", {})
        except RuleError as error:
            if "regular expression" in str(error):
                return [], str(error)
    return [], None


@lru_cache(maxsize=256)
def _checker(names: frozenset[str]) -> cel.Env:
    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN), extensions=_libraries())


def _plain(message: str) -> str:
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:\d+:\d+: )?", "", message.splitlines()[0])
