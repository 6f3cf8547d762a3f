"""Keys of one kind that have left Redis: a file for each, and a Bloom filter that spares lookups.

A key leaves only after `put`. So whoever looks in Redis first, and then at the filter, finds it.
"""

import asyncio
from collections.abc import Mapping

from callsheet.base.values import digest
from callsheet.store.archive.archive import Archive, missing
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import READ_BITS, Connection

_BITS = 2**23


def _offsets(name: str) -> list[int]:
    hashed = digest(name)
    return [int(hashed[at : at + 6], 16) % _BITS for at in (0, 6, 12)]


class ArchivedKeys:
    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None, kind: str):
        self._redis, self._filter = connection, f"{keys.shard()}archived:{kind}"
        self._archive, self._kind = archive, kind

    def bits(self, name: str) -> asyncio.Future[list[int]]:
        asked = (part for at in _offsets(name) for part in ("GET", "u1", at))
        return self._redis.command(READ_BITS, self._filter, *asked)

    async def get(self, name: str, bits: list[int]) -> bytes | None:
        return await asyncio.to_thread(self._read, name) if all(bits) else None

    def _read(self, name: str) -> bytes | None:
        found = self._archive.get_key(self._kind, name) if self._archive else None
        if found is None:
            self._require_same_archive()
        return found

    def _require_same_archive(self) -> None:
        """One that is unmounted or replaced must not make a used key look free."""
        if not self._archive:
            raise missing(self._kind)
        self._archive.require_mark(self._kind)

    async def put(self, values: Mapping[str, bytes]) -> None:
        if not (self._archive and values):
            return
        if await self._redis.command("EXISTS", self._filter):
            await asyncio.to_thread(self._require_same_archive)
        await asyncio.to_thread(self._archive.put_keys, self._kind, values)
        parts = [x for name in values for at in _offsets(name) for x in ("SET", "u1", at, 1)]
        for start in range(0, len(parts), 4000):  # On a full Redis, Lua has to unpack them.
            await self._redis.command("BITFIELD", self._filter, *parts[start : start + 4000])

    async def remove(self, name: str, value: bytes) -> None:
        if self._archive and await self.get(name, await self.bits(name)) == value:
            await asyncio.to_thread(self._archive.remove_key, self._kind, name)
