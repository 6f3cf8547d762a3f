"""What the CEL library does for us: parsing, checking, and its own functions.

It takes 17 MB with protobuf, so it is imported only once a project has a rule.
"""

import re
import struct
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from callsheet.base.values import Json

if TYPE_CHECKING:
    from cel_expr_python import cel

_NAMESPACES = ("math", "lists", "strings")


class Node(NamedTuple):
    """A piece of a rule. By `kind`, its `value` and its `parts` are:

    constant: the value. name: the name. field, has: the field, and what it is a field of.
    call, method: the function, and its arguments, a method's receiver first.
    list: the items. map: keys and values in turn.
    loop: the names of the item and the accumulator; range, start, condition, step and result.
    """

    kind: str
    value: Json = None
    parts: tuple["Node", ...] = ()


def _extensions() -> "list[cel.CelExtensionBase]":
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings

    return [
        *(ext_strings.ExtStrings(), ext_math.ExtMath(), ext_lists.ExtLists()),
        ext_bindings.ExtBindings(),
    ]


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel

    return cel.NewEnv(extensions=_extensions())


@lru_cache(maxsize=256)
def _checker(names: frozenset[str]) -> "cel.Env":
    from cel_expr_python import cel

    total = cel.Overload("sum", cel.Type.DYN, [cel.Type.LIST], is_member=True)
    return cel.NewEnv(
        variables=dict.fromkeys(names, cel.Type.DYN),
        extensions=_extensions(),
        functions=[cel.FunctionDecl("sum", [total])],
    )


def may_be_true(source: str, names: Iterable[str]) -> bool:
    """Raises RuntimeError with all that the type checker objects to."""
    from cel_expr_python import cel

    return _checker(frozenset(names)).compile(source).return_type() in (cel.Type.BOOL, cel.Type.DYN)


def plain(message: str) -> str:
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:\d+:\d+: )?", "", message.splitlines()[0])


def _compile(source: str) -> "cel.Expression":
    try:
        return _environment().compile(source, disable_check=True)
    except RuntimeError as error:
        raise ValueError(plain(str(error))) from None


def parse(source: str) -> Node:
    """The library gives its tree only as a serialized `cel.expr.ParsedExpr`, inside an `Any`."""
    return _node(_fields(_fields(_compile(source).serialize())[2][0])[2][0])


def _fields(message: bytes) -> dict[int, list[Json]]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields: dict[int, list[Json]] = {}
    unread: Json = UnknownFieldSet(Empty.FromString(message))
    for field in unread:
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _node(message: bytes) -> Node:
    """The numbers are those of the fields in CEL's `syntax.proto`."""
    kind, (body,) = max(_fields(message).items())
    fields = _fields(body)

    def nodes(*numbers: int) -> tuple[Node, ...]:
        return tuple(_node(each) for number in numbers for each in fields.get(number, ()))

    def text(number: int) -> str:
        return str(fields[number][0].decode())

    match kind:
        case 3:
            ((form, (data,)),) = fields.items()
            return Node("constant", _constant(form, data))
        case 4:
            return Node("name", text(1).removeprefix("."))
        case 5:
            return Node("has" if 3 in fields else "field", text(2), nodes(1))
        case 6:
            parts = nodes(1, 3)
            if 1 in fields and parts[0].kind == "name" and parts[0].value in _NAMESPACES:
                name = f"{parts[0].value}.{text(2)}"
                if parts[0].value == "math" or name in ("lists.range", "strings.quote"):
                    return Node("call", name, parts[1:])
            return Node("method" if 1 in fields else "call", text(2), parts)
        case 7:
            return Node("list", None, nodes(1))
        case 8 if 1 not in fields:
            entries = [_fields(each) for each in fields.get(2, ())]
            return Node("map", None, tuple(_node(each[n][0]) for each in entries for n in (3, 4)))
        case 9:
            return Node("loop", (text(1), text(3)), nodes(2, 4, 5, 6, 7))
    raise ValueError("a rule cannot make a protobuf message")


def _constant(form: int, data: Json) -> Json:
    match form:
        case 1:
            return None
        case 2:
            return bool(data)
        case 3:
            return struct.unpack("q", struct.pack("Q", data))[0]
        case 5:
            return struct.unpack("d", struct.pack("Q", data))[0]
        case 6:
            return data.decode()
    return data


@lru_cache(maxsize=256)
def _call(name: str, count: int, method: bool) -> "cel.Expression":
    names = [f"a{index}" for index in range(count)]
    return _compile(f"{names.pop(0) + '.' if method else ''}{name}({', '.join(names)})")


def call(name: str, method: bool, *args: Json) -> Json:
    data = {f"a{index}": _native(each) for index, each in enumerate(args)}
    return _value(_call(name, len(args), method), data)


@cache
def named(name: str) -> Json:
    """A type, such as `string`."""
    return _value(_compile(name), {})


def _value(expression: "cel.Expression", data: dict[str, Json]) -> Json:
    from cel_expr_python import cel

    try:
        value = expression.eval(data=data)
    except RuntimeError as error:
        raise ValueError(plain(str(error))) from None
    if value.type() == cel.Type.ERROR:  # CEL returns its errors, and they are truthy.
        raise ValueError(plain(value.value()))
    result = value.plain_value()
    return bytes(result) if isinstance(result, bytearray) else result


def _native(value: Json) -> Json:
    if isinstance(value, dict):
        return {_native(key): _native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_native(item) for item in value]
    if type(value) in (int, Decimal, Fraction):
        return int(value) if value == int(value) and -(2**63) <= value < 2**63 else float(value)
    if isinstance(value, datetime):
        from google.protobuf.timestamp_pb2 import Timestamp

        (time := Timestamp()).FromDatetime(value)
        return time
    if isinstance(value, timedelta):
        from google.protobuf.duration_pb2 import Duration

        (length := Duration()).FromTimedelta(value)
        return length
    return str(value) if isinstance(value, str) else value
