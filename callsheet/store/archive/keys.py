"""Keys of one kind that have left Redis: a file for each, and a Bloom filter that spares lookups.

A key leaves only after `put`. So whoever looks in Redis first, and then at the filter, finds it.
"""

import asyncio
from collections.abc import Mapping

from callsheet.base.values import digest
from callsheet.store.archive.archive import Archive
from callsheet.store.archive.marks import Mark
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import READ_BITS, Connection

_BITS = 2**23


def _offsets(name: str) -> list[int]:
    hashed = digest(name)
    return [int(hashed[at : at + 6], 16) % _BITS for at in (0, 6, 12)]


class ArchivedKeys:
    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None, kind: str):
        self._redis, self._archive, self._kind = connection, archive, kind
        self._mark = Mark(connection, keys, archive, kind)
        self._filter = self._mark.key

    def bits(self, name: str) -> asyncio.Future[list[int]]:
        asked = (part for at in _offsets(name) for part in ("GET", "u1", at))
        return self._redis.command(READ_BITS, self._filter, *asked)

    async def get(self, name: str, bits: list[int]) -> bytes | None:
        if not all(bits):
            return None
        archive = self._archive
        found = await asyncio.to_thread(archive.get_key, self._kind, name) if archive else None
        if found is None:
            await self._mark.require()
        return found

    async def put(self, values: Mapping[str, bytes]) -> None:
        if not (self._archive and values):
            return
        await self._mark.require()
        await asyncio.to_thread(self._archive.put_keys, self._kind, values)
        await self._mark.set()
        parts = [x for name in values for at in _offsets(name) for x in ("SET", "u1", at, 1)]
        for start in range(0, len(parts), 4000):  # On a full Redis, Lua has to unpack them.
            await self._redis.command("BITFIELD", self._filter, *parts[start : start + 4000])

    async def remove(self, name: str, value: bytes) -> None:
        if self._archive and await self.get(name, await self.bits(name)) == value:
            await asyncio.to_thread(self._archive.remove_key, self._kind, name)
