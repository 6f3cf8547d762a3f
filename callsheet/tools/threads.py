"""Running users' code away from the executor's own loop, so that it can stall nothing."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from callsheet.tools.caller import CALLER

_STALLED_SECONDS = 0.1
_MAX_LOOPS = 64


class Escaped(Exception):
    """A tool raised something, such as SystemExit, that would end an event loop."""


def _settle(future: Future[Any], result: Any, error: BaseException | None) -> None:
    with contextlib.suppress(InvalidStateError):  # Nobody is waiting any more.
        if error is None:
            future.set_result(result)
        elif isinstance(error, Exception) and not isinstance(error, StopIteration):
            future.set_exception(error)
        else:
            escaped = Escaped()
            escaped.__cause__ = error
            future.set_exception(escaped)


async def in_thread(function: Callable[[], Any]) -> Any:
    """A thread of its own: with a pool, enough hung calls would block every later one."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            _settle(future, function(), None)
        except BaseException as error:
            _settle(future, None, error)

    threading.Thread(target=work, daemon=True, name="callsheet-tool").start()
    return await asyncio.wrap_future(future)


class ToolLoops:
    """Async tools share one event loop, so that they can share clients and locks.

    If a tool blocks that loop, new calls go to a spare one until it is free again. The
    tools of a run with `deps` use the loop that awaits the run, if one does.
    """

    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []
        self._stalled: set[int] = set()

    def _loop(self, index: int) -> asyncio.AbstractEventLoop:
        if index == len(self._loops):
            self._loops.append(loop := asyncio.new_event_loop())
            threading.Thread(
                target=_serve, args=[loop], daemon=True, name="callsheet-tools"
            ).start()
        return self._loops[index]

    async def run(self, function: Callable[[], Awaitable[Any]]) -> Any:
        result: Future[Any] = Future()
        outcome = asyncio.wrap_future(result)
        try:
            if (own := CALLER.get().loop) and own.is_running():
                asyncio.run_coroutine_threadsafe(_run(function, result), own)
                return await outcome
            while True:
                index = next((i for i in range(_MAX_LOOPS) if i not in self._stalled), 0)
                ticket: Future[None] = Future()  # Either the loop takes it, or we take it back.
                started = self._started(index, ticket, function, result)
                asyncio.run_coroutine_threadsafe(started, self._loop(index))
                await asyncio.wait([outcome], timeout=_STALLED_SECONDS)
                self._stalled.add(index)  # Before the ticket goes, or a wake-up could be missed.
                if not ticket.cancel():
                    self._stalled.discard(index)
                    return await outcome
        finally:
            outcome.cancel()

    async def _started(
        self,
        index: int,
        ticket: Future[None],
        function: Callable[[], Awaitable[Any]],
        result: Future[Any],
    ) -> None:
        taken = ticket.set_running_or_notify_cancel()
        self._stalled.discard(index)
        if taken:
            await _run(function, result)

    def close(self) -> None:
        for loop in self._loops:
            loop.call_soon_threadsafe(loop.stop)


async def _run(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    if result.cancelled() or not (task := asyncio.current_task()):
        return
    loop = asyncio.get_running_loop()
    result.add_done_callback(lambda f: f.cancelled() and loop.call_soon_threadsafe(task.cancel))
    try:
        _settle(result, await function(), None)
    except BaseException as error:
        _settle(result, None, error)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
