"""What the webhook has yet to be sent. append.lua adds to it."""

from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection


class Outbox:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._key = connection, f"{keys.shard()}outbox"

    async def take(self, seconds: float, limit: int) -> tuple[int, list[str]]:
        """A ticket, and the entries that are due. Unless finished, they are again in `seconds`."""
        ticket, due = await self._redis.script("outbox_take", self._key, int(seconds * 1000), limit)
        return ticket, [each.decode() for each in due]

    async def finish(self, entry: str, ticket: int, again_in: float | None) -> None:
        delay = "" if again_in is None else int(again_in * 1000)
        await self._redis.script("outbox_finish", self._key, entry, ticket, delay)
