"""Load shedding: turning new runs away cheaply while a tenant has no room for them.

Once a key has been refused a run, its next submissions skip the routes. Each is only looked at for
what could let it in all the same: an idempotency key that has a run, or a conversation that may be
waiting for it. One look at Redis serves all those that arrive together.

A flood sends as fast as it is refused, and would take a whole core. So while the gateway has other
tenants, the looks are spaced by the number of refusals.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.responses import Response

from callsheet.base.errors import Overloaded, Unavailable
from callsheet.base.values import JsonObject, digest
from callsheet.contracts.access import ApiKey
from callsheet.roles.settings import Service
from callsheet.serve.gateway.errors import response_for
from callsheet.serve.gateway.mcp_messages import Message
from callsheet.serve.gateway.senders import NAMING, read_sender
from callsheet.service.limits import refusal
from callsheet.store.runs.attempts import request_digest
from callsheet.store.runs.queue import Room, key_digest
from callsheet.store.store import Store
from callsheet.telemetry.measures import series

RawHeaders = Mapping[bytes, bytes]
_FRESH_SECONDS, _BETWEEN_LOOKS = 0.05, 0.005
_SHARED_A_SECOND, _MOST_BETWEEN_LOOKS = 2000, 0.25
_KEPT_SECONDS, _COUNT_SECONDS = 2, 0.25
_RUNS, _CHAT, _RESPONSES, _AG_UI = "/v1/runs", "/v1/chat/completions", "/v1/responses", "/v1/ag-ui"
_MCP = "/mcp"


def starts_runs(path: str) -> bool:
    return path in (_RUNS, _CHAT, _RESPONSES, _MCP) or path.rpartition("/")[0] == _AG_UI


class _Asked(NamedTuple):
    user: str | None
    key: str | None  # For idempotency.
    may_answer: bool
    attempt: tuple[str, int] | None = None  # From a client that marks its retries, without a key.
    refuse: Callable[[Overloaded], Response] | None = None  # If not with a 429.


def _header(headers: RawHeaders, name: str) -> str | None:
    return headers.get(name.encode(), b"").decode("latin-1") or None


async def _asked(key_id: str, path: str, headers: RawHeaders, body: bytes) -> _Asked | None:
    """None if only its route can tell whether it needs a new run."""
    wanted: JsonObject = from_json(body or b"null")
    if not isinstance(wanted, dict):
        return None
    if path == _MCP:
        return _tool_call(wanted, headers)
    key = _header(headers, "idempotency-key")
    if path == _RUNS:
        return _Asked(wanted.get("user"), key, bool(wanted.get("conversation")))
    sender = await read_sender(key, 0, *(_header(headers, name) for name in NAMING))
    if path not in (_CHAT, _RESPONSES):
        match wanted:
            case {"messages": [*_, {"role": "user"}]} if not wanted.get("resume"):
                once = key or digest(wanted.get("threadId"), wanted.get("runId"))
                return _Asked(sender.user, once, may_answer=True)
        return None
    user = sender.user or wanted.get("user") or wanted.get("safety_identifier")
    retry = _header(headers, "x-stainless-retry-count")
    named, follows = wanted.get("conversation"), wanted.get("previous_response_id")
    # The user of a stored conversation or response is not in the request.
    if sender.task or (named and (key or retry)) or (follows and key):
        return None
    may_answer = bool(user or sender.conversation or named or follows)
    if key or not retry:
        return _Asked(user, key, may_answer)
    if not (retry.isdecimal() and len(retry) < 7):
        return None
    request = request_digest(key_id, user, sender.conversation, body)
    return _Asked(user, None, may_answer, (request, int(retry)))


def _tool_call(body: JsonObject, headers: RawHeaders) -> _Asked | None:
    try:
        message = Message.model_validate(body)
    except ValidationError:
        return None
    if message.method != "tools/call" or message.id is None:
        return None
    current = message.is_current(_header(headers, "mcp-protocol-version"))
    return _Asked(None, None, may_answer=False, refuse=partial(message.not_run, current=current))


class _Look(NamedTuple):
    at: float
    room: Room
    refusal: Response


class Shedder:
    """For one API key. The submit script has the last word on whatever gets through."""

    def __init__(self, store: Store, service: Service, secret: str, key: ApiKey) -> None:
        self._store, self._service, self._secret, self.key = store, service, secret, key
        self.passing: set[int] = set()  # Requests that have been let through, until submitted.
        self._keys: list[str] = []  # For the next look.
        self._next: asyncio.Task[_Look | None] | None = None
        self._looking = asyncio.Lock()
        self._last: _Look | None = None
        self._paced = 0  # Refusals beside other tenants, since the last look.
        self._refused: Counter[str] = Counter()

    async def refusal(
        self, request: int, path: str, headers: RawHeaders, body: bytes, shared: bool
    ) -> Response | None:
        if not (asked := await _asked(self.key.id, path, headers, body)):
            return None
        once, look = asked.key and key_digest(self.key.tenant, asked.user, asked.key), self._last
        is_full = look and not look.room.runs and time.monotonic() - look.at < _FRESH_SECONDS
        if once or asked.may_answer or shared or not is_full:
            self._keys += [once] if once else []
            self._next = self._next or asyncio.create_task(self._look())
            look = await asyncio.shield(self._next)
        if not look or once in look.room.used or (asked.may_answer and look.room.waiting):
            return None
        if len(self.passing) < look.room.runs:
            self.passing.add(request)
            return None
        with contextlib.suppress(Unavailable):
            if not asked.attempt or await self._store.attempts.refuse_early(*asked.attempt):
                self._refused[look.room.limit] += 1
                self._paced += shared
                return asked.refuse(refusal(look.room.limit)) if asked.refuse else look.refusal
        return None

    def _gap(self) -> float:
        return min(_MOST_BETWEEN_LOOKS, max(_BETWEEN_LOOKS, self._paced / _SHARED_A_SECOND))

    async def _look(self) -> _Look | None:
        """None if the routes have something else to say."""
        async with self._looking:
            while self._last and (pause := self._last.at + self._gap() - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(pause)
            keys, self._keys, self._next, self._paced = self._keys, [], None, 0
            began, look = time.monotonic(), None
            with contextlib.suppress(Unavailable):
                valid, room = await asyncio.gather(
                    self._store.api_keys.find(self._secret),
                    self._store.queue.room(self.key.tenant, self._service, keys),
                )
                look = _Look(began, room, response_for(refusal(room.limit))) if valid else None
            self._last = look
            return look

    async def keep_counting(self) -> None:
        """Until it has refused nothing for a while."""
        until = time.monotonic() + _KEPT_SECONDS
        while time.monotonic() < until:
            await asyncio.sleep(_COUNT_SECONDS)
            refused, self._refused = self._refused, Counter()
            for limit, count in refused.items():
                with contextlib.suppress(Unavailable):
                    await self._store.maintenance.count(series("refused_runs", limit), count)
                until = time.monotonic() + _KEPT_SECONDS


class Shedders:
    """A key has one from its first refusal until it is refused no more."""

    def __init__(self, store: Store, service: Service) -> None:
        self._store, self._service = store, service
        self.by_secret: dict[str, Shedder] = {}
        self._counting: dict[str, asyncio.Task[None]] = {}

    def submitted(self, secret: str, key: ApiKey, request: int, refused: bool) -> None:
        if shedder := self.by_secret.get(secret):
            shedder.passing.discard(request)
        elif refused:
            shedder = self.by_secret[secret] = Shedder(self._store, self._service, secret, key)
            self._counting[secret] = asyncio.create_task(self._keep(secret, shedder))

    async def _keep(self, secret: str, shedder: Shedder) -> None:
        try:
            await shedder.keep_counting()
        finally:
            del self.by_secret[secret], self._counting[secret]
