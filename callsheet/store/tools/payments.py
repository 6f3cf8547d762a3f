"""Recent payments on one record. In a day's total, they count from when they are about to start."""

import time

from callsheet.contracts.payments import Payment
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection
from callsheet.store.redis.replicas import Replicas
from callsheet.store.tools.business_keys import Holder

SECONDS = 24 * 3600
_MOST, _PAYER_SECONDS = 1000, 3600


class Payments:
    def __init__(self, connection: Connection, keys: Keys, replicas: Replicas) -> None:
        self._redis, self._keys, self._replicas = connection, keys, replicas

    async def add(self, key: str, holder: Holder, payment: Payment) -> list[Payment]:
        """Returns the others. Of two that are added at once, one sees the other."""
        name, own = self._keys.tagged("paid", key), (str(holder), payment.model_dump_json())
        others = await self._replicas.durably(
            lambda: self._redis.script("pay", name, *own, time.time(), SECONDS, _MOST)
        )
        return [Payment.model_validate_json(each) for each in others]

    async def remove(self, key: str, holder: Holder) -> None:
        """It was not made after all, or has been undone."""
        await self._redis.command("HDEL", self._keys.tagged("paid", key), str(holder))

    async def note_payer(self, lock: str, run_id: str) -> None:
        """Before the run lets go of the lock."""
        name = self._keys.tagged("payer", lock)
        await self._redis.command("SET", name, run_id, "EX", _PAYER_SECONDS)

    async def is_unused(self, lock: str, run_id: str, since: float) -> bool:
        """Whether no other run can have paid under the lock since then, though clocks differ."""
        last = await self._redis.command("GET", self._keys.tagged("payer", lock))
        return last in (None, run_id.encode()) and time.time() - since < _PAYER_SECONDS / 2
