"""The threads of conversations whose runs have all left Redis. They are read where they lie."""

import asyncio
import time
from collections.abc import Mapping

from callsheet.base.values import Frozen
from callsheet.contracts.chat.threads import MAX_SEGMENTS
from callsheet.store.archive.archive import THREADS, Archive
from callsheet.store.archive.keys import ArchivedKeys
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

Entries = list[tuple[bytes, list[bytes]]]  # As XRANGE gives them.


class _File(Frozen):
    expires: int  # In ms, as it would have in Redis.
    entries: Entries


class ArchivedThreads:
    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None) -> None:
        self._redis, self._shard = connection, keys.shard()
        self._files = ArchivedKeys(connection, keys, archive, THREADS)

    async def entries(self, talk: str) -> Entries:
        """All of a thread: what the archive has, and then what Redis has."""
        newer = self._redis.command("XRANGE", f"{self._shard}thread:{talk}", "-", "+")
        return await self._whole(talk, *await asyncio.gather(newer, self._files.bits(talk)))

    async def _whole(self, talk: str, newer: Entries, bits: list[int]) -> Entries:
        if not (stored := await self._files.get(talk, bits)):
            return newer
        older = _File.model_validate_json(stored)
        went_on = int(newer[0][0].partition(b"-")[0]) if newer else time.time() * 1000
        if went_on > older.expires:
            return newer
        return list(dict([*older.entries, *newer]).items())[-MAX_SEGMENTS:]

    async def move(self, users: Mapping[str, str]) -> None:
        """Of these conversations, each with its user's digest, the threads that are idle."""
        idle, files = {}, {}

        async def read(talk: str) -> None:
            if found := await self._redis.script("idle_thread", self._shard, talk, users[talk]):
                entries = await self._whole(talk, found[1], await self._files.bits(talk))
                files[talk] = _File(expires=found[0], entries=entries).model_dump_json().encode()
                idle[talk] = entries[-1][0]

        await asyncio.gather(*map(read, users))
        await self._files.put(files)
        drop = (("idle_thread", self._shard, x, users[x], last) for x, last in idle.items())
        await asyncio.gather(*(self._redis.script(*each) for each in drop))
