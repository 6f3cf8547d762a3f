"""The async client of a Callsheet service."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import httpx
from pydantic_core import from_json, to_json

from callsheet.api.connection import POLL_SECONDS, ServiceConnection
from callsheet.base import errors
from callsheet.base.net import sse_lines
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts.access import ApiKey, Grant, NewKey
from callsheet.contracts.attachments import as_sent_to, is_local
from callsheet.contracts.chat.conversations import Conversation, ConversationSummary
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.events import Entry
from callsheet.contracts.flows import NewEvent, ScheduleInfo, SentEvent
from callsheet.contracts.memory import KnownFact
from callsheet.contracts.runs import (
    ACTIVE,
    ENDED,
    CrewInfo,
    Decision,
    Erased,
    Run,
    RunFilter,
    RunPage,
    ServiceHealth,
    Submission,
    Verdict,
)
from callsheet.contracts.usage import Grouping, UsageFilter, UsageReport
from callsheet.contracts.versions import Rollback, Version
from callsheet.service.rollback import roll_back

F = TypeVar("F", bound=Frozen)


def _read(model: type[F], data: Json) -> F:
    """A newer service may send more fields."""
    return model.model_validate(data, extra="ignore")


class AsyncClient(ServiceConnection):
    """Retries for up to `patience` seconds while the service is full or away.

    Every submission carries an idempotency key, so a retry never makes a second run.
    With the operator's key, `tenant` says whose users' conversations and memory are meant.
    """

    async def _run(self, method: str, run_id: str, action: str = "", **options: Any) -> Run:
        return _read(Run, await self._json(method, _path(run_id) + action, **options))

    async def _of_user(
        self, method: str, path: str, params: JsonObject | None = None, **options: Any
    ) -> Json:
        return await self._json(
            method, path, params=await self._for_tenant(params or {}), **options
        )

    async def _submit(self, wanted: Submission, key: str | None, wait: float) -> Run:
        headers = _idempotency_header(key)
        if any(map(is_local, wanted.input.values())):
            wanted = as_sent_to(await self.crews(), wanted)
        body = wanted.model_dump_json(exclude_defaults=True)  # An older service knows fewer fields.
        return _read(
            Run,
            await self._json("POST", "/runs", content=body, headers=headers, params={"wait": wait}),
        )

    async def submit(
        self,
        /,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Run:
        """Returns once the run is durable. `options` are the other fields of a Submission."""
        wanted = errors.parsed(Submission, crew=crew, input=input or {}, **options)
        return await self._submit(wanted, idempotency_key, 0)

    async def run(
        self,
        /,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Run:
        """Like `submit`, but returns once the run has ended or waits."""
        wanted = errors.parsed(Submission, crew=crew, input=input or {}, **options)
        run = await self._submit(wanted, idempotency_key, POLL_SECONDS)
        return await self.wait(run.id) if run.status in ACTIVE else run

    async def get(self, run_id: str) -> Run:
        return await self._run("GET", run_id)

    async def wait(self, run_id: str) -> Run:
        """The run, once it has ended or waits."""
        while True:
            run = await self._run("GET", run_id, params={"wait": POLL_SECONDS})
            if run.status not in ACTIVE:
                return run

    async def runs(self, /, **filters: Any) -> RunPage:
        """`filters` are the fields of a RunFilter. A page's `next` is the following `cursor`."""
        return await self.page(errors.parsed(RunFilter, **filters))

    async def usage(self, /, by: Grouping = "day", **filters: Any) -> UsageReport:
        """`filters` are the other fields of a UsageFilter."""
        return await self.totals(errors.parsed(UsageFilter, by=by, **filters))

    async def reindex(self) -> None:
        await self._json("POST", "/index/rebuild", repeatable=False)

    async def cancel(self, run_id: str) -> Run:
        return await self._run("POST", run_id, "/cancel")

    async def resume(
        self,
        run_id: str,
        decision: Verdict,
        waiting_id: str | None = None,
        *,
        text: str | None = None,
        result: Json = None,
        secrets: Mapping[str, str] | None = None,
    ) -> Run:
        given = errors.parsed(
            Decision,
            waiting_id=waiting_id,
            decision=decision,
            text=text,
            result=result,
            secrets=secrets,
        )
        return await self.decide(run_id, given)

    async def rate(
        self, run_id: str, rating: Literal["up", "down"], comment: str | None = None
    ) -> None:
        body = to_json({"rating": rating, "comment": comment})
        await self._json("POST", f"{_path(run_id)}/feedback", content=body)

    async def trace(self, run_id: str) -> list[Entry]:
        return [_read(Entry, each) for each in await self._json("GET", f"{_path(run_id)}/trace")]

    async def events(self, run_id: str, start: int = 0) -> AsyncGenerator[Entry, None]:
        """Events as they happen, until the run ends. A broken stream goes on where it stopped."""
        while True:
            ended = (await self.get(run_id)).status in ENDED
            with contextlib.suppress(httpx.HTTPError):
                async with self._sse(f"{_path(run_id)}/events", start - 1) as sent:
                    async for data in sent:
                        entry = _read(Entry, from_json(data))
                        start = entry.seq + 1
                        yield entry
                if ended:
                    return

    async def stream(
        self,
        /,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> AsyncGenerator[Piece, None]:
        """Like `run`, piece by piece. The last has the `run`."""
        wanted = errors.parsed(
            Submission, crew=crew, input=input or {}, **options | {"stream": True}
        )
        async with contextlib.aclosing(
            self.pieces(await self.start(wanted, idempotency_key))
        ) as pieces:
            async for piece in pieces:
                yield piece

    async def pieces(self, run_id: str, after: int | None = None) -> AsyncGenerator[Piece, None]:
        """A run's stream until it ends or waits, `after` a piece's `seq` or since its last wait.

        A broken stream goes on where it stopped.
        """
        while True:
            with contextlib.suppress(httpx.HTTPError):
                async with self._sse(f"{_path(run_id)}/stream", after) as sent:
                    async for data in sent:
                        piece = _read(Piece, from_json(data))
                        after = piece.seq
                        yield piece
                        if piece.run:
                            return
            await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def _sse(self, path: str, after: int | None) -> AsyncIterator[AsyncIterator[bytes]]:
        """The data of each event."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        response = await self._open("GET", path, stream=True, headers=headers)
        async with contextlib.aclosing(response):
            lines = sse_lines(response.aiter_bytes())
            yield (line[5:] async for line in lines if line.startswith(b"data:"))

    async def send_event(
        self,
        name: str,
        key: str | int = "",
        data: Json = None,
        *,
        user: str | None = None,
        idempotency_key: str | None = None,
    ) -> SentEvent:
        """For the tasks that have `wait_for`."""
        event = errors.parsed(NewEvent, name=name, key=key, data=data, user=user)
        return await self.publish(event, idempotency_key)

    async def schedules(self) -> list[ScheduleInfo]:
        return [_read(ScheduleInfo, x) for x in await self._json("GET", "/schedules")]

    async def crews(self) -> list[CrewInfo]:
        return [_read(CrewInfo, each) for each in await self._json("GET", "/crews")]

    async def conversations(self, user: str, limit: int = 50) -> list[ConversationSummary]:
        """The latest first."""
        found = await self._of_user("GET", _user(user, "conversations"), params={"limit": limit})
        return [_read(ConversationSummary, each) for each in found]

    async def conversation(self, user: str, name: str, runs: int | None = None) -> Conversation:
        """What the user said and was told: in all of its runs, or in the last so many."""
        path, params = _user(user, "conversations", name), {"runs": runs} if runs else {}
        return _read(Conversation, await self._of_user("GET", path, params=params))

    async def facts(
        self, user: str, query: str | None = None, entity: str | None = None
    ) -> list[KnownFact]:
        params = {name: value for name, value in (("query", query), ("entity", entity)) if value}
        found = await self._of_user("GET", _user(user, "memory"), params=params)
        return [_read(KnownFact, each) for each in found]

    async def fact(self, user: str, key: str) -> KnownFact:
        return _read(KnownFact, await self._of_user("GET", _user(user, "memory", key)))

    async def remember(
        self, user: str, key: str, value: str, entities: list[str] | None = None
    ) -> KnownFact:
        body = to_json({"value": value, "entities": entities or []})
        return _read(
            KnownFact, await self._of_user("PUT", _user(user, "memory", key), content=body)
        )

    async def forget(self, user: str, key: str | None = None) -> None:
        await self._of_user("DELETE", _user(user, "memory", *(() if key is None else [key])))

    async def erase(self, user: str) -> Erased:
        return _read(Erased, await self._of_user("DELETE", _user(user)))

    async def health(self) -> ServiceHealth:
        return _read(ServiceHealth, await self._json("GET", "/health"))

    async def freeze(self, crew: str) -> None:
        await self._json("POST", f"/crews/{quote(crew, safe='')}/freeze")

    async def release(self, crew: str) -> None:
        await self._json("POST", f"/crews/{quote(crew, safe='')}/release")

    async def versions(self) -> list[Version]:
        """The newest first."""
        return [_read(Version, each) for each in await self._json("GET", "/versions")]

    async def rollback(self, version: str | None = None, *, force: bool = False) -> Version:
        """Returns once that version, or else the one before, serves."""
        return await roll_back(self, errors.parsed(Rollback, version=version, force=force))

    # The rest of `Backend`.

    async def start_rollback(self, wanted: Rollback) -> Version:
        named, body = wanted.version is not None, to_json(wanted)  # Or twice would go further back.
        begun = await self._json("POST", "/rollback", content=body, repeatable=named)
        return _read(Version, begun)

    async def start(self, wanted: Submission, key: str | None = None) -> str:
        return (await self._submit(wanted, key, 0)).id

    async def stop(self, run_id: str) -> Run:
        await self.cancel(run_id)
        return await self.wait(run_id)

    async def page(self, wanted: RunFilter) -> RunPage:
        params = wanted.model_dump(exclude_defaults=True)
        return _read(RunPage, await self._json("GET", "/runs", params=params))

    async def totals(self, wanted: UsageFilter) -> UsageReport:
        params = wanted.model_dump(exclude_defaults=True)
        return _read(UsageReport, await self._json("GET", "/usage", params=params))

    async def decide(self, run_id: str, decision: Decision) -> Run:
        body = decision.model_dump_json(exclude_defaults=True)
        repeatable = decision.waiting_id is not None
        return await self._run("POST", run_id, "/resume", content=body, repeatable=repeatable)

    async def publish(self, event: NewEvent, key: str | None = None) -> SentEvent:
        sent = await self._json(
            "POST", "/events", content=to_json(event), headers=_idempotency_header(key)
        )
        return _read(SentEvent, sent)

    async def list_keys(self) -> list[ApiKey]:
        return [_read(ApiKey, each) for each in await self._json("GET", "/keys")]

    async def create_key(self, grant: Grant) -> NewKey:
        return _read(
            NewKey, await self._json("POST", "/keys", content=to_json(grant), repeatable=False)
        )

    async def revoke_key(self, key_id: str) -> None:
        await self._json("DELETE", f"/keys/{quote(key_id, safe='')}")


_PRINTABLE = "".join(map(chr, range(33, 127)))


def _idempotency_header(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key or secrets.token_hex(16), safe=_PRINTABLE)}


def _path(run_id: str) -> str:
    if not run_id.isalnum():
        raise errors.NotFound(f"There is no run {run_id[:40]!r}.")
    return f"/runs/{run_id}"


def _user(*steps: str) -> str:
    if not all(steps):
        raise errors.InvalidInput("A user or a key cannot be empty.")
    return "/".join(["/users", *(quote(each, safe="").replace(".", "%2E") for each in steps)])
