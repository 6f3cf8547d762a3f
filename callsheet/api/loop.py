"""An event loop in a thread of its own, so that any thread or notebook can use async code."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread:
    """What it is given to `enter` is left again, in reverse, by `close`."""

    def __init__(self) -> None:
        self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
        self._closing = threading.RLock()
        self._thread = threading.Thread(target=self._serve, daemon=True, name="callsheet")
        self._thread.start()
        self.exits = contextlib.ExitStack()
        self.exits.callback(self._thread.join)
        self.exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    @property
    def is_ours(self) -> bool:
        """False after a fork, which leaves the thread behind."""
        return self._pid == os.getpid()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.spawn(work)
        try:
            return future.result()
        finally:
            future.cancel()

    def enter(self, manager: contextlib.AbstractAsyncContextManager[T]) -> T:
        entered = self.call(manager.__aenter__())
        self.exits.callback(lambda: self.call(manager.__aexit__(None, None, None)))
        return entered

    def close(self) -> None:
        if self.is_ours:
            with self._closing:  # A second caller returns only once it is done, too.
                self.exits.close()
