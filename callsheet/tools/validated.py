"""A tool's validators run after its rules, and must not hand it what the rules never saw."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from callsheet.base import exact
from callsheet.base.values import Json, JsonObject, dumps, shorten
from callsheet.contracts.rules import paths
from callsheet.contracts.tools import ToolSpec
from callsheet.tools.base import BadArguments

# It says which thing is meant, and that thing's tidied name is still its name.
_IDENTITY = re.compile(r"\s*[\w.]+\s*==\s*[A-Za-z_][\w.]*\s*")


def judged_arguments(spec: ToolSpec) -> set[str]:
    rules = [each for each in spec.requires if not _IDENTITY.fullmatch(each)]
    rules += [*spec.let.values(), spec.approval_when or ""]
    rules += [spec.confirm] if isinstance(spec.confirm, str) else []
    return {p[1] for rule in rules for p in paths(rule) if p[0] == "args" and p[1:]}


def refuse_if_tidied(
    names: set[str], args: JsonObject, bound: JsonObject, bind: Callable[[JsonObject], JsonObject]
) -> None:
    """Raises BadArguments where " rub" would become "RUB", so that the model sends that instead.

    A validator that would change its own result again, as from dollars to cents, is no tidying.
    """
    for name in sorted(names & args.keys()):
        if (tidy := _as_bound(args[name], bound[name])) == args[name]:
            continue
        try:
            again = _as_bound(tidy, bind(args | {name: tidy})[name])
        except Exception:  # A validator of the user's own can raise anything.
            continue
        if (tidy := _settled(args[name], tidy, again)) != args[name]:
            raise BadArguments(f"{name} would be read as {shorten(dumps(tidy))}. Give it that way")


def _settled(given: Json, once: Json, twice: Json) -> Json:
    """`given` with those changes that a second validation leaves as they are."""
    if isinstance(given, dict):
        return {key: _settled(item, once[key], twice[key]) for key, item in given.items()}
    if isinstance(given, list):
        return list(map(_settled, given, once, twice))
    return once if once == twice else given


def _as_bound(given: Json, bound: Any) -> Json:
    """`given` with each text and number that the tool would get in its place."""
    if isinstance(bound, BaseModel):
        bound = {f.alias or k: getattr(bound, k) for k, f in type(bound).model_fields.items()}
    if isinstance(given, dict) and isinstance(bound, dict):
        return {key: _as_bound(item, bound.get(key, item)) for key, item in given.items()}
    if isinstance(given, list) and isinstance(bound, list | tuple) and len(given) == len(bound):
        return list(map(_as_bound, given, bound))
    plain = type(bound) in (str, int, float, Decimal) and not isinstance(given, dict | list)
    changed = plain and not exact.equal(given, bound)
    return exact.as_json(bound) if changed else given
