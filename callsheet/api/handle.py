"""Seeing a run through from any thread, in the same way on every backend."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from callsheet.api.loop import LoopThread
from callsheet.base.errors import CallsheetError, Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.events import Entry, RunEnded, RunUndoing, UndoEnded
from callsheet.contracts.runs import Decision, Run, Submission
from callsheet.service.backend import Backend
from callsheet.tools.caller import CALLER, InlineCaller

Watcher = Callable[[Entry], object]
Reader = Callable[[Piece], object]
B = TypeVar("B", bound=Backend, covariant=True)
_NOBODY = InlineCaller()


async def _read(backend: Backend, run_id: str, reader: Reader) -> Run:
    async with contextlib.aclosing(backend.pieces(run_id)) as pieces:
        async for piece in pieces:
            reader(piece)
    assert piece.run
    return piece.run


async def watched(
    backend: Backend,
    run_id: str,
    watcher: Watcher | None,
    seen: int = 0,
    reader: Reader | None = None,
) -> Run:
    """The run once it ends or waits. `watcher` is given each event after the `seen` ones."""
    outcome = _read(backend, run_id, reader) if reader else backend.wait(run_id)
    if watcher is None:
        return await outcome

    async def relay() -> None:
        nonlocal seen
        async with contextlib.aclosing(backend.events(run_id, seen)) as entries:
            async for entry in entries:
                seen += 1
                watcher(entry)

    relaying = asyncio.create_task(relay())
    try:
        run = await outcome
    finally:
        await cancel_and_wait(relaying)
    if not relaying.cancelled():
        relaying.result()
    for entry in (await backend.trace(run_id))[seen:]:
        watcher(entry)
    return run


class BackendThread(Generic[B]):
    """A backend, and the loop that it lives on. Closing it closes the loop."""

    def __init__(self, loop: LoopThread, backend: B) -> None:
        self.loop, self.backend = loop, backend
        self.following: set[asyncio.Task[object]] = set()
        loop.exits.callback(lambda: loop.call(self._release_callers()))

    def start(
        self,
        wanted: Submission,
        watcher: Watcher | None = None,
        caller: InlineCaller = _NOBODY,
        reader: Reader | None = None,
    ) -> "RunHandle":
        async def begin() -> tuple[str, int]:
            return await self.backend.start(wanted), 0

        return RunHandle(self, begin, watcher, caller, reader)

    def resume(
        self,
        run_id: str,
        decision: Decision | None,
        watcher: Watcher | None = None,
        caller: InlineCaller = _NOBODY,
        reader: Reader | None = None,
    ) -> "RunHandle":
        async def begin() -> tuple[str, int]:
            seen = len(await self.backend.trace(run_id)) if watcher else 0
            if decision:
                await self.backend.decide(run_id, decision)
            elif await self._is_undone(run_id):
                await self.backend.decide(run_id, Decision(decision="retry"))  # Which is refused.
            return run_id, seen

        return RunHandle(self, begin, watcher, caller, reader)

    async def _is_undone(self, run_id: str) -> bool:
        if (await self.backend.get(run_id)).status not in ("failed", "cancelled"):
            return False
        undoing = False
        for event in (each.event for each in await self.backend.trace(run_id)):
            if isinstance(event, RunUndoing | RunEnded):
                undoing = isinstance(event, RunUndoing)
            elif undoing and isinstance(event, UndoEnded) and event.undone:
                return True
        return False

    async def _release_callers(self) -> None:
        """Before the actors stop, so that nobody asks them to take a run again."""
        for task in self.following:
            task.cancel()
        await asyncio.gather(*self.following, return_exceptions=True)

    def close(self) -> None:
        self.loop.close()


class RunHandle:
    """A run that is under way. Interrupting whoever waits for it cancels it."""

    def __init__(
        self,
        thread: BackendThread[Backend],
        begin: Callable[[], Awaitable[tuple[str, int]]],
        watcher: Watcher | None,
        caller: InlineCaller,
        reader: Reader | None,
    ) -> None:
        self._thread, self._backend, self._caller = thread, thread.backend, caller
        self._reader = reader
        self._id: Future[str | None] = Future()
        self.outcome = thread.loop.spawn(self._follow(begin, watcher))

    async def _follow(
        self, begin: Callable[[], Awaitable[tuple[str, int]]], watcher: Watcher | None
    ) -> Run:
        CALLER.set(self._caller)
        run_id, task = None, asyncio.current_task()
        assert task
        self._thread.following.add(task)
        try:
            try:
                run_id, seen = await begin()
            finally:
                self._id.set_result(run_id)
            return await watched(self._backend, run_id, watcher, seen, self._reader)
        except asyncio.CancelledError:
            left = f" Run {run_id} can be resumed." if run_id else ""
            raise Unavailable(f"The project was closed.{left}") from None
        finally:
            self._thread.following.remove(task)

    def cancel(self) -> Future[Run]:
        """The run, once it has stopped. A write that has begun is seen through first."""

        async def stop() -> Run:
            CALLER.set(self._caller)
            if run_id := await asyncio.wrap_future(self._id):
                await self._backend.cancel(run_id)
            run = await asyncio.wrap_future(self.outcome)
            return await self._backend.wait(run.id) if run.status == "waiting" else run

        return self._thread.loop.spawn(stop())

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
            with contextlib.suppress(CallsheetError):  # The caller has to see its cancellation.
                await asyncio.wrap_future(self.cancel())
            raise
