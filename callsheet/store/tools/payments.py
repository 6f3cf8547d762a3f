"""The last day's payments on one record, which count from when they are about to start."""

import time
from collections import defaultdict
from decimal import Decimal

from pydantic_core import from_json, to_json

from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection
from callsheet.store.redis.replicas import Replicas
from callsheet.store.tools.business_keys import Holder

SECONDS = 24 * 3600
_MOST = 1000


class Payments:
    def __init__(self, connection: Connection, keys: Keys, replicas: Replicas) -> None:
        self._redis, self._keys, self._replicas = connection, keys, replicas

    async def add(
        self, key: str, holder: Holder, amounts: dict[str, Decimal]
    ) -> dict[str, Decimal]:
        """Returns the sums of the others. Of two that are added at once, one sees the other."""
        name, own = self._keys.tagged("paid", key), (str(holder), to_json(amounts))
        others = await self._replicas.durably(
            lambda: self._redis.script("pay", name, *own, time.time(), SECONDS, _MOST)
        )
        sums = defaultdict[str, Decimal](Decimal)
        for each in others:
            for argument, amount in from_json(each).items():
                sums[argument] += Decimal(amount)
        return dict(sums)

    async def remove(self, key: str, holder: Holder) -> None:
        """It was not made after all, or has been undone."""
        await self._redis.command("HDEL", self._keys.tagged("paid", key), str(holder))
