"""Seeing a run through, in the same way on a local runtime and on a service."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from callsheet.api.loop import LoopThread
from callsheet.contracts.events import Entry
from callsheet.contracts.runs import Decision, Run, RunFilter, RunPage, Submission

Watcher = Callable[[Entry], object]


class Records(Protocol):
    """What an `RunService` and an `AsyncClient` have in common."""

    async def get(self, run_id: str) -> Run: ...
    async def page(self, wanted: RunFilter) -> RunPage: ...
    async def trace(self, run_id: str) -> list[Entry]: ...
    async def cancel(self, run_id: str) -> Run: ...
    async def decide(self, run_id: str, decision: Decision) -> Run: ...
    def events(self, run_id: str, start: int = 0) -> AsyncGenerator[Entry, None]: ...


class Counter(Records, Protocol):
    """What a `Desk` and an `AsyncClient` have in common."""

    async def start(self, wanted: Submission, key: str | None = None) -> str: ...
    async def settle(self, run_id: str) -> Run: ...


async def watched(counter: Counter, run_id: str, watcher: Watcher | None, seen: int = 0) -> Run:
    """The run once it ends or waits. `watcher` is given each event after the `seen` ones."""
    if watcher is None:
        return await counter.settle(run_id)

    async def relay() -> None:
        nonlocal seen
        async with contextlib.aclosing(counter.events(run_id, seen)) as entries:
            async for entry in entries:
                seen += 1
                watcher(entry)

    relaying = asyncio.create_task(relay())
    try:
        run = await counter.settle(run_id)
    finally:
        relaying.cancel()
        await asyncio.wait([relaying])
    if not relaying.cancelled():
        relaying.result()
    for entry in (await counter.trace(run_id))[seen:]:
        watcher(entry)
    return run


class Session(LoopThread):
    counter: Counter

    def start(self, wanted: Submission, watcher: Watcher | None) -> "Started":
        async def begin() -> tuple[str, int]:
            return await self.counter.start(wanted), 0

        return self._follow(begin, watcher)

    def resume(self, run_id: str, decision: Decision | None, watcher: Watcher | None) -> "Started":
        async def begin() -> tuple[str, int]:
            seen = len(await self.counter.trace(run_id)) if watcher else 0
            if decision:
                await self.counter.decide(run_id, decision)
            return run_id, seen

        return self._follow(begin, watcher)

    def _follow(
        self, begin: Callable[[], Awaitable[tuple[str, int]]], watcher: Watcher | None
    ) -> "Started":
        begun: Future[str] = Future()

        async def run() -> Run:
            try:
                run_id, seen = await begin()
            except Exception as error:
                begun.set_exception(error)
                raise
            begun.set_result(run_id)
            return await watched(self.counter, run_id, watcher, seen)

        return Started(self, begun, self.spawn(run()))


@dataclass(frozen=True)
class Started:
    """A run that is under way. Interrupting whoever waits for it cancels it."""

    session: Session
    id: Future[str]
    outcome: Future[Run]

    def cancel(self) -> Future[Run]:
        """The run, once it has stopped. A write that has begun is seen through first."""

        async def stop() -> Run:
            run_id = await asyncio.wrap_future(self.id)
            await self.session.counter.cancel(run_id)
            run = await asyncio.wrap_future(self.outcome)
            return await self.session.counter.settle(run_id) if run.status == "waiting" else run

        return self.session.spawn(stop())

    def result(self) -> Run:
        try:
            return self.outcome.result()
        except KeyboardInterrupt:
            self.cancel().result()
            raise

    async def aresult(self) -> Run:
        try:
            return await asyncio.shield(asyncio.wrap_future(self.outcome))
        except asyncio.CancelledError:
            await asyncio.wrap_future(self.cancel())
            raise
