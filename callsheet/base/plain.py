"""Whatever a Python function returns, as JSON. No library is imported to know its values."""

import base64
import contextlib
import dataclasses
import enum
import inspect
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from concurrent.futures import Future
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from callsheet.base.binary import Binary
from callsheet.base.values import MAX_DEPTH, MAX_VALUE_BYTES, Json, as_text

_SHORT_BYTES = 1000  # A digest or an id, rather than a file.
_EXPORTS = ("to_dicts", "to_pylist", "as_py", "tolist", "to_dict")


class NoResult(ValueError):
    """What was returned is a failure, or work that has not ended."""


@dataclasses.dataclass(frozen=True)
class Inexact:
    """A result that its function's annotation cannot describe, since JSON lacks a part of it."""

    result: Json


class Converter:
    """`exact` is false once a value had no JSON form, and `whole` once one was left out."""

    def __init__(self, files: bool = False) -> None:
        """With `files`, a file's bytes become a `Binary`, which is left in place."""
        self._files, self.has_files = files, False
        self.exact = self.whole = True
        self._room = MAX_VALUE_BYTES  # In values, each of which takes a byte at least.
        self._within: set[int] = set()

    def convert(self, value: Any, depth: int = 0) -> Json:
        kind = type(value)
        if value is None or kind is int or kind is bool:
            return value
        if kind is str:
            return value if value.isascii() else _paired(value)
        if kind is float:
            return value if math.isfinite(value) else self._not_finite(value)
        if kind is Binary and self._files:
            self.exact, self.has_files = False, True
            return value
        if id(value) in self._within or len(self._within) > 3 * MAX_DEPTH:
            return self._left_out()
        self._within.add(id(value))
        try:
            if kind is not dict and kind is not list:
                return self.convert(self._simpler(value), depth)
            if depth >= MAX_DEPTH or self._room < 0:
                return self._left_out()
            self._room -= len(value)
            if kind is list:
                return [self.convert(item, depth + 1) for item in value]
            return {self._key(k): self.convert(item, depth + 1) for k, item in value.items()}
        finally:
            self._within.discard(id(value))

    def _left_out(self) -> str:
        self.exact = self.whole = False
        return "…"

    def _not_finite(self, value: float) -> str | None:
        self.exact = False
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"

    def _key(self, key: Any) -> str:
        if isinstance(key, tuple):
            return ",".join(map(self._key, key))
        return "None" if key is None else as_text(self.convert(key))

    def _simpler(self, value: Any) -> Any:
        """One step nearer to JSON."""
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if isinstance(value, enum.Enum):
            return value.value
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return math.nan
        if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
            return self._of_pandas(value)
        if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
            return self._listed(value)
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            return self._of_numpy(value, numpy)
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return _of_bytes(bytes(value), self._files)
        if isinstance(value, Decimal) and not value.is_finite():
            return math.nan if value.is_nan() else float(value)
        if isinstance(value, BaseModel) or hasattr(type(value), "__pydantic_serializer__"):
            return self._of_model(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        if (row := _row(value)) is not None:
            return row
        if isinstance(value, list | tuple | deque | Set | MappingView | Iterator):
            return self._listed(value)
        try:
            return to_jsonable_python(value)
        except ValueError:
            return self._of_object(value)

    def _listed(self, items: Any) -> list[Any]:
        found: list[Any] = []
        for item in items:
            if len(found) > self._room:
                if isinstance(items, Iterator):  # Its work may be what the tool was called for.
                    raise NoResult(f"it yields more than {MAX_VALUE_BYTES:,} values")
                return [*found, self._left_out()]
            found.append(item)
        return found

    def _of_model(self, model: Any) -> Any:
        serializer = model.__pydantic_serializer__
        try:
            return serializer.to_python(model, mode="json", by_alias=True, warnings=False)
        except ValueError:
            return serializer.to_python(model, by_alias=True, warnings=False)

    def _of_numpy(self, value: Any, numpy: Any) -> Any:
        if value is numpy.ma.masked:
            return math.nan
        if isinstance(value, numpy.ndarray):
            array = value if isinstance(value, numpy.ma.MaskedArray) else numpy.asarray(value)
            return self._listed(array) if array.ndim else array[()]
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names}
        if value.dtype.kind in "mM":
            if numpy.isnat(value):
                return math.nan
            finer = numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as")
            return (value.astype(f"{value.dtype.kind}8[us]") if finer else value).item()
        # By its digits, since a float32's 0.1 is 0.10000000149 as a float.
        read = {"f": float, "c": complex}.get(value.dtype.kind)
        return read(str(value)) if read else value.item()

    def _of_pandas(self, value: Any) -> Any:
        """A series is an object, and a frame its rows. Labels other than 0, 1, 2… are columns."""
        index = value.index
        if value.ndim == 1 and index.is_unique:
            return dict(zip(self._listed(index), self._listed(value.array), strict=False))
        frame = value.to_frame() if value.ndim == 1 else value
        if any(index.names) or not index.equals(sys.modules["pandas"].RangeIndex(len(index))):
            frame = frame.reset_index(allow_duplicates=True)
        columns = [frame.iloc[:, at].array for at in range(frame.shape[1])]
        names = _distinct([self._key(name).rstrip(",") for name in frame.columns])
        if len(frame) * len(names) > self._room:
            columns = [each[: max(0, self._room) // len(names)] for each in columns]
            self._left_out()
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _of_object(self, value: Any) -> Any:
        status, code = getattr(value, "status_code", 0), getattr(value, "returncode", 0)
        failed = (type(status) is int and status >= 300) or (
            isinstance(code, int | None) and code != 0
        )
        if failed or isinstance(value, BaseException | Future) or inspect.isawaitable(value):
            raise NoResult(f"it is a {type(value).__name__} that has failed or not ended")
        self.exact = False
        if status and isinstance(text := getattr(value, "text", None), str):
            return {"status": status, "body": text}
        for name in _EXPORTS:
            if callable(export := getattr(type(value), name, None)):
                return export(value)
        if isinstance(value, Sequence):
            return self._listed(value)
        # Not its attributes, among which a client's would be its keys.
        told = any("__str__" in vars(each) for each in type(value).__mro__[:-1])
        return str(value) if told else f"<{type(value).__name__}>"


def _paired(text: str) -> str:
    """Half of a surrogate pair becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _of_bytes(data: bytes, files: bool) -> str | Binary:
    if files and Binary(data).real_type:
        return Binary(data)
    try:
        return data.decode()
    except UnicodeDecodeError:
        if files and len(data) > _SHORT_BYTES:
            return Binary(data)
        return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"


def _row(value: Any) -> dict[Any, Any] | None:
    """A mapping, a database's row or an ORM's record, by its fields."""
    kind = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(kind, "rowcount") and not getattr(
        value, "returns_rows", getattr(value, "description", None)
    ):
        return {"rowcount": value.rowcount}  # The cursor of a statement that gives no rows.
    if hasattr(kind, "__mapper__"):
        return _columns(value)
    if hasattr(kind, "_mapping"):  # SQLAlchemy
        return dict(zip(_distinct(list(value._fields)), value, strict=True))
    if hasattr(kind, "cursor_description"):  # pyodbc
        return dict(zip(_distinct([c[0] for c in value.cursor_description]), value, strict=True))
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # sqlite3, asyncpg
        names = list(value.keys())
        cells = value.values() if hasattr(kind, "values") else value
        return dict(zip(_distinct(names), cells, strict=True))
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return {each.name: getattr(value, each.name) for each in attributes}
    if kind is SimpleNamespace or hasattr(kind, "DoesNotExist"):
        fields = getattr(value, "__data__", None) or vars(value)  # peewee, Django
        return {name: item for name, item in fields.items() if not name.startswith("_")}
    return None


def _columns(record: Any) -> dict[str, Any]:
    """A commit expires a SQLAlchemy record. Once its session has closed, only its key is left."""
    state = sys.modules["sqlalchemy"].inspect(record)
    keys = (state.mapper.get_property_by_column(each).key for each in state.mapper.primary_key)
    found = dict(zip(keys, state.identity or (), strict=False))
    for each in state.mapper.column_attrs:
        with contextlib.suppress(sys.modules["sqlalchemy"].exc.SQLAlchemyError):
            found[each.key] = getattr(record, each.key)
    return found


def _distinct(names: list[Any]) -> list[Any]:
    """A join has two columns named `id`."""
    found: dict[Any, None] = {}
    for at, name in enumerate(names, start=1):
        found[f"{name}_{at}" if name in found else name] = None
    return list(found)
