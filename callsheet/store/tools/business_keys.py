"""`once_per` keys: reserved before a write's intent, then done or released."""

import asyncio
from dataclasses import dataclass
from typing import Any, Self

from callsheet.store.archive.archive import Archive
from callsheet.store.archive.keys import ArchivedKeys
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Argument, Connection
from callsheet.store.redis.replicas import Replicas


@dataclass(frozen=True)
class Holder:
    run_id: str
    call: int

    def __str__(self) -> str:
        return f"{self.run_id}:{self.call}"

    @classmethod
    def parsed(cls, stored: bytes) -> Self:
        run_id, _, call = stored.decode().partition(":")
        return cls(run_id, int(call))


class BusinessKeys:
    """Each change waits for the replicas, since a journal is about to say that it was made."""

    def __init__(
        self, connection: Connection, keys: Keys, archive: Archive | None, replicas: Replicas
    ) -> None:
        self._redis, self._keys, self._replicas = connection, keys, replicas
        self._archived = ArchivedKeys(connection, keys, archive, "once")

    async def reserve(self, key: str, claimant: Holder | None) -> tuple[Holder, bool] | None:
        """Who holds the key now, which is any claimant if it was free, and whether it is done."""
        name = self._keys.tagged("once", key)

        def ask() -> asyncio.Future[tuple[Any, list[int]]]:
            return asyncio.gather(
                self._redis.script("reserve", name, str(claimant))
                if claimant
                else self._redis.command("HMGET", name, "state", "holder"),
                self._archived.bits(key),
            )

        ours = str(claimant).encode()
        (state, holder), bits = await self._replicas.durably(ask, lambda got: got[0][1] == ours)
        if state != b"done" and (earlier := await self._archived.get(key, bits)):
            if claimant:
                await self.settle(key, claimant, done=False)
            return Holder.parsed(earlier), True
        return (Holder.parsed(holder), state == b"done") if holder else None

    async def used(self, keys: list[str]) -> set[str]:
        """Those that are reserved or done."""
        found = await asyncio.gather(*(self.reserve(key, None) for key in keys))
        return {key for key, held in zip(keys, found, strict=True) if held}

    async def settle(self, key: str, holder: Holder, done: bool) -> None:
        await self._replicas.durably(lambda: self._settle(key, str(holder), int(done)))

    async def free(self, key: str, holder: Holder) -> None:
        """Its write has been undone."""
        await self._replicas.durably(lambda: self._settle(key, str(holder), "free"))
        await self._archived.remove(key, str(holder).encode())

    def _settle(self, key: str, holder: Argument, how: Argument) -> asyncio.Future[Any]:
        return self._redis.script("settle", self._keys.tagged("once", key), holder, how)

    async def move_out(self, cursor: int) -> int:
        """Archive the done keys of archived runs, on one page of a scan. Returns the cursor."""
        pattern, done = self._keys.tagged("once", "*"), {}
        after, names = await self._redis.command("SCAN", cursor, "MATCH", pattern, "COUNT", 500)

        async def look(name: bytes) -> None:
            state, holder = await self._redis.command("HMGET", name, "state", "holder")
            if state == b"done":
                run = self._keys.run(Holder.parsed(holder).run_id)
                if not await self._redis.command("EXISTS", run):
                    done[name.decode()[pattern.index("*") : -1]] = holder

        await asyncio.gather(*map(look, names))
        await self._archived.put(done)
        await asyncio.gather(*(self._settle(key, holder, "free") for key, holder in done.items()))
        return int(after)
