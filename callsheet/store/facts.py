"""A user's facts, under a digest of their tenant and name."""

from typing import Literal

from callsheet.contracts.runs import Fact
from callsheet.store.connection import Connection
from callsheet.store.keys import Keys

CAPACITY = 1000


class Facts:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def of(self, tenant: str, user: str) -> dict[str, Fact]:
        stored = await self._redis.command("HVALS", self._keys.user(tenant, user, "facts"))
        return {fact.key: fact for fact in map(Fact.model_validate_json, stored)}

    async def swap(
        self, tenant: str, user: str, key: str, seen: Fact | None, fact: Fact | None
    ) -> Literal["set", "changed", "full"]:
        """Replace or remove a fact, unless someone else has since it was `seen`."""
        texts = [each.model_dump_json() if each else "" for each in (seen, fact)]
        name = self._keys.user(tenant, user, "facts")
        verdict: Literal["set", "changed", "full"] = (
            await self._redis.script("swap", name, key, *texts, CAPACITY)
        ).decode()
        return verdict
