"""Calling an HTTP endpoint as a tool. A model's values fill in parts of it, and never its shape."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote, unquote, urlencode

import httpx

from callsheet.base.errors import RemoteError
from callsheet.base.http import HttpClient, NotSent, chunks_of
from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import MAX_VALUE_BYTES, Json, JsonObject, as_text, dumps, loads
from callsheet.contracts.tools import Partial, ToolContext, ToolSpec
from callsheet.roles.remote import (
    URL_PLACEHOLDER,
    Endpoint,
    expanded,
    proxy_for,
    read_up_to,
    retry_after,
    variables,
)
from callsheet.tools.base import BadArguments, BadResult, Tool, Work

_CODES = {
    **dict.fromkeys((400, 413, 422), "invalid_arguments"),
    **dict.fromkeys((401, 403), "permission_denied"),
    **dict.fromkeys((404, 410), "not_found"),
    **dict.fromkeys((409, 412), "conflict"),
    **dict.fromkeys((408, 504), "timeout"),
    **dict.fromkeys((502, 503), "unavailable"),
    429: "rate_limited",
}
_URL_MARKS = "%/:?&=@!$'()*+,;[]"
_LATE_SECONDS = 600  # How long after its timeout a write's answer is still taken.


class HttpTool(Tool):
    def __init__(self, spec: ToolSpec, endpoint: Endpoint) -> None:
        self.spec, self._endpoint = spec, endpoint
        self._client: HttpClient | None = None

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        places = self._endpoint.places
        url = URL_PLACEHOLDER.sub(lambda m: _segment(m[1], args.get(m[1])), self._endpoint.url)
        given = {name: value for name, value in args.items() if name in places}
        query = {k: _joined(v) if places[k] == "commas" else v for k, v in given.items()}
        if text := _encoded({k: v for k, v in query.items() if places[k] in ("query", "commas")}):
            url += ("&" if "?" in url else "?") + text
        body: Json = {k: v for k, v in given.items() if places[k] == "field"}
        if "field" not in places.values():
            body = next((v for k, v in given.items() if places[k] == "body"), None)
        headers = {"Accept": "application/json, */*;q=0.5", "traceparent": context.traceparent}
        if self.spec.effect != "read":
            headers["Idempotency-Key"] = context.idempotency_key
        if body is not None:
            form = self._endpoint.form
            headers["Content-Type"] = f"application/{'x-www-form-urlencoded' if form else 'json'}"
            body = _encoded(body) if form else dumps(body)
        try:
            target = httpx.URL(quote(url, safe=_URL_MARKS))
        except httpx.InvalidURL as error:
            raise BadArguments(str(error)) from None
        return partial(self._send, target, headers, body)

    async def _send(self, url: httpx.URL, headers: dict[str, str], body: str | None) -> Json:
        try:
            self._client = self._client or HttpClient(
                httpx.Timeout(None, connect=min(10, self.spec.timeout / 2)),
                expanded(self._endpoint.headers),
                proxy_for(self._endpoint.url),
                at_most_once=self.spec.effect == "write",
            )
        except LookupError as error:
            raise RemoteError("tool_error", str(error)) from None
        sending = self._client.stream(self._endpoint.method, url, headers=headers, content=body)
        try:
            async with asyncio.timeout(self.spec.timeout + _LATE_SECONDS), sending as response:
                if (data := await read_up_to(MAX_VALUE_BYTES, chunks_of(response))) is None:
                    raise BadResult(f"it is larger than {MAX_VALUE_BYTES:,} bytes")
        except (httpx.HTTPError, TimeoutError) as error:
            unsure = not isinstance(error, NotSent)
            raise RemoteError("unavailable", self._masked(repr(error)), unsure=unsure) from None
        response.default_encoding = "utf-8-sig"
        text, status = data.decode(response.encoding or "", errors="replace"), response.status_code
        if status >= 300:
            raise _failure(response, self._masked(text))
        is_json = "json" in response.headers.get("Content-Type", "").partition(";")[0].lower()
        try:
            result = loads(text) if is_json and text.strip() else text or None
        except ValueError as error:
            raise BadResult(str(error)) from None
        partly = status in (206, 207)
        return Partial(result, f"The server answered HTTP {status}.") if partly else result

    def _masked(self, text: str) -> str:
        """A server may echo a credential, and its variable's name need not mark it as one."""
        names = variables(self._endpoint.headers.values())
        return mask_secrets(text, *(os.environ.get(name, "").strip() for name in names))

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()


def _joined(value: Json) -> Json:
    return ",".join(map(as_text, value)) if isinstance(value, list) else value


def _segment(name: str, value: Json) -> str:
    """Some servers decode a path before they resolve it, so encoding a `..` is not enough."""
    text = "" if value is None else as_text(_joined(value))
    steps = re.split(r"[/\\;]", unquote(unquote(text)))
    if not text or any(step in (".", "..") for step in steps):
        raise BadArguments(f"{name} cannot be empty, or hold . or .. as a step of a path")
    return quote(text, safe="")


def _encoded(fields: JsonObject) -> str:
    def pairs() -> Iterator[tuple[str, str]]:
        for name, value in fields.items():
            for each in value if isinstance(value, list) else [value]:
                yield from [(name, as_text(each))] * (each is not None)

    return urlencode(list(pairs()), quote_via=quote)


def _failure(response: httpx.Response, text: str) -> RemoteError:
    status, body = response.status_code, None
    with contextlib.suppress(ValueError):
        body = loads(text)
    body = body if isinstance(body, dict) else {}
    body = body | body["error"] if isinstance(body.get("error"), dict) else body
    names = [body.get(key) for key in ("code", "error_code", "error", "type")] + [text.strip()]
    said = next((body[key] for key in ("message", "detail", "title") if body.get(key)), text)
    return RemoteError(
        _CODES.get(status, "refused" if 400 <= status < 500 else "server_error"),
        f"HTTP {status}: {as_text(said).strip()}".removesuffix(": "),
        [*(str(each) for each in names if _is_code(each)), str(status)],
        unsure=not 400 <= status < 500,  # A redirect can mean that it was done.
        retry_after=retry_after(response.headers.get("Retry-After", "")),
    )


def _is_code(value: Json) -> bool:
    return isinstance(value, str | int) and bool(re.fullmatch(r"[\w.-]{1,64}", str(value)))
