"""Waiting for Redis's replicas, so that a failover loses nothing that someone was told of."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from callsheet.base.errors import Unavailable
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, info_fields, past_maxmemory

T = TypeVar("T")
_WAIT_MS = 1000
_FAILOVER_SECONDS = 10


class Acknowledged(NamedTuple):
    """So many `replicas` have all that was written. A promotion begins a new `history`."""

    replicas: int
    history: str


class Replicas:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys
        self._counts, self._counted_at, self._counting = (0, 0), float("-inf"), asyncio.Lock()
        self._next: dict[int, asyncio.Task[Acknowledged]] = {}
        self._turns = defaultdict[int, asyncio.Lock](asyncio.Lock)
        self.history = ""  # The primary's replication id, as last seen.

    @property
    def has_sentinels(self) -> bool:
        return self._redis.primary.sentinels is not None

    async def counts(self) -> tuple[int, int]:
        """How many there are, and the most ever seen."""
        async with self._counting:
            if time.monotonic() - self._counted_at > 5:
                key, info = self._keys.tagged("replicas"), await self._redis.info("replication")
                await self._redis.command(
                    "ZADD", key, "GT", now := info.get("connected_slaves", 0), "most"
                )
                self._counts = int(now), int(await self._redis.command("ZSCORE", key, "most") or 0)
                self._counted_at, self.history = time.monotonic(), info.get("master_replid", "")
        stated = os.environ.get("CALLSHEET_REDIS_REPLICAS")
        return (int(stated), int(stated)) if stated else self._counts

    async def promotable(self) -> int:
        """One that has dropped off may yet be promoted, unless Sentinels say that it is down."""
        most, up = (await self.counts())[1], self._redis.primary.replicas
        return most if up is None else min(most, up)

    async def wait(self, count: int) -> Acknowledged:
        """For up to a second. All who ask while one WAIT is under way share the next."""
        if count not in self._next:
            self._next[count] = asyncio.create_task(self._wait(count))
            self._next[count].add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._next[count])

    async def _wait(self, count: int) -> Acknowledged:
        async with self._turns[count]:
            del self._next[count]
            # WAIT covers its own connection's last write, and with it all that came before.
            _, replicas, info = await self._redis.apart(
                past_maxmemory(("INCR", f"{self._keys.shard()}fence")),
                ("WAIT", count, _WAIT_MS),
                ("INFO", "replication"),
            )
            self.history = info_fields(info).get("master_replid", "")
            return Acknowledged(replicas, self.history)

    async def durably(
        self, write: Callable[[], Awaitable[T]], wrote: Callable[[T], bool] = lambda _: True
    ) -> T:
        """Give the replicas a second to get it. After a failover meanwhile, `write` again."""
        if self.has_sentinels and not self.history:
            await self.counts()
        while True:
            history, reply = self.history, await write()
            stands = self._stands_with_sentinels if self.has_sentinels else self._stands
            if not wrote(reply) or await stands(history):
                return reply

    async def _stands(self, history: str) -> bool:
        with contextlib.suppress(Unavailable):
            if count := (await self.counts())[0]:
                history = history or self.history
                return (await self.wait(count)).history == history
        return True

    async def _stands_with_sentinels(self, history: str) -> bool:
        """Without its replicas, a write stands only on a primary that they vouch for."""
        primary, deadline = self._redis.primary, time.monotonic() + _FAILOVER_SECONDS
        while time.monotonic() < deadline:
            url, found = primary.url, await self.wait(await self.promotable())
            if found.history != history:
                return False
            vouched = primary.replicas is not None
            if url == primary.url and (vouched or found.replicas >= await self.promotable()):
                return True
        raise Unavailable("Redis lacks a replica, and its Sentinels do not vouch for it.")
