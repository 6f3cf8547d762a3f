"""A `once_per` key and its other spellings. Stored keys outlive releases: never drop a spelling."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from callsheet.base.schemas import with_defaults
from callsheet.base.values import Json, JsonObject, digest, map_leaves
from callsheet.contracts.events import Spellings
from callsheet.contracts.renames import Naming
from callsheet.contracts.subjects import folded, number_in, spelled
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.writes.similarity import may_be_one
from callsheet.engine.state import State

_LATEST_CALLS = 50


def values_of(spec: ToolSpec, names: list[str], args: JsonObject) -> JsonObject:
    """With one spelling for spaces, UUIDs and numbers. "007" is a text, and 7 is "7"."""

    def plain(name: str, value: Json) -> Json:
        number = number_in(value) if spec.profile.is_numeric(name) else None
        if number is not None:
            return f"{number.normalize():f}" if len(number.as_tuple().digits) < 28 else str(number)
        whole = isinstance(value, float) and value.is_integer()
        if whole or type(value) is int:
            return str(int(value))
        return spelled(value) if isinstance(value, str) else value

    return {name: _each(v, partial(plain, name)) for name, v in _given(spec, names, args).items()}


def _each(value: Json, change: Callable[[Json], Json]) -> Json:
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    return map_leaves(value, change)


def _cased(values: JsonObject, change: Callable[[str], str]) -> JsonObject:
    return {
        n: _each(v, lambda x: change(x) if isinstance(x, str) else x) for n, v in values.items()
    }


def _numbers(values: JsonObject) -> JsonObject:
    def number(value: Json) -> Json:
        found = number_in(value)
        if found is None or (isinstance(value, str) and value != f"{found:f}"):
            return value
        return int(found) if found == found.to_integral_value() else float(found)

    return {name: _each(value, number) for name, value in values.items()}


def key_of(tenant: str, spec: ToolSpec, args: JsonObject) -> str | None:
    return (
        digest(tenant, spec.name, values_of(spec, spec.once_per, args)) if spec.once_per else None
    )


def lock_of(
    tenant: str, spec: ToolSpec, args: JsonObject, names: dict[str, str] | None = None
) -> str | None:
    """`names` are what another version called its arguments."""
    if not spec.lock_on:
        return None
    values = _cased(_given(spec, spec.lock_on, args), spelled)
    return digest(tenant, {(names or {}).get(k, k): v for k, v in values.items()})


def _given(spec: ToolSpec, names: list[str], args: JsonObject) -> JsonObject:
    filled = with_defaults(spec.parameters, args)
    return {name: filled.get(name) for name in names}


def same_key(spec: ToolSpec, args: JsonObject, other: JsonObject) -> bool:
    return bool(spec.once_per) and key_of("", spec, args) == key_of("", spec, other)


def as_looked_up(state: State, spec: ToolSpec, args: JsonObject) -> JsonObject:
    """With the ids of its key as the system spells them, if a lookup of 42 has returned PX-42."""
    for name in (each for each in spec.once_per if isinstance(args.get(each), str)):
        own = folded(args[name])
        for call in islice(reversed(state.calls.closed), _LATEST_CALLS):
            if isinstance(call.result, dict) and args[name] in call.args.values():
                found = call.result.get(name, call.result.get("id"))
                theirs = folded(found) if isinstance(found, str) else own
                if theirs != own and may_be_one(own, theirs):
                    args = args | {name: found}
                    break
    return args


def spellings(tenant: str, spec: ToolSpec, args: JsonObject) -> Spellings | None:
    """Format 1 stored values as they were given, and a renamed tool has keys under each name."""
    if not spec.once_per:
        return None
    renamings = [{}, *({new: old} for old, new in spec.aliases.items() if new in spec.once_per)]
    if len(renamings) > 2:  # Several arguments may have been renamed at once.
        renamings.append({new: old for old, new in spec.aliases.items()})
    names = [spec.name, *(spec.renamed_from or ())]
    return named(tenant, spec, args, [Naming(x, old) for x in names for old in renamings])[1]


def named(
    tenant: str, spec: ToolSpec, args: JsonObject, namings: list[Naming]
) -> tuple[str, Spellings]:
    """The key under the first of `namings`, and all the others."""
    plain = values_of(spec, spec.once_per, args)
    uuids = {name: value for name, value in plain.items() if _is_uuid(value)}
    same = [plain, _numbers(plain), _given(spec, spec.once_per, args)]
    for change in (str.upper, _bare, lambda text: _bare(text).upper()) if uuids else ():
        same.append(plain | _cased(uuids, change))
    lower, upper = _cased(plain, str.casefold), _cased(plain, str.upper)

    def keys(spelt: list[JsonObject], *mark: str) -> list[str]:
        distinct = [each for at, each in enumerate(spelt) if each not in spelt[:at]]
        return [
            digest(tenant, name, {old.get(k, k): v for k, v in values.items()}, *mark)
            for name, old in namings
            for values in distinct
        ]

    equal = keys(same)
    any_case = keys([lower], "any case") if lower != upper and len(uuids) < len(plain) else []
    cased = [each for each in keys([lower, upper]) if each not in equal] if any_case else []
    first = next(iter(any_case), None)
    return equal[0], Spellings(same=equal[1:], folded=first, alike=any_case[1:] + cased)


def _is_uuid(value: Json) -> bool:
    return isinstance(value, str) and len(value) == 36 and spelled(_bare(value).upper()) == value


def _bare(text: str) -> str:
    return text.replace("-", "")
