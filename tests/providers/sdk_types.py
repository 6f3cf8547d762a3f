"""Checks JSON against an SDK's TypedDicts. Unlike pydantic, it reads iterables at once."""

import collections.abc
import functools
import types
import typing
from typing import Required

from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict


@functools.cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, each in hints.items() if typing.get_origin(each) is Required}


def fault(value, kind, at="body"):
    """The first place where `value` is not of the type, or None."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    wrong = f"{at} is no {getattr(kind, '__name__', kind)}"
    if origin in (Required, typing.NotRequired, typing.Annotated):
        return fault(value, args[0], at)
    if origin in (typing.Union, types.UnionType):
        faults = [fault(value, each, at) for each in args]
        return max(faults, key=lambda text: text.index(" ")) if all(faults) else None
    if origin is typing.Literal:
        return None if value in args else wrong
    if is_typeddict(kind):
        hints, required = _fields(kind)
        if not isinstance(value, dict) or (odd := required - value.keys() | value.keys() - hints):
            return f"{wrong}: {odd}" if isinstance(value, dict) else wrong
        return next(filter(None, (fault(v, hints[k], f"{at}.{k}") for k, v in value.items())), None)
    if origin in (dict, collections.abc.Mapping):
        return None if isinstance(value, dict) else wrong
    if origin:
        if not isinstance(value, list):
            return wrong
        return next(
            filter(None, (fault(v, args[0], f"{at}.{n}") for n, v in enumerate(value))), None
        )
    if hasattr(kind, "__value__"):
        return fault(value, kind.__value__, at)
    if kind is typing.Any:
        return None
    if not isinstance(kind, type) or issubclass(kind, BaseModel):
        return wrong
    return None if isinstance(value, (int, float) if kind is float else kind) else wrong
