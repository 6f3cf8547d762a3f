"""What erased and expired runs have used. It is kept beside the index, which can be rebuilt."""

import asyncio
import secrets
from collections.abc import Collection
from typing import NamedTuple

from pydantic import TypeAdapter

from callsheet.base.values import digest
from callsheet.store.archive.archive import Archive
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection


class Removed(NamedTuple):
    """A stored format, with nothing of the user's.

    `mark` lets a run count only once. `prefix` is the start of its id, to find any row of it by.
    """

    mark: str
    prefix: str
    day: int
    tenant: str
    crew: str
    models: dict[str, tuple[int, ...]]


_BATCH = TypeAdapter(list[Removed])


def mark_of(run_id: str) -> str:
    return digest("usage", run_id)


def as_stored(runs: list[Removed]) -> tuple[str, bytes]:
    return secrets.token_hex(16), _BATCH.dump_json(runs)


class RemovedUsage:
    """In batches: files of the archive, or else fields in Redis, which then has all runs anyway."""

    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None) -> None:
        self._redis, self._key, self._archive = connection, f"{keys.shard()}usage", archive

    async def add(self, runs: list[Removed]) -> None:
        if runs and self._archive:
            await asyncio.to_thread(self._archive.put_usage, *as_stored(runs))
        elif runs:
            await self._redis.command("HSET", self._key, *as_stored(runs))

    async def batches(self, known: Collection[str]) -> list[str]:
        names = [each.decode() for each in await self._redis.command("HKEYS", self._key)]
        names += await asyncio.to_thread(self._archive.usage_batches) if self._archive else []
        return [each for each in names if each not in known]

    async def read(self, batch: str) -> list[Removed]:
        data = await self._redis.command("HGET", self._key, batch)
        if not data and self._archive:
            data = await asyncio.to_thread(self._archive.get_usage, batch)
        return _BATCH.validate_json(data)
