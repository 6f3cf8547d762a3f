"""`once_per` keys: reserved before a write's intent, then done or released."""

import asyncio
from dataclasses import dataclass

from callsheet.store.connection import Connection
from callsheet.store.keys import Keys


@dataclass(frozen=True)
class Holder:
    run_id: str
    call: int

    def __str__(self) -> str:
        return f"{self.run_id}:{self.call}"


class BusinessKeys:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def reserve(self, key: str, claimant: Holder | None) -> tuple[Holder, bool] | None:
        """Who holds the key now, which is any claimant if it was free, and whether it is done."""
        name = self._keys.tagged("once", key)
        state, holder = await (
            self._redis.script("reserve", name, str(claimant))
            if claimant
            else self._redis.command("HMGET", name, "state", "holder")
        )
        if not holder:
            return None
        run_id, _, call = holder.decode().partition(":")
        return Holder(run_id, int(call)), state == b"done"

    async def used(self, keys: list[str]) -> set[str]:
        """Those that are reserved or done."""
        asked = [self._redis.command("EXISTS", self._keys.tagged("once", key)) for key in keys]
        return {key for key, found in zip(keys, await asyncio.gather(*asked), strict=True) if found}

    async def settle(self, key: str, holder: Holder, done: bool) -> None:
        await self._redis.script("settle", self._keys.tagged("once", key), str(holder), int(done))

    async def free(self, key: str, holder: Holder) -> None:
        """Its write has been undone."""
        await self._redis.script("settle", self._keys.tagged("once", key), str(holder), "free")
