"""Hints that something changed in Redis, over one shared subscription.

A hint can be lost, so whoever waits for one also looks again after a while.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from redis.asyncio import Redis
from redis.exceptions import RedisError

from callsheet.base.tasks import cancel_and_wait

Listener = Callable[[str], object]


class Signals:
    def __init__(self, redis: Redis) -> None:
        self._pubsub = redis.pubsub(ignore_subscribe_messages=True)
        self._listeners: dict[str, dict[str | None, list[Listener]]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def listen(
        self, channel: str, listener: Listener, about: str | None = None
    ) -> AsyncIterator[None]:
        """With `about`, only that one message is heard."""
        first = channel not in self._listeners
        topics = self._listeners.setdefault(channel, {})
        topics.setdefault(about, []).append(listener)
        try:
            if first:
                await self._sync(channel)
            else:
                async with self._changing:  # The first listener may still be subscribing.
                    pass
            self._reader = self._reader or asyncio.create_task(self._read())
            yield
        finally:
            topics[about].remove(listener)
            if not topics[about]:
                del topics[about]
            if not topics:
                del self._listeners[channel]
                await asyncio.shield(self._sync(channel))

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
            if message and (topics := self._listeners.get(message["channel"].decode())):
                said = message["data"].decode(errors="replace")
                for listener in [*topics.get(None, ()), *topics.get(said, ())]:
                    listener(said)

    async def close(self) -> None:
        if self._reader:
            await cancel_and_wait(self._reader)
        await self._pubsub.aclose()


async def wait_for_hint(hint: asyncio.Event, at_most: float) -> bool:
    """Wait for the event, or for `at_most` seconds, and reset it. Says whether it came."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await hint.wait()
    came = hint.is_set()
    hint.clear()
    return came
