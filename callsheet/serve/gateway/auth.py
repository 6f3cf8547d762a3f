"""What every request passes first: its key, and then the limits on its body."""

import asyncio
import codecs
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.base.errors import PermissionDenied, Unavailable
from callsheet.contracts.access import ApiKey
from callsheet.contracts.attachments import kind_of
from callsheet.contracts.runs import Submission
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.serve.gateway.errors import error_response, response_for
from callsheet.service.local import LocalBackend
from callsheet.store.store import Store

MAX_BODY_BYTES = 2_000_000
MAX_BODY_WITH_FILES = 30_000_000
MAX_OPEN_REQUESTS = 20_000
BODY_SECONDS = 30
KEY_SECONDS = 1.0
OPEN_PATHS = ("/healthz", "/-/healthz")


@dataclass
class RequestContext:
    key: ApiKey
    backend: LocalBackend
    compiled: CompiledProject
    closing: asyncio.Event
    traceparent: str | None
    secret: str = field(repr=False)
    checked_at: float = field(default_factory=time.monotonic)

    @property
    def crews(self) -> dict[str, Definition]:
        """Those that the key has."""
        return {n: crew for n, crew in self.compiled.crews.items() if self.key.has_crew(n)}

    async def submit(self, wanted: Submission, key: str | None = None) -> str:
        self.key.require("run")
        return await self.backend.start(wanted, key, self.traceparent)

    async def require_unrevoked(self) -> None:
        """For a request that has been waiting, before it is told any more."""
        if (now := time.monotonic()) - self.checked_at > KEY_SECONDS:
            if not await self.backend.store.api_keys.find(self.secret):
                raise PermissionDenied("This key has been revoked.")
            self.checked_at = now


async def _context(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


Caller = Annotated[RequestContext, Depends(_context)]


class AuthMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        store: Store,
        compiled: CompiledProject,
        embedder: Embedder | None,
        closing: asyncio.Event,
        public: Callable[[str], Response | None],
    ) -> None:
        self._app, self._store, self._compiled, self._closing = app, store, compiled, closing
        inputs = (schema for crew in compiled.crews.values() for schema in crew.inputs.values())
        self._takes_files = any(map(kind_of, inputs))
        self._embedder, self._open, self._public = embedder, 0, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["path"] in OPEN_PATHS and scope["method"] == "GET"):
            return await self._app(scope, receive, send)
        if scope["method"] == "GET" and (file := self._public(scope["path"])):
            return await file(scope, receive, send)
        self._open += 1
        try:
            most = MAX_BODY_WITH_FILES if self._takes_files else MAX_BODY_BYTES
            body = await self._refusal(scope) or await _body(scope, receive, most)
            if isinstance(body, Response):
                return await body(scope, receive, send)
            unread = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            # Every body is JSON, whatever curl has labelled it.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
            if scope["path"].startswith("/v1/users/"):  # A name can hold an encoded /.
                scope["path"] = scope["raw_path"].decode("latin-1")
            await self._app(scope, replay, send)
        finally:
            self._open -= 1

    async def _refusal(self, scope: Scope) -> Response | None:
        if self._open > MAX_OPEN_REQUESTS:
            return error_response(429, "overloaded", "The gateway has too many open requests.")
        headers = Headers(scope=scope)
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        try:
            key = (
                await self._store.api_keys.find(secret.strip())
                if scheme.lower() == "bearer"
                else None
            )
        except Unavailable as error:
            return response_for(error)
        if not key:
            message = "Send a valid key as 'Authorization: Bearer KEY'."
            return error_response(401, PermissionDenied.code, message, "Authorization")
        scope["context"] = RequestContext(
            key,
            LocalBackend(self._store, self._compiled, grant=key, embedder=self._embedder),
            self._compiled,
            self._closing,
            headers.get("traceparent"),
            secret.strip(),
        )
        return None


async def _body(scope: Scope, receive: Receive, most: int) -> bytes | Response:
    body, more = bytearray(), True
    stated = int(Headers(scope=scope).get("content-length") or 0)
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more and max(stated, len(body)) <= most:
                message = await receive()
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        return error_response(408, "invalid_input", f"The body took over {BODY_SECONDS} s.", "body")
    if max(stated, len(body)) > most:
        return error_response(413, "invalid_input", f"The body is over {most:,} bytes.", "body")
    data = bytes(body).removeprefix(codecs.BOM_UTF8)
    try:
        if data:  # This parser, unlike FastAPI's, refuses deep nesting, NaN and lone surrogates.
            from_json(data, allow_inf_nan=False)
    except ValueError as error:
        return error_response(400, "invalid_input", f"The body is not UTF-8 JSON: {error}.", "body")
    return data
