"""Work that belongs to no run's runner: locks that expire, the ended runs, and the counters."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired

ARCHIVING, _WANTED = "archiving", "archiving:wanted"
_ARCHIVING_SECONDS = 20
_TRY_SECONDS = 0.03
GENERATION, GENERATION_SECONDS = "shift", 30
"""The lock on working the queue. Its holder is the set of actors of one start of a service."""


class Maintenance:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._shard = connection, keys.shard()
        self._turn = asyncio.Lock()

    async def hold(self, lock: str, name: str, seconds: float, force: bool = False) -> bool:
        """Take or keep a lock for some seconds. 0 seconds gives it up."""
        arguments = (name, int(seconds * 1000), int(force))
        return bool(await self._redis.script("hold", self._shard + lock, *arguments))

    async def holder(self, lock: str) -> str | None:
        name = await self._redis.command("GET", self._shard + lock)
        return name.decode() if name else None

    @contextlib.asynccontextmanager
    async def archive_lock(self) -> AsyncIterator[None]:
        """For whatever moves data between Redis and the archive, or removes it from both."""
        name = secrets.token_hex(8)

        async def keep() -> None:
            while True:
                await asyncio.sleep(_ARCHIVING_SECONDS / 10)
                with contextlib.suppress(Unavailable):
                    await self.hold(ARCHIVING, name, _ARCHIVING_SECONDS)

        async with self._turn:
            if await self.holder(_WANTED):  # Or a busy archiver would let nobody else have it.
                await asyncio.sleep(2 * _TRY_SECONDS)
            keeping = None
            try:
                while not await self.hold(ARCHIVING, name, _ARCHIVING_SECONDS):
                    await self.hold(_WANTED, name, 5 * _TRY_SECONDS, force=True)
                    await asyncio.sleep(_TRY_SECONDS)
                keeping = asyncio.create_task(keep())
                yield
            finally:
                if keeping:
                    await cancel_and_wait(keeping)
                with contextlib.suppress(Unavailable, TimeoutError):
                    await asyncio.wait_for(self.hold(ARCHIVING, name, 0), 1)

    async def ended_before(self, moment: float, skip: int, limit: int) -> list[str]:
        run_ids = await self._redis.command(
            "ZRANGE", f"{self._shard}ended", "-inf", moment * 1000, "BYSCORE", "LIMIT", skip, limit
        )
        return [each.decode() for each in run_ids]

    async def count(self, series: str, amount: int = 1) -> None:
        await self._redis.command("HINCRBYFLOAT", f"{self._shard}metrics", series, amount)

    async def counts(self) -> dict[bytes, float]:
        stored = paired(await self._redis.command("HGETALL", f"{self._shard}metrics"))
        return {series: float(value) for series, value in stored.items()}
