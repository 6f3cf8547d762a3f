"""Inputs of type `image` and `file`. A caller sends a data URL, and a run has its description."""

import base64
import binascii
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote, unquote_to_bytes

from pydantic import BeforeValidator

from callsheet.base.binary import IMAGE_TYPES, MAX_BINARY_BYTES, Binary
from callsheet.base.errors import InvalidInput
from callsheet.base.schemas import Schema, object_of
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.runs import CrewInfo, Submission

KIND = "x-file"
MAX_FILES = 20
_DESCRIPTION = object_of(
    {
        "file": {"type": ["string", "null"]},
        "media_type": {"type": "string"},
        "bytes": {"type": "integer"},
        "sha256": {"type": "string"},
    }
)
_TOO_LARGE = f"A request's files may have {MAX_BINARY_BYTES:,} bytes in all."


def _with_file_types(schema: Json, listed: bool = False) -> Json:
    given = {"type": schema} if isinstance(schema, str) else schema
    if not isinstance(given, dict):
        return schema
    if given.get("type") in ("image", "file"):
        optional = {"type": ["object", "null"]} if given.get("default", 0) is None else {}
        return given | _DESCRIPTION | optional | {KIND: given["type"]}
    if "items" in given and not listed:
        return given | {"items": _with_file_types(given["items"], True)}
    return schema


InputSchema = Annotated[Schema, BeforeValidator(lambda schema: _with_file_types(schema))]


def kind_of(schema: JsonObject) -> str | None:
    """`image` or `file`, for one or a list of them."""
    items = schema.get("items")
    return schema.get(KIND) or (items.get(KIND) if isinstance(items, dict) else None)


def as_sent(schema: JsonObject) -> JsonObject:
    """An input's schema for its caller."""
    if KIND not in schema:
        return schema | {"items": as_sent(schema["items"])} if kind_of(schema) else schema
    return {name: schema[name] for name in (KIND, "default") if name in schema} | {
        "type": ["string", "null"] if "default" in schema else "string",
        "description": f"{schema.get('description', '')} (as a data URL)".strip(),
    }


def each_file(
    schemas: Mapping[str, JsonObject], given: JsonObject, change: Callable[[Json, str], Json]
) -> JsonObject:
    """`change` gets each file and its kind. Its ValueError is raised as InvalidInput."""
    changed = {}
    for name, value in given.items():
        if value is None or not (kind := kind_of(schemas.get(name, {}))):
            continue
        try:
            several = isinstance(value, list) and KIND not in schemas[name]
            changed[name] = [change(v, kind) for v in value] if several else change(value, kind)
        except ValueError as error:
            raise InvalidInput(f"'{name}': {error}", f"input.{name}") from None
    return given | changed


def is_local(value: Json) -> bool:
    several = isinstance(value, list) and any(map(is_local, value))
    return several or isinstance(value, os.PathLike | bytes | bytearray | memoryview | Binary)


def as_sent_to(crews: Iterable[CrewInfo], wanted: Submission) -> Submission:
    """For a caller's own process. A text is never taken for a path: a user may have sent it."""
    crew = next((each for each in crews if wanted.crew in (None, each.name)), None)
    sent = each_file(crew.inputs if crew else {}, wanted.input, lambda value, _: data_url(value))
    return wanted.model_copy(update={"input": sent})


def data_url(value: Json) -> Json:
    if isinstance(value, os.PathLike):
        try:
            with open(value, "rb") as file:
                value = Binary(file.read(MAX_BINARY_BYTES + 1), name=Path(value).name)
        except OSError as error:
            raise ValueError(f"{value} cannot be read: {error.strerror}.") from None
    value = Binary(bytes(value)) if isinstance(value, bytes | bytearray | memoryview) else value
    if not isinstance(value, Binary):
        return value
    if len(value.data) > MAX_BINARY_BYTES:
        raise ValueError(_TOO_LARGE)
    name = f";name={quote(value.name, safe='', errors='replace')}" if value.name else ""
    return f"data:{value.media_type}{name};base64,{base64.b64encode(value.data).decode()}"


def received(
    schemas: Mapping[str, JsonObject], given: JsonObject
) -> tuple[JsonObject, list[Binary]]:
    """The input with descriptions in place of data URLs, and the files."""
    files: list[Binary] = []

    def receive(value: Json, kind: str) -> JsonObject:
        files.append(file := _decoded(value))
        if sum(len(each.data) for each in files) > MAX_BINARY_BYTES:
            raise ValueError(_TOO_LARGE)
        if len(files) > MAX_FILES:
            raise ValueError(f"A request may have {MAX_FILES} files.")
        if not file.data:
            raise ValueError("The file is empty.")
        if kind == "image" and file.real_type not in IMAGE_TYPES:
            raise ValueError("This is no PNG, JPEG, GIF or WebP image. Save it as one.")
        return file.description()

    return each_file(schemas, given, receive), files


def _decoded(url: Json) -> Binary:
    head, comma, text = url.partition(",") if isinstance(url, str) else ("", "", "")
    scheme, _, about = head.partition(":")
    if not (comma and scheme.lower() == "data" and len(head) < 4000):
        raise ValueError("Give a data URL or, in Python, bytes or a pathlib.Path.")
    media_type, *rest = about.split(";")
    options = {key.lower(): value for key, _, value in (each.partition("=") for each in rest)}
    try:
        if "base64" in options:
            data = base64.b64decode("".join(text.split()), validate=True)
        else:
            data = unquote_to_bytes(text)
    except (binascii.Error, ValueError):
        raise ValueError("The data URL's base64 is not valid.") from None
    name = "".join(filter(str.isprintable, unquote(options.get("name", ""))))
    return Binary(data, media_type.lower() or "text/plain", name or None)
