"""Working on one run's state, which is done off the loop once the run holds much data."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from callsheet.base.heavy import off_loop, size_of
from callsheet.contracts import events as e
from callsheet.engine import commands as c
from callsheet.engine.state import State
from callsheet.engine.steps import next_step
from callsheet.store.runs.chain import LARGE

T = TypeVar("T")
_WITH_DATA = (e.ToolReturned, e.AnswerProposed, e.CallsProposed, e.EventReceived)
_UNLOCKED = (c.AwaitPlace, c.ReleaseText)  # These fill the state's caches as they go.


class StateAccess:
    """Whoever changes the state, or has a thread read it, holds the `lock`."""

    def __init__(self, state: State, size: int) -> None:
        self._state, self._size = state, size  # The bytes of its large values.
        self.lock = asyncio.Lock()

    def note(self, event: e.Event) -> None:
        if isinstance(event, _WITH_DATA) and (size := size_of(event)) > LARGE:
            self._size += size

    async def next_step(self, under_way: Iterable[c.Command]) -> e.Event | list[c.Command]:
        """For the holder of the lock."""
        for command in under_way:
            if isinstance(command, _UNLOCKED):
                return next_step(self._state)
        return await off_loop(self._size, next_step, self._state)

    async def read(self, work: Callable[..., T], *args: Any) -> T:
        async with self.lock:
            return await off_loop(self._size, work, self._state, *args)
