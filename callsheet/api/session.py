"""A started runtime, on an event loop of its own, so that any thread or notebook can use it."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from callsheet.actors.desk import Desk, Watcher, cancel_run, new_caller
from callsheet.contracts.runs import Run
from callsheet.contracts.values import JsonObject

T = TypeVar("T")


class Session:
    """What it is given to `enter` is left again, in reverse, by `close`."""

    desk: Desk

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True, name="callsheet")
        self._thread.start()
        self.exits = contextlib.ExitStack()
        self.exits.callback(self._thread.join)
        self.exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.spawn(work).result()

    def enter(self, manager: contextlib.AbstractAsyncContextManager[T]) -> T:
        entered = self.call(manager.__aenter__())
        self.exits.callback(lambda: self.call(manager.__aexit__(None, None, None)))
        return entered

    def close(self) -> None:
        self.exits.close()

    async def drive(self, run_id: str, watcher: Watcher | None) -> Run:
        return await self.desk.drive(run_id, watcher)

    def start(
        self, crew: str | None, given: JsonObject, user: str | None, watcher: Watcher | None
    ) -> "Started":
        caller = new_caller(user)
        accepted = self.spawn(self.desk.submit(caller, crew, given))

        async def run() -> Run:
            await asyncio.wrap_future(accepted)
            return await self.drive(caller.run_id, watcher)

        return Started(self, caller.run_id, accepted, self.spawn(run()))


@dataclass(frozen=True)
class Started:
    """A run that is under way. Interrupting whoever waits for it cancels it."""

    session: Session
    id: str
    accepted: Future[None]
    outcome: Future[Run]

    def cancel(self) -> Future[Run]:
        """The run, once it has stopped. A write that has begun is seen through first."""

        async def stop() -> Run:
            await asyncio.wrap_future(self.accepted)
            await cancel_run(self.session.desk.store, self.id)
            run = await asyncio.wrap_future(self.outcome)
            return await self.session.desk.drive(self.id) if run.status == "waiting" else run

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
