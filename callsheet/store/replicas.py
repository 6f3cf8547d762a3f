"""Waiting for Redis's replicas, so that a failover loses nothing that someone was told of."""

import asyncio
import contextlib
import os
import time

from callsheet.base.errors import Unavailable
from callsheet.store.connection import Connection
from callsheet.store.keys import Keys

_CATCH_UP_MS = 1000


class Replicas:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys
        self._counts, self._counted_at, self._counting = (0, 0), float("-inf"), asyncio.Lock()

    async def counts(self) -> tuple[int, int]:
        """How many there are, and the most ever seen."""
        if stated := os.environ.get("CALLSHEET_REDIS_REPLICAS"):
            return int(stated), int(stated)
        async with self._counting:
            if time.monotonic() - self._counted_at > 5:
                key, info = self._keys.tagged("replicas"), await self._redis.info("replication")
                await self._redis.command(
                    "ZADD", key, "GT", now := info.get("connected_slaves", 0), "most"
                )
                self._counts = int(now), int(await self._redis.command("ZSCORE", key, "most"))
                self._counted_at = time.monotonic()
        return self._counts

    async def catch_up(self) -> None:
        """Give them a second to get all that has been written, which stands whether they do."""
        with contextlib.suppress(Unavailable):
            if count := (await self.counts())[0]:
                # WAIT covers its own connection's last write, and with it all that came before.
                fence = f"{self._keys.shard()}fence"
                await self._redis.apart(("INCR", fence), ("WAIT", count, _CATCH_UP_MS))
