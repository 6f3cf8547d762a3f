"""A user's facts, under a digest of their tenant and name. This is a stored format.

Each key's value is four parts, a line each: its terms, the time of its newest fact, its history as
JSON, and the embedder's name and vector. So a search reads the JSON of only those that it finds.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from callsheet.contracts.memory import FactHistory
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

CAPACITY = 1000


class Stored(NamedTuple):
    terms: bytes = b""
    at: bytes = b"0"
    json: bytes = b"{}"
    vector: bytes = b""

    @property
    def history(self) -> FactHistory:
        return FactHistory.model_validate_json(self.json)


class Table(NamedTuple):
    """All of a user's values, a column for each part."""

    terms: Sequence[bytes] = ()
    at: Sequence[bytes] = ()
    json: Sequence[bytes] = ()
    vector: Sequence[bytes] = ()

    def row(self, index: int) -> Stored:
        return Stored._make(column[index] for column in self)


class Facts:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def of(self, tenant: str, user: str) -> Table:
        values = await self._redis.command("HVALS", self._keys.user(tenant, user, "facts"))
        return Table(*zip(*[each.split(b"\n", 3) for each in values], strict=True))

    async def get(self, tenant: str, user: str, key: str) -> Stored | None:
        value = await self._redis.command("HGET", self._keys.user(tenant, user, "facts"), key)
        return Stored._make(value.split(b"\n", 3)) if value else None

    async def swap(
        self, tenant: str, user: str, key: str, seen: Stored | None, new: Stored | None
    ) -> Literal["set", "changed", "full"]:
        """Replace or remove a key's value, unless someone else has since it was `seen`."""
        texts = [b"\n".join(each or ()) for each in (seen, new)]
        name = self._keys.user(tenant, user, "facts")
        verdict: Literal["set", "changed", "full"] = (
            await self._redis.script("swap", name, key, *texts, CAPACITY)
        ).decode()
        return verdict

    async def remove(self, tenant: str, user: str, key: str | None) -> bool:
        """Without a `key`, all of them and the user's cached results. Says if there were any."""
        facts, *cache = (self._keys.user(tenant, user, p) for p in ("facts", "cache", "cache:ages"))
        command = ("HDEL", facts, key) if key else ("DEL", facts, *cache)
        return bool(await self._redis.command(*command))
