"""A call's arguments as an HTTP request, in the styles of OpenAPI. It sends nothing."""

import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

import httpx

from callsheet.base.schemas import mismatches
from callsheet.base.values import Json, JsonObject, as_text, dumps
from callsheet.remote.client import CONTROL
from callsheet.roles.remote import URL_PLACEHOLDER, Body, Endpoint, Parameter

_URL_MARKS = "%/:?&=@!$'()*+,;[]"
_RESERVED = "/:?@!$'()*,"  # Less those that would end the value, or add another.
_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}


class Request(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes | None


def request_for(endpoint: Endpoint, args: JsonObject) -> Request:
    """Raises ValueError for arguments that cannot be sent."""
    given: dict[str, list[tuple[Parameter, Json]]] = {}
    for name, value in args.items():
        if parameter := endpoint.parameters.get(name):
            given.setdefault(parameter.place, []).append((parameter, value))
        elif endpoint.body and endpoint.body.open:
            given.setdefault("field", []).append((Parameter(name, "field"), value))
    steps = {each.name: _segment(each, value) for each, value in given.get("url", ())}
    if missing := set(URL_PLACEHOLDER.findall(endpoint.url)) - steps.keys():
        raise ValueError(f"{min(missing)} cannot be empty")
    url = quote(URL_PLACEHOLDER.sub(lambda m: steps[m[1]], endpoint.url), safe=_URL_MARKS)
    if query := [pair for each in given.get("query", ()) for pair in _pairs(*each)]:
        url += ("&" if "?" in url else "?") + "&".join(query)
    headers = {"Accept": endpoint.accept}
    headers |= {p.name: _header(p, v) for p, v in given.get("header", ()) if v is not None}
    if cookies := [pair for each in given.get("cookie", ()) for pair in _pairs(*each)]:
        headers["Cookie"] = "; ".join(cookies)
    content = None
    if body := endpoint.body:
        value = {each.name: value for each, value in given.get("field", ())}
        value = given["body"][0][1] if "body" in given else value
        if value or "body" in given or body.always:
            if body.constraints and (wrong := mismatches(body.constraints, value)):
                raise ValueError("; ".join(wrong))
            headers["Content-Type"], content = _encoded(body, value)
    try:
        return Request(str(httpx.URL(url)), headers, content)
    except httpx.InvalidURL as error:
        raise ValueError(str(error)) from None


def _text(value: Json) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else as_text(int(value) if whole else value)


def _items(value: Json, explode: bool, safe: str | None = "") -> list[str]:
    """What a style puts its separator between. With no `safe`, nothing is percent-encoded."""

    def text(each: Json) -> str:
        return _text(each) if safe is None else quote(_text(each), safe)

    if not isinstance(value, dict):
        return [text(v) for v in (value if isinstance(value, list) else [value]) if v is not None]
    pairs = [(text(key), text(item)) for key, item in value.items() if item is not None]
    return [f"{k}={v}" for k, v in pairs] if explode else [each for pair in pairs for each in pair]


def _segment(parameter: Parameter, value: Json) -> str:
    name, style, explode = parameter.name, parameter.style, parameter.explode
    items = _items(dumps(value) if style == "json" else value, explode)
    text = _SEPARATORS.get(style, ",").join(items)
    if text and style == "label":
        text = "." + ("." if explode else ",").join(items)
    elif text and style == "matrix":
        text = "".join(f";{pair}" for pair in _pairs(parameter, value))
    # Some servers decode a path before they resolve it, so encoding a `..` is not enough.
    steps = re.split(r"[/\\;]", unquote(unquote(unquote(text))))
    if not text or any(step in (".", "..") for step in steps):
        raise ValueError(f"{name} cannot be empty, or hold . or .. as a step of a path")
    return text


def _header(parameter: Parameter, value: Json) -> str:
    value = dumps(value) if parameter.style == "json" else value
    if CONTROL.search(text := ",".join(_items(value, parameter.explode, None))):
        raise ValueError(f"{parameter.name} cannot hold a control character")
    return text


def _pairs(parameter: Parameter, value: Json) -> list[str]:
    """For a query, a form or a cookie: each `name=value`, percent-encoded."""
    name, safe = quote(parameter.name, ""), _RESERVED * parameter.reserved
    if value is None:
        return []
    if parameter.style == "deepObject":
        found = _nested(parameter.name, value, parameter.place == "field")
        return [f"{quote(key, '')}={quote(text, safe)}" for key, text in found]
    if parameter.style == "json" or (parameter.style == "plain" and isinstance(value, dict)):
        value = dumps(value)
    items = _items(value, parameter.explode, safe)
    if parameter.explode:
        return items if isinstance(value, dict) else [f"{name}={each}" for each in items]
    return [f"{name}={_SEPARATORS.get(parameter.style, ',').join(items)}"] * bool(items)


def _nested(name: str, value: Json, in_body: bool) -> Iterator[tuple[str, str]]:
    """OpenAPI defines one level of an object. Beyond it, this is what Rack, PHP and qs read."""
    if isinstance(value, dict):
        for key, item in value.items():
            if "[" in key or "]" in key:  # It would be read as a field that no rule has seen.
                raise ValueError(f"a key of {name} cannot hold [ or ]")
            yield from _nested(f"{name}[{key}]", item, in_body)
    elif isinstance(value, list):
        yield from [(name, "")] * (in_body and not value)  # How a form empties a list.
        for index, item in enumerate(value):
            yield from _nested(f"{name.removesuffix('[]')}[{index}]", item, in_body)
    elif value is not None:
        yield name, _text(value)


def _encoded(body: Body, value: Json) -> tuple[str, bytes]:
    if body.format in ("json", "text"):
        return body.media_type, (dumps(value) if body.format == "json" else _text(value)).encode()
    if not isinstance(value, dict):
        raise ValueError("the body must be an object")
    fields = [(body.encodings.get(k) or Parameter(k, "field"), v) for k, v in value.items()]
    if body.format == "form":
        return body.media_type, "&".join(p for each in fields for p in _pairs(*each)).encode()
    boundary = secrets.token_hex(16)
    parts = [f"--{boundary}\r\n{part}\r\n" for each in fields for part in _parts(*each)]
    return f"{body.media_type}; boundary={boundary}", f"{''.join(parts)}--{boundary}--\r\n".encode()


def _parts(field: Parameter, value: Json) -> Iterator[str]:
    """A file's content is the text that the model gave."""
    nested = isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(each, dict) for each in value)
    )
    as_json = field.style == "json" or (field.style == "plain" and isinstance(value, dict))
    kind = "application/json" if as_json or (nested and field.style == "plain") else None
    for pair in _pairs(field, value):
        name, _, text = pair.partition("=")
        name = re.sub(r'["\r\n\\]', lambda match: quote(match[0]), unquote(name))
        head = f'Content-Disposition: form-data; name="{name}"'
        head += f'; filename="{name}"' * bool(field.file)
        head += f"\r\nContent-Type: {field.file or kind}" * bool(field.file or kind)
        yield f"{head}\r\n\r\n{unquote(text)}"
