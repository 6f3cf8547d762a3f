"""What every request passes first: its key, and then the limits on its body."""

import asyncio
import codecs
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from fastapi import Depends, Request
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.base.errors import Overloaded, PermissionDenied, Unavailable
from callsheet.base.sharing import TENANT, Turns
from callsheet.contracts.access import ApiKey
from callsheet.contracts.attachments import kind_of
from callsheet.contracts.runs import Submission
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.serve.gateway.errors import error_response, response_for
from callsheet.serve.gateway.shedding import RawHeaders, Shedder, Shedders, starts_runs
from callsheet.service.local import LocalBackend
from callsheet.store.store import Store

MAX_BODY_BYTES = 2_000_000
MAX_BODY_WITH_FILES = 30_000_000
MAX_OPEN_REQUESTS = 20_000
_OPEN_SHARE = 4  # A tenant may hold this many times the requests that are still free.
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
    submitted: Callable[[bool], None] = field(repr=False)  # It is told if a limit refused the run.
    checked_at: float = field(default_factory=time.monotonic)

    @property
    def crews(self) -> dict[str, Definition]:
        """Those that the key has."""
        return {n: crew for n, crew in self.compiled.crews.items() if self.key.has_crew(n)}

    async def submit(self, wanted: Submission, key: str | None = None) -> str:
        self.key.require("run")
        with self.submitting():
            return await self.backend.start(wanted, key, self.traceparent)

    @contextlib.contextmanager
    def submitting(self) -> Iterator[None]:
        refused = False
        try:
            yield
        except Overloaded as error:
            refused = bool(error.limit)
            raise
        finally:
            self.submitted(refused)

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
        self._body_limit = MAX_BODY_WITH_FILES if any(map(kind_of, inputs)) else MAX_BODY_BYTES
        self._embedder, self._public = embedder, public
        self._shedders, self._turns = Shedders(store, compiled.settings.service), Turns()
        self._open, self._open_by = 0, Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["path"] in OPEN_PATHS and scope["method"] == "GET"):
            return await self._app(scope, receive, send)
        if scope["method"] == "GET" and (file := self._public(scope["path"])):
            return await file(scope, receive, send)
        if self._open >= MAX_OPEN_REQUESTS:
            return await _too_many("The gateway")(scope, receive, send)
        headers, shedder = dict(reversed(scope["headers"])), None
        scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        if scope["method"] == "POST" and starts_runs(scope["path"]):
            shedder = self._shedders.by_secret.get(secret)
        if shedder and shedder.key.is_operator and b"tenant=" in scope["query_string"]:
            shedder = None  # It knows only the room in the key's own tenant.
        self._open += 1
        try:
            read = await self._shed_or_read(shedder, scope, receive, headers) if shedder else None
            refusal = (
                read if isinstance(read, Response) else await self._authenticate(scope, secret)
            )
            if refusal:
                await refusal(scope, receive, send)
            else:
                await self._serve(scope, receive, send, headers, read)
        finally:
            self._open -= 1
            if shedder:
                shedder.passing.discard(id(scope))

    async def _shed_or_read(
        self, shedder: Shedder, scope: Scope, receive: Receive, headers: RawHeaders
    ) -> bytes | Response:
        """An early refusal, or else the body of the submission."""
        TENANT.set(shedder.key.tenant)
        await self._turns.take()
        if isinstance(body := await _body(headers, receive, self._body_limit), Response):
            return body
        shared = self._turns.is_shared
        return await shedder.refusal(id(scope), scope["path"], headers, body, shared) or body

    async def _serve(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: RawHeaders,
        body: bytes | Response | None,
    ) -> None:
        TENANT.set(tenant := scope["context"].key.tenant)
        # However many tenants hold what they may, some are left for the next.
        if self._open_by[tenant] >= _OPEN_SHARE * (MAX_OPEN_REQUESTS - self._open + 1):
            return await _too_many("The tenant")(scope, receive, send)
        self._open_by[tenant] += 1
        try:
            # Refusals wait for each pass of the loop, so few accepted runs may fill one.
            await self._turns.take(crowded=bool(self._shedders.by_secret))
            body = await _body(headers, receive, self._body_limit) if body is None else body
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
            self._open_by[tenant] -= 1
            if not self._open_by[tenant]:
                del self._open_by[tenant]

    async def _authenticate(self, scope: Scope, secret: str) -> Response | None:
        """Puts the request's context in its scope, or returns why it has none."""
        try:
            key = await self._store.api_keys.find(secret) if secret else None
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
            Headers(scope=scope).get("traceparent"),
            secret,
            partial(self._shedders.submitted, secret, key, id(scope)),
        )
        return None


def _too_many(who: str) -> Response:
    return error_response(429, "overloaded", f"{who} has too many open requests.")


async def _body(headers: RawHeaders, receive: Receive, most: int) -> bytes | Response:
    body, more = bytearray(), True
    stated = int(headers.get(b"content-length") or 0)
    has_body = stated or b"transfer-encoding" in headers
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more and max(stated, len(body)) <= most:
                message = await receive()
                if has_body and message["type"] == "http.disconnect":
                    return error_response(400, "invalid_input", "The body was cut short.", "body")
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
