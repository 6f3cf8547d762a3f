"""`once_per` keys: reserved before a write's intent, then done or released."""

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

    async def reserve(self, key: str, claimant: Holder) -> tuple[Holder, bool]:
        """Who holds the key now, which is the claimant if it was free, and whether it is done."""
        name = self._keys.tagged("once", key)
        state, holder = await self._redis.script("reserve", name, str(claimant))
        run_id, _, call = holder.decode().partition(":")
        return Holder(run_id, int(call)), state == b"done"

    async def settle(self, key: str, holder: Holder, done: bool) -> None:
        await self._redis.script("settle", self._keys.tagged("once", key), str(holder), int(done))
