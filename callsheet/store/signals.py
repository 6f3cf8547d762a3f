"""Hints that something changed in Redis, over one shared subscription.

A hint can be lost, so whoever waits for one also looks again after a while.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from redis.asyncio import Redis
from redis.exceptions import RedisError

Listener = Callable[[str], object]


class Signals:
    def __init__(self, redis: Redis) -> None:
        self._pubsub = redis.pubsub(ignore_subscribe_messages=True)
        self._listeners: dict[str, list[Listener]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def listen(self, channel: str, listener: Listener) -> AsyncIterator[None]:
        listeners = self._listeners.setdefault(channel, [])
        listeners.append(listener)
        try:
            if len(listeners) == 1:
                await self._sync(channel)
            self._reader = self._reader or asyncio.create_task(self._read())
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[channel]
                await self._sync(channel)

    async def _sync(self, channel: str) -> None:
        async with self._changing:
            with contextlib.suppress(RedisError):
                wanted = channel in self._listeners
                await (self._pubsub.subscribe if wanted else self._pubsub.unsubscribe)(channel)

    async def _read(self) -> None:
        while True:
            try:
                message = await self._pubsub.get_message(timeout=None)
            except (RedisError, RuntimeError):  # The latter if it has never been connected.
                await asyncio.sleep(0.5)
                for channel in list(self._listeners):
                    await self._sync(channel)
                continue
            for listener in self._listeners.get(message["channel"].decode(), ()) if message else ():
                listener(message["data"].decode(errors="replace"))

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])
        await self._pubsub.aclose()


async def rung(bell: asyncio.Event, at_most: float) -> None:
    """Wait for the bell, or for `at_most` seconds, and reset it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await bell.wait()
    bell.clear()
