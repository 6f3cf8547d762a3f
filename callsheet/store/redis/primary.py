"""The Redis that takes writes: the one in the URL, or whichever its Sentinels name."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import redis
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from callsheet.base.tasks import cancel_and_wait, run_blocking
from callsheet.store.redis.sentinel import SCHEMES, Sentinels

_WATCH_SECONDS = 0.5
_log = logging.getLogger(__name__)


def _client(url: str) -> Redis:
    client: Redis = Redis.from_url(
        url,
        protocol=2,
        socket_timeout=None,
        socket_connect_timeout=5,
        retry=Retry(NoBackoff(), 0),
    )
    return client


class Primary:
    """A primary that has been replaced can hang, or go on taking writes that will be thrown away.

    Neither closes a connection. So the Sentinels are watched, and all work on it is broken off.
    """

    def __init__(self, url: str) -> None:
        self.sentinels = Sentinels(url) if url.startswith(SCHEMES) else None
        self.url = "" if self.sentinels else url  # Of the server itself.
        self.replicas: int | None = None  # As in `Topology`.
        self._client = None if self.sentinels else _client(url)
        self._limits: set[asyncio.Timeout] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._asked, self._failure = asyncio.Event(), ""

    async def client(self) -> Redis:
        if self.sentinels and not self._client:
            self._watcher = self._watcher or asyncio.create_task(self._watch(self.sentinels))
            await self._asked.wait()
        if not self._client:
            raise redis.ConnectionError(self._failure)
        return self._client

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[None]:
        """Raises TimeoutError after `seconds`, or as soon as another server is the primary."""
        async with asyncio.timeout(seconds) as limit:
            self._limits.add(limit)
            try:
                yield
            finally:
                self._limits.discard(limit)

    async def _watch(self, sentinels: Sentinels) -> None:
        epoch = 0
        while True:
            former = self._client
            try:
                found = await sentinels.topology()
                if found.epoch >= epoch or found.replicas is not None:  # Not a stale few.
                    if found.url != self.url:
                        self.url, self._client = found.url, _client(found.url)
                    epoch = found.epoch
                self.replicas = found.replicas
            except (redis.ConnectionError, ValueError) as error:  # The last one named may be well.
                self.replicas, self._failure = None, str(error)
            self._asked.set()
            if not former or former is self._client:
                await asyncio.sleep(_WATCH_SECONDS)
                continue
            _log.warning("Redis has a new primary.")
            for limit in self._limits:
                if not limit.expired():
                    limit.reschedule(0)
            try:
                await asyncio.sleep(_WATCH_SECONDS)
            finally:
                with contextlib.suppress(redis.RedisError):
                    await former.aclose()

    async def close(self) -> None:
        if self._watcher:
            await cancel_and_wait(self._watcher)
        if self.sentinels:
            await self.sentinels.close()
        if self._client:
            await self._client.aclose()


def blocking_client(url: str) -> redis.Redis:
    """For a short job outside the event loop. It stays with the primary that it finds."""

    async def found() -> str:
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback((sentinels := Sentinels(url)).close)
            return (await sentinels.topology()).url

    if url.startswith(SCHEMES):
        url = run_blocking(found())
    return redis.Redis.from_url(url, socket_timeout=60)
