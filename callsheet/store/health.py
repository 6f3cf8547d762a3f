"""Each tool's breaker, limits and last minute, shared by all of a cluster's executors."""

import asyncio
import time
from collections import Counter

from callsheet.contracts.runs import ToolHealth
from callsheet.contracts.tools import Health, ToolSpec
from callsheet.store.connection import Connection, paired
from callsheet.store.keys import Keys

_BUCKET_SECONDS = 10
_SLOT_MARGIN_SECONDS = 5


class ToolHealths:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def admit(self, spec: ToolSpec, ticket: str) -> float | None:
        """0 if the try may start, or else seconds to wait, or None if the breaker is open."""
        gap = 1000 / spec.max_per_second if spec.max_per_second else 0
        hold = int((spec.timeout + _SLOT_MARGIN_SECONDS) * 1000)
        key = self._keys.tagged("tool", spec.name)
        wait = await self._redis.script("admit", key, ticket, spec.max_concurrent or 0, gap, hold)
        return None if wait < 0 else float(wait / 1000)

    def tried(
        self, spec: ToolSpec, ticket: str, health: Health | None, seconds: float
    ) -> asyncio.Future[int]:
        """It is sent even if the reply is cancelled. That says whether the breaker has opened."""
        breaker = spec.breaker
        return self._redis.script(
            "tried",
            self._keys.tagged("tool", spec.name),
            *(ticket, health or "", round(seconds * 1000)),
            *(breaker.failures, int(breaker.seconds * 1000)),
            urgent=health != "ok" or bool(spec.max_concurrent),
        )

    async def of(self, name: str) -> ToolHealth:
        key, now = self._keys.tagged("tool", name), time.time()
        newest = int(now // _BUCKET_SECONDS)
        (until, probe), *buckets = await asyncio.gather(
            self._redis.command("HMGET", key, "open_until", "probe"),
            *(self._redis.command("HGETALL", f"{key}:{newest - age}") for age in range(7)),
        )
        counts: Counter[str] = Counter()
        for bucket in buckets:
            counts.update({field.decode(): int(n) for field, n in paired(bucket).items()})
        seconds, tries = counts.pop("ms", 0) / 1000, counts.total()
        probing = until and (probe or int(until) <= now * 1000)
        return ToolHealth(
            name=name,
            breaker="probing" if probing else "open" if until else "closed",
            mean_seconds=seconds / tries if tries else None,
            **{each: counts[each] for each in ("ok", "refused", "failed")},
        )
