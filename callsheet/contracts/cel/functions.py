"""CEL's operators, and those of its functions that compare or calculate, on exact values."""

import decimal
import math
import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cmp_to_key, partial

from callsheet.base import exact
from callsheet.base.exact import Number, shown
from callsheet.base.values import Json
from callsheet.contracts.cel import library

Function = Callable[..., Json]
_OF_A_TIME = ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear")
_OF_A_TIME_OR_DURATION = ("Hours", "Minutes", "Seconds", "Milliseconds")


def _number(value: Json) -> Number:
    if (read := exact.number(value)) is None:
        raise ValueError(f"{shown(value)} is not a number")
    return read


def _list(value: Json) -> list[Json]:
    if not isinstance(value, list):
        raise ValueError(f"{shown(value)} is not a list")
    return value


def _whole(value: Json) -> int:
    if (read := _number(value)) != int(read):
        raise ValueError(f"{shown(value)} is not a whole number")
    return int(read)


def _time(value: Json) -> datetime | timedelta | None:
    return exact.instant(value) or exact.duration(value)


def _arithmetic(sign: str, left: Json, right: Json) -> Json:
    first, second = exact.number(left), exact.number(right)
    if first is not None and second is not None:
        return exact.calculate(sign, first, second)
    times: tuple[Json, Json] = _time(left), _time(right)
    if sign == "-" and None not in times:
        return times[0] - times[1]
    if sign == "+" and None not in times and timedelta in map(type, times):
        return times[0] + times[1]
    if sign == "+" and any(
        isinstance(left, kind) and isinstance(right, kind) for kind in (str, list, bytes)
    ):
        return left + right
    raise ValueError(f"{shown(left)} {sign} {shown(right)} has no value")


def joined(left: Json, right: Json) -> Json:
    """`+` beside `string()`, which joins even texts that read as numbers."""
    if not (isinstance(left, str) and isinstance(right, str)):
        raise ValueError(f"{shown(left)} and {shown(right)} are not both text")
    return exact.Text(left + right)


def _ordered(holds: Callable[[Json, Json], bool], left: Json, right: Json) -> bool:
    return holds(*exact.comparable(left, right))


def _within(item: Json, whole: Json) -> bool:
    if isinstance(whole, dict):
        return _key(item) in whole
    return any(exact.equal(item, each) for each in _list(whole))


def _key(value: Json) -> Json:
    return exact.number(value) if isinstance(value, float) else value


def _index(whole: Json, key: Json) -> Json:
    if isinstance(whole, dict):
        if _key(key) not in whole:
            raise ValueError(f"there is no key {shown(key)}")
        return whole[_key(key)]
    if not 0 <= (place := _whole(key)) < len(_list(whole)):
        raise ValueError(f"a list of {len(whole)} has no item {place}")
    return whole[place]


def truth(value: Json) -> bool:
    if value is True or value is False:
        return value
    raise ValueError(f"{shown(value)} is neither true nor false")


def _size(value: Json) -> int:
    if not isinstance(value, str | list | dict | bytes):
        raise ValueError(f"{shown(value)} has no size")
    return len(value)


def _string(value: Json) -> exact.Text:
    if isinstance(value, str):
        return exact.Text(value)
    if (read := exact.number(value)) is None:
        return exact.Text(library.call("string", False, value))
    text = f"{exact.as_decimal(read):f}"
    return exact.Text(text.rstrip("0").rstrip(".") if "." in text else text)


def _int(value: Json) -> Json:
    if isinstance(value, datetime):
        return math.floor(value.timestamp())
    return int(value if isinstance(value, bool) else _number(value))


def _double(value: Json) -> Number:
    return Decimal(read) if isinstance(read := _number(value), int) else read


def _type(value: Json) -> Json:
    if type(value) in (int, Decimal, Fraction):
        return library.named("int" if isinstance(value, int) else "double")
    return library.call("type", False, type(value)() if isinstance(value, list | dict) else value)


def _sum(items: Json) -> Number:
    total: Number = 0
    for item in _list(items):
        total = exact.calculate("+", total, _number(item))
    return total


def _extreme(pick: Function, *args: Json) -> Number:
    items = args[0] if len(args) == 1 and isinstance(args[0], list) else args
    if not items:
        raise ValueError("an empty list has no greatest or least item")
    return pick(map(_number, items))  # type: ignore[no-any-return]


def _round(value: Json) -> int:
    """Halves go away from zero, as in CEL."""
    read = Fraction(_number(value))
    return int(read + Fraction(-1 if read < 0 else 1, 2))


def _negated(value: Json) -> Json:
    return -value if isinstance(value, timedelta) else exact.calculate("-", 0, _number(value))


def _root(value: Json) -> Decimal:
    if (read := _number(value)) < 0:
        raise ValueError(f"{shown(value)} has no square root")
    return exact.as_decimal(read).sqrt(decimal.Context(prec=34))


def _sorted_by(items: Json, keys: Json) -> list[Json]:
    """Texts that are not all numbers, or all times, go by their letters."""

    def order(left: Json, right: Json) -> int:
        first, second = exact.comparable(left, right)
        return int(first > second) - int(first < second)

    for reader in (exact.number, exact.instant, exact.duration):
        if None not in (read := [reader(each) for each in _list(keys)]):
            keys = read
            break
    else:
        keys = keys if all(isinstance(k, str) for k in keys) else list(map(cmp_to_key(order), keys))
    return [items[place] for place in sorted(range(len(keys)), key=keys.__getitem__)]


def _likeness(value: Json) -> Json:
    """The same for any two values that are equal."""
    if isinstance(value, list):
        return tuple(map(_likeness, value))
    if isinstance(value, dict):
        return frozenset((key, _likeness(item)) for key, item in value.items())
    for reader in (exact.number, exact.instant, exact.duration):
        if (read := reader(value)) is not None:
            return read
    return value.lower() if isinstance(value, str) else value


def _distinct(items: Json) -> list[Json]:
    seen: dict[Json, list[Json]] = {}
    kept = []
    for item in _list(items):
        if not _within(item, alike := seen.setdefault(_likeness(item), [])):
            alike.append(item)
            kept.append(item)
    return kept


def _flattened(items: Json, depth: Json = 1) -> list[Json]:
    if _whole(depth) <= 0:
        return _list(items)
    nested = (
        _flattened(i, _whole(depth) - 1) if isinstance(i, list) else [i] for i in _list(items)
    )
    return [item for each in nested for item in each]


def _slice(whole: Json, start: Json, end: Json = None) -> Json:
    """Also for text, since the library's `substring` cannot end where the text does."""
    size = len(whole if isinstance(whole, str) else _list(whole))
    start, end = _whole(start), size if end is None else _whole(end)
    if not 0 <= start <= end <= size:
        raise ValueError(f"{shown(whole)} of size {size} has no part from {start} to {end}")
    return whole[start:end]


def _of_time(name: str, value: Json, *zone: Json) -> Json:
    return library.call(name, True, value if (read := _time(value)) is None else read, *zone)


def _converted(name: str, reader: Function, value: Json) -> Json:
    return library.call(name, False, value) if (read := reader(value)) is None else read


def _is_finite(value: Json) -> bool:
    return exact.number(value) is not None


_FUNCTIONS: dict[str, Function] = {
    **{f"_{sign}_": partial(_arithmetic, sign) for sign in "+-*/%"},
    "_<_": partial(_ordered, operator.lt),
    "_<=_": partial(_ordered, operator.le),
    "_>_": partial(_ordered, operator.gt),
    "_>=_": partial(_ordered, operator.ge),
    "_==_": exact.equal,
    "_!=_": lambda left, right: not exact.equal(left, right),
    "@in": _within,
    "_[_]": _index,
    "!_": lambda value: not truth(value),
    "-_": _negated,
    "size": _size,
    "dyn": lambda value: value,
    "type": _type,
    "string": _string,
    "int": _int,
    "uint": _int,
    "double": _double,
    "timestamp": partial(_converted, "timestamp", exact.instant),
    "duration": partial(_converted, "duration", exact.duration),
    "math.@max": partial(_extreme, max),
    "math.@min": partial(_extreme, min),
    "math.abs": lambda value: max(_number(value), _negated(value)),
    "math.sign": lambda value: (_number(value) > 0) - (_number(value) < 0),
    "math.ceil": lambda value: math.ceil(_number(value)),
    "math.floor": lambda value: math.floor(_number(value)),
    "math.trunc": lambda value: int(_number(value)),
    "math.round": _round,
    "math.sqrt": _root,
    "math.isFinite": _is_finite,
    "math.isNaN": lambda value: not _is_finite(value),
    "math.isInf": lambda value: math.isinf(float(value)),
}
_METHODS: dict[str, Function] = {
    "size": _size,
    "sum": _sum,
    "sort": lambda items: _sorted_by(items, items),
    "@sortByAssociatedKeys": _sorted_by,
    "distinct": _distinct,
    "flatten": _flattened,
    "slice": _slice,
    "substring": _slice,
    "reverse": lambda value: (value if isinstance(value, str) else _list(value))[::-1],
    **{f"get{n}": partial(_of_time, f"get{n}") for n in (*_OF_A_TIME, *_OF_A_TIME_OR_DURATION)},
}


def function(name: str, method: bool) -> Function:
    return (_METHODS if method else _FUNCTIONS).get(name) or partial(library.call, name, method)
