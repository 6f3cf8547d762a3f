"""Conversations. A turn is added with its run's last event, in append.lua."""

from callsheet.base.values import digest
from callsheet.contracts.events import RunAccepted
from callsheet.contracts.memory import Exchange
from callsheet.store.connection import Connection
from callsheet.store.keys import Keys


def talk_of(run: RunAccepted) -> str:
    return digest(run.tenant, run.user, run.conversation) if run.conversation else ""


class Conversations:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._shard = connection, keys.shard()

    async def turns(self, run: RunAccepted) -> list[Exchange]:
        stored = await self._redis.command("LRANGE", f"{self._shard}talk:{talk_of(run)}", 0, -1)
        turns = [Exchange.model_validate_json(each) for each in stored]
        return [await self._with_crew(each) for each in turns] if run.crews else turns

    async def _with_crew(self, turn: Exchange) -> Exchange:
        """A turn of format 1 does not name its crew."""
        if turn.crew:
            return turn
        crew = await self._redis.command("HGET", f"{self._shard}run:{turn.run_id}", "crew")
        return turn.model_copy(update={"crew": crew and crew.decode()})

    async def remove(self, tenant: str, user: str) -> None:
        await self._redis.script("forget_conversations", self._shard, digest(tenant, user))
