"""Exact values: the number or instant that a JSON value stands for, and how two of them compare.

JSON has no decimals and no times, so both arrive as text. A float stands for the decimal that it
prints as. Whatever has no answer raises ValueError.
"""

import decimal
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from callsheet.base.values import Json, dumps, shorten

Number: TypeAlias = int | Decimal | Fraction
"""A fraction is a quotient that no decimal holds, so that `100 / 3 * 3` is 100."""

MAX_DIGITS = 400
_TOO_LARGE = 10**MAX_DIGITS
_NUMBERS = (int, float, Decimal, Fraction)
_EXACT = decimal.Context(
    prec=MAX_DIGITS,
    Emin=-MAX_DIGITS,
    Emax=MAX_DIGITS,
    traps=[decimal.Inexact, decimal.InvalidOperation],
)
_OPERATIONS: dict[str, tuple[Callable[[Json, Json], Number], Callable[[Json, Json], Number]]] = {
    "+": (_EXACT.add, operator.add),
    "-": (_EXACT.subtract, operator.sub),
    "*": (_EXACT.multiply, operator.mul),
    "/": (_EXACT.divide, operator.truediv),
    "%": (_EXACT.remainder, lambda left, right: left - right * int(left / right)),
}
# As `str(Decimal)` spells it. "007" and "12e4" are ids.
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:E[+-][0-9]+)?").fullmatch
_PADDED = re.compile(r"0\d").match
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I).fullmatch
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[Tt ]\d.*)?)?").fullmatch
_LOCAL_DATE = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b").match
_DIGIT = re.compile(r"\d")
_DURATION = TypeAdapter(timedelta)


class Text(str):
    """Declared to be text, so "1.10" is not equal to "1.1"."""


def number(value: Json) -> Number | None:
    """Text is read as a `Decimal` argument would read it. True is no number, and nor is NaN."""
    kind = type(value)
    if kind is int or kind is Decimal or kind is Fraction:
        return value  # type: ignore[no-any-return]
    if kind is float:
        value = repr(value)
    elif not isinstance(value, str) or len(value) > MAX_DIGITS:
        return None
    try:
        read = Decimal(value)
    except decimal.InvalidOperation:
        return None
    return read if read.is_finite() and abs(read.adjusted()) < MAX_DIGITS else None


def instant(value: Json) -> datetime | None:
    """A time with no zone is in UTC, and a date or a month is its first moment."""
    if isinstance(value, datetime):
        return value
    if not isinstance(value, str) or not _DATE(value):
        return None
    try:
        read = datetime.fromisoformat(f"{value}-01" if len(value) == 7 else value.upper())
        return read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def duration(value: Json) -> timedelta | None:
    """Text in ISO 8601, as a tool's `timedelta` arrives."""
    if isinstance(value, str) and value.startswith(("P", "-P")):
        try:
            return _DURATION.validate_python(value)
        except ValueError:
            return None
    return value if isinstance(value, timedelta) else None


def equal(left: Json, right: Json) -> bool:
    """42.5 is "42.50", and an instant is itself in any zone. "007" is neither "7" nor 7."""
    if isinstance(left, str):
        if isinstance(right, str):
            return left == right or _spell_the_same(left, right)
        left, right = right, left
    if type(left) in _NUMBERS:
        if type(left) is type(right):
            return bool(left == right)
        if isinstance(right, str) and _PADDED(right):
            return False
        return (read := number(right)) is not None and read == number(left)
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict):
        alike = isinstance(right, dict) and left.keys() == right.keys()
        return alike and all(equal(item, right[key]) for key, item in left.items())
    for kind, reader in ((datetime, instant), (timedelta, duration)):
        if isinstance(left, kind):
            return bool(left == reader(right))
    return type(left) is type(right) and bool(left == right)


def _spell_the_same(left: str, right: str) -> bool:
    if _DECIMAL(left):
        if isinstance(left, Text) or isinstance(right, Text) or not _DECIMAL(right):
            return False
        return (read := number(left)) is not None and read == number(right)
    if len(left) == 36 and _UUID(left):
        return left.lower() == right.lower()
    whole = len(left) >= 10 and len(right) >= 10  # A month is not its first day.
    return whole and (time := instant(left)) is not None and time == instant(right)


def comparable(left: Json, right: Json) -> tuple[Json, Json]:
    """The two in a form that Python's `<` orders rightly."""
    kind = type(left)
    if kind is type(right) and kind in (int, float, bool, bytes):
        return left, right
    for reader in (number, instant, duration):
        first, second = reader(left), reader(right)
        if first is not None and second is not None:
            return first, second
        if first is not None or second is not None:
            break
    else:
        if isinstance(left, str) and isinstance(right, str) and _letters_tell(left, right):
            return left, right
    raise ValueError(f"{shown(left)} and {shown(right)} cannot be put in order")


def _letters_tell(left: str, right: str) -> bool:
    """They do for "09:30" and "17:00". They would put "$1,000" before "$42.50"."""
    if not (_DIGIT.search(left) and _DIGIT.search(right)):
        return True
    return _DIGIT.sub("0", left) == _DIGIT.sub("0", right) and not _LOCAL_DATE(left)


def calculate(sign: str, left: Number, right: Number) -> Number:
    """`sign` is one of `+ - * / %`. Nothing is ever rounded."""
    on_decimals, on_fractions = _OPERATIONS[sign]
    if sign in "/%" and not right:
        raise ValueError("division by zero")
    if type(left) is int and type(right) is int and sign in "+-*":
        result = on_fractions(left, right)
    else:
        try:
            return on_decimals(left, right)
        except (decimal.DecimalException, TypeError):
            result = on_fractions(Fraction(left), Fraction(right))
    top, bottom = result.as_integer_ratio()
    if abs(top) >= _TOO_LARGE or bottom >= _TOO_LARGE:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits")
    return result


def as_decimal(value: Number) -> Decimal:
    """A fraction that has no end is cut to 34 digits."""
    if not isinstance(value, Fraction):
        return Decimal(value)
    try:
        return _EXACT.divide(value.numerator, value.denominator)
    except decimal.Inexact:
        return decimal.Context(prec=34).divide(value.numerator, value.denominator)


def as_json(value: Json) -> Json:
    """A number is text only where a float would lose digits that it really has."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, Decimal | Fraction):
        if value == int(value):
            return int(value)
        digits = as_decimal(value)
        return float(value) if digits != value or number(float(value)) == value else f"{digits:f}"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_jsonable_python(value, fallback=str)


def shown(value: Json) -> str:
    """For a message. It costs the same however large `value` is."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    value = value[:80] if isinstance(value, str) else value
    return shorten(dumps(as_json(value)), 80)
