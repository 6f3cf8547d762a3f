"""Each tool's breakers, limits and last minute, shared by all of a cluster's executors."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from callsheet.base.values import digest
from callsheet.contracts.runs import DEFAULT_TENANT, ToolHealth
from callsheet.contracts.tools import Health, ToolSpec
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired

TRIPPED = "tripped"
"""The name of the `ExpiringSet` of the tools that have a breaker open, for any tenant."""
_BUCKET_SECONDS = 10
_SLOT_MARGIN_SECONDS = 5
_MOST_NAMED = 100


class Try(NamedTuple):
    spec: ToolSpec
    tenant: str
    ticket: str


class ToolHealths:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def admit(self, this: Try, waited: float = 0) -> float | None:
        """0 if the try may start, or else seconds to wait, or None if a breaker is open."""
        spec = this.spec
        gap = 1000 / spec.max_per_second if spec.max_per_second else 0
        hold = int((spec.timeout + _SLOT_MARGIN_SECONDS) * 1000)
        wait = await self._redis.script(
            "admit",
            self._keys.tagged("tool", spec.name),
            *(this.ticket, digest(this.tenant), spec.max_concurrent or 0),
            *(gap, hold, int(waited * 1000)),
        )
        return None if wait < 0 else float(wait / 1000)

    async def is_open(self, name: str, tenant: str) -> bool:
        """Whether a breaker would refuse the tenant's try now."""
        key = self._keys.tagged("tool", name)
        return bool(await self._redis.script("admit", key, "", digest(tenant), 0, 0, 0, 0))

    def tried(
        self, this: Try, health: Health | None, seconds: float, shared: bool = False
    ) -> asyncio.Future[int]:
        """It is sent even if the reply is cancelled. That says whether a breaker has opened.

        A failure that is `shared` counts towards an outage for all tenants.
        """
        spec = this.spec
        return self._redis.script(
            "tried",
            self._keys.tagged("tool", spec.name),
            *(this.ticket, digest(this.tenant), health or "", round(seconds * 1000)),
            *(spec.breaker.failures, int(spec.breaker.seconds * 1000), int(shared), this.tenant),
            urgent=health != "ok" or bool(spec.max_concurrent),
        )

    async def of(
        self, name: str, tenant: str = DEFAULT_TENANT, operator: bool = False
    ) -> ToolHealth:
        """With the tenant's own breaker if that has opened, and else the one for all."""
        key, now = self._keys.tagged("tool", name), time.time()
        newest = int(now // _BUCKET_SECONDS)
        own, for_all, *buckets = await asyncio.gather(
            self._redis.command("HMGET", f"{key}:tenant:{digest(tenant)}", "open_until", "probe"),
            self._redis.command("HMGET", key, "open_until", "probe"),
            *(self._redis.command("HGETALL", f"{key}:{newest - age}") for age in range(7)),
        )
        until, probe = own if own[0] else for_all
        counts: Counter[str] = Counter()
        for bucket in buckets:
            counts.update({field.decode(): int(n) for field, n in paired(bucket).items()})
        seconds, tries = counts.pop("ms", 0) / 1000, counts.total()
        probing = until and (probe or int(until) <= now * 1000)
        latest = ("+inf", int(now * 1000), "BYSCORE", "REV", "LIMIT", 0, _MOST_NAMED)
        open_for = await self._redis.command("ZRANGE", f"{key}:open", *latest) if operator else ()
        return ToolHealth(
            name=name,
            breaker="probing" if probing else "open" if until else "closed",
            open_for=sorted(each.decode() for each in open_for),
            mean_seconds=seconds / tries if tries else None,
            **{each: counts[each] for each in ("ok", "refused", "failed")},
        )
