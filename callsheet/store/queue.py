"""The queue of runs and the leases on them. Every claim raises a run's epoch."""

from collections.abc import Iterable
from dataclasses import dataclass

from callsheet.store.connection import Connection
from callsheet.store.keys import Keys

LEASE_SECONDS = 8.0


@dataclass(frozen=True)
class Lease:
    run_id: str
    epoch: int


class Queue:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys
        self.lease_seconds = LEASE_SECONDS

    @property
    def _milliseconds(self) -> int:
        return int(self.lease_seconds * 1000)

    async def claim(self, room: int) -> list[Lease]:
        claimed = await self._redis.script("claim", self._keys.shard(), room, self._milliseconds)
        return [Lease(run_id.decode(), epoch) for run_id, epoch in claimed]

    async def take(self, run_id: str) -> Lease | None:
        """Lease one run, even from its holder. None if it has ended or is waiting."""
        shard = self._keys.shard(run_id)
        epoch = await self._redis.script("take", shard, run_id, self._milliseconds)
        return Lease(run_id, epoch) if epoch else None

    async def renew(self, leases: Iterable[Lease]) -> tuple[list[str], list[str]]:
        """Returns the runs that are no longer ours, and those whose inbox is not empty."""
        held = [each for lease in leases for each in (lease.run_id, lease.epoch)]
        lost, mail = await self._redis.script(
            "renew", self._keys.shard(), self._milliseconds, *map(str, held)
        )
        return [each.decode() for each in lost], [each.decode() for each in mail]
