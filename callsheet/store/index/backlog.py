"""What the index has yet to hear of, and where it stands. All of this is in Redis."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from callsheet.base.values import digest
from callsheet.store.index.terms import facet
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, counted, flat, paired


@dataclass(frozen=True)
class IndexState:
    """`build` and `writes` tell the index that has taken the backlog from another, or a backup.

    `missed` goes up whenever there are runs that are neither in the index nor in the backlog.
    """

    build: str | None
    writes: int
    missed: int
    scanned: int  # What `missed` was when the last whole scan began.
    expired: str  # Runs that ended before this time have been deleted, and their rows have not.
    erasures: dict[str, str]  # By the user's digest, a ticket and the terms of their runs.
    due: int  # Runs that have ended or wait, and are not yet indexed.
    run_ids: list[str]

    @property
    def is_whole(self) -> bool:
        return bool(self.build) and self.missed == self.scanned


class Change(NamedTuple):
    run_id: str
    status: str  # Empty if it has left Redis.
    events: int
    has_written: bool
    record: bytes


class Backlog:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._shard, self._key = connection, keys.shard(), f"{keys.shard()}index"

    async def state(self, limit: int = 0, unfinished: bool = False) -> IndexState:
        """Runs that are at work change all the time, so only a query asks for the `unfinished`."""
        (build, *counts, expired), erasures, due, run_ids = await self._redis.script(
            "index_state", self._shard, int(unfinished), limit
        )
        writes, missed, scanned = (int(each or 0) for each in counts)
        return IndexState(
            *(build and build.decode(), writes, missed, scanned, (expired or b"").decode()),
            erasures={user.decode(): each.decode() for user, each in paired(erasures).items()},
            due=due,
            run_ids=[each.decode() for each in run_ids],
        )

    async def read(self, run_ids: Iterable[str]) -> list[Change]:
        found = await self._redis.script("index_read", self._shard, *run_ids)
        return [Change(run_id.decode(), status.decode(), *rest) for run_id, status, *rest in found]

    async def done(
        self, build: str, writes: int, changes: Iterable[Change] = (), **fields: int
    ) -> None:
        runs = counted(x for each in changes for x in (each.run_id, each.status, each.events))
        await self._redis.script("index_done", self._shard, build, writes, *runs, *flat(fields))

    async def begin(self, build: str) -> None:
        """From now on the backlog is for this new, empty index."""
        await self._redis.command("HSET", self._key, "build", build, "writes", 0, "scanned", -1)

    async def disown(self) -> None:
        """Whichever index is used next starts afresh."""
        await self._redis.command("HDEL", self._key, "build")

    async def drop(self) -> None:
        parts = ("", ":backlog", ":records", ":archived", ":erasures")
        await self._redis.command("UNLINK", *(self._key + each for each in parts))

    async def erase(self, tenant: str, user: str) -> None:
        """Ask for a user's rows to go, once their runs have."""
        wanted = f"{secrets.token_hex(8)} {facet('tenant', tenant)} {facet('user', user)}"
        await self._ask(f"{self._key}:erasures", digest(tenant, user), wanted)

    async def expire(self, ended_before: float) -> None:
        """Ask for the rows of the runs that the archive has deleted to go."""
        await self._ask(self._key, "expired", str(ended_before))

    async def _ask(self, key: str, field: str, value: str) -> None:
        await asyncio.gather(
            self._redis.command("DEL", f"{self._key}:archived"),  # The archive has all the others.
            self._redis.command("HSET", key, field, value),
        )

    async def removed(self, expired: str, erasures: Mapping[str, str]) -> None:
        await self._redis.script("index_removed", self._shard, expired, *flat(erasures))
