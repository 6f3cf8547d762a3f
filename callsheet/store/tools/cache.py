"""A user's recent results of the tools that have a cache as their fallback."""

import time

from pydantic_core import from_json, to_json

from callsheet.base.values import Json
from callsheet.contracts.tools import CACHE_SECONDS
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

_CAPACITY = 100


class ResultCache:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def put(self, tenant: str, user: str, name: str, result: Json) -> None:
        key, value = self._keys.user(tenant, user, "cache"), to_json([time.time(), result])
        await self._redis.script("cache_result", key, name, value, CACHE_SECONDS * 1000, _CAPACITY)

    async def get(self, tenant: str, user: str, name: str) -> tuple[float, Json] | None:
        """A result's age, and the result."""
        if stored := await self._redis.command(
            "HGET", self._keys.user(tenant, user, "cache"), name
        ):
            at, result = from_json(stored)
            return max(0, time.time() - at), result
        return None
