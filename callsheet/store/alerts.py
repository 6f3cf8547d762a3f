"""Alerts and frozen crews. An alert is raised with its event, in append.lua."""

from callsheet.contracts.runs import Alert
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired


def is_frozen(crew: str) -> str:
    return f"The crew '{crew}' is frozen, and takes no new runs until it is released."


class Alerts:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._shard = connection, keys.shard()

    async def latest(self) -> list[Alert]:
        stored = await self._redis.command("LRANGE", f"{self._shard}alerts", 0, -1)
        return [Alert.model_validate_json(each) for each in stored]

    async def frozen(self) -> dict[str, str]:
        """By crew, why it is frozen."""
        stored = paired(await self._redis.command("HGETALL", f"{self._shard}frozen"))
        return {crew.decode(): why.decode() for crew, why in stored.items()}

    async def freeze(self, crew: str, why: str) -> None:
        await self._redis.command("HSET", f"{self._shard}frozen", crew, why)

    async def release(self, crew: str) -> None:
        await self._redis.command("HDEL", f"{self._shard}streaks", crew, f"{crew} failures")
        await self._redis.command("HDEL", f"{self._shard}frozen", crew)
