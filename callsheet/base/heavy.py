"""Keeping work that grows with someone's data off the event loop.

Small work runs where it is, and large work in a thread. That is enough for Python code, which lets
go of the GIL. From that thread, what is long or holds the GIL in C goes on to a worker process.
"""

import asyncio
import contextvars
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, TypeVar, cast
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from callsheet.base.sharing import Slots

T = TypeVar("T")
LARGE = 100_000  # Bytes. Going through this much JSON in Python takes some 10 ms.
_AT_ONCE = min(4, max(2, (os.cpu_count() or 1) // 2))
_PLACE = contextvars.ContextVar[Literal["loop", "thread"] | None]("place", default=None)
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, Slots] = WeakKeyDictionary()


class _TooHeavy(BaseException):
    """Not an error, so nothing on the way may handle it as one."""


def size_of(value: object) -> int:
    return len(to_json(value, bytes_mode="base64", fallback=lambda _: None))


async def off_loop(size: float, work: Callable[..., T], *args: Any) -> T:
    """`work` on data of that `size`. It must be safe to stop at `leave_loop` and start again."""
    if size < LARGE:
        token = _PLACE.set("loop")
        try:
            return work(*args)
        except _TooHeavy:
            pass
        finally:
            _PLACE.reset(token)
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    slots = _slots.setdefault(loop, Slots(_AT_ONCE, each=_AT_ONCE - 1))
    tenant = await slots.acquire()
    context.run(_PLACE.set, "thread")
    done = loop.run_in_executor(None, context.run, work, *args)

    def release(_: object) -> None:
        slots.release(tenant)  # Only now, since a cancel does not stop a thread.
        if not done.cancelled():
            done.exception()  # Its caller may be gone.

    done.add_done_callback(release)
    return await asyncio.shield(done)


def leave_loop() -> None:
    """For work that has turned out to be heavy. Under `off_loop`, it starts again in a thread."""
    if _PLACE.get() == "loop":
        raise _TooHeavy


def in_process(function: Callable[..., T], *args: Any) -> T:
    """Under `off_loop`, a worker process calls it. It goes by name, and its arguments by value."""
    leave_loop()
    if _PLACE.get() is None:
        return function(*args)
    from callsheet.base.process_pool import call

    result: T = call(function, args)
    return result


class unlocked_cache(cached_property[T]):
    """Before Python 3.12, a thread that fills a `cached_property` blocks it on every instance."""

    def __get__(self, instance: Any, owner: type | None = None) -> T:  # type: ignore[override]
        found: Any = self
        if instance is not None:
            found = vars(instance).setdefault(self.attrname, self.func(instance))
        return cast(T, found)
