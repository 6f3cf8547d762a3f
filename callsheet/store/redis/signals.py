"""Hints that something changed in Redis, over one shared subscription.

A hint can be lost, so whoever waits for one also looks again after a while.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from callsheet.base.tasks import cancel_and_wait
from callsheet.store.redis.primary import Primary

Listener = Callable[[str], object]


class Signals:
    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._subscribed: tuple[Redis, PubSub] | None = None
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

    async def _subscription(self) -> PubSub:
        """After a failover it is a new one. The old one is closed with its client."""
        client = await self._primary.client()
        if not self._subscribed or self._subscribed[0] is not client:
            self._subscribed = client, client.pubsub(ignore_subscribe_messages=True)
        return self._subscribed[1]

    async def _sync(self, channel: str) -> None:
        with contextlib.suppress(RedisError, TimeoutError):
            async with self._changing, self._primary.timeout(None):
                pubsub, wanted = await self._subscription(), channel in self._listeners
                await (pubsub.subscribe if wanted else pubsub.unsubscribe)(channel)

    async def _read(self) -> None:
        while True:
            # RuntimeError says that it has never been connected.
            with contextlib.suppress(RedisError, TimeoutError, RuntimeError):
                async with self._primary.timeout(None):
                    async with self._changing:
                        pubsub = await self._subscription()
                        if self._listeners:
                            await pubsub.subscribe(*self._listeners)
                    await self._pass_on(pubsub)
            await asyncio.sleep(0.5)

    async def _pass_on(self, pubsub: PubSub) -> None:
        while True:
            message = await pubsub.get_message(timeout=None)
            if message and (topics := self._listeners.get(message["channel"].decode())):
                said = message["data"].decode(errors="replace")
                for listener in [*topics.get(None, ()), *topics.get(said, ())]:
                    listener(said)

    async def close(self) -> None:
        if self._reader:
            await cancel_and_wait(self._reader)
        if self._subscribed:
            await self._subscribed[1].aclose()


async def wait_for_hint(hint: asyncio.Event, at_most: float) -> bool:
    """Wait for the event, or for `at_most` seconds, and reset it. Says whether it came."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most):
            await hint.wait()
    came = hint.is_set()
    hint.clear()
    return came
