"""JSON values: their limits, and when two of them are the same."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_VALUE_BYTES = 1_000_000
MAX_DEPTH = 32
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def rebuilt(self, **changes: object) -> Self:
        """A copy with changes, unchecked. Unlike `model_copy`, it keeps no cached property."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_construct(None, **fields | changes)


def dumps(value: Json) -> str:
    return to_json(value).decode()


def loads(text: str | bytes) -> Json:
    """Parse JSON from outside. Raises ValueError unless the journal could hold it."""
    return storable(from_json(text, allow_inf_nan=False))


def storable(value: Json) -> Json:
    """Return `value`, or raise ValueError with the reason why no journal may hold it."""
    _check_shape(value, 0)
    if len(to_json(value)) > MAX_VALUE_BYTES:
        raise ValueError(f"it is larger than {MAX_VALUE_BYTES:,} bytes")
    return value


def _check_shape(value: Json, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_shape(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")


def canonical(value: Json) -> str:
    """One spelling for equal values: 80 is 80.0, key order is nothing, and true is not 1."""
    return _sorted_json(_whole(value))


def _whole(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def same(left: Json, right: Json) -> bool:
    return canonical(left) == canonical(right)


def digest(*values: Json) -> str:
    return hashlib.sha256(canonical(values).encode()).hexdigest()[:32]


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def follow(value: Json, path: list[str]) -> Json:
    """The value at a path of keys and list positions. Raises LookupError if there is none."""
    for step in path:
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value[step]
        else:
            raise KeyError(step)
    return value


def texts_in(value: Json) -> Iterator[str]:
    """Every value at any depth that is not a list or an object, as text."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    else:
        yield as_text(value)


def keys_in(value: Json) -> Iterator[str]:
    """The keys of every object at any depth."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from keys_in(item)


def map_leaves(value: Json, change: Callable[[Json], Json]) -> Json:
    """`change` is given the keys too."""
    if isinstance(value, dict):
        return {change(key): map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, change) for item in value]
    return change(value)
