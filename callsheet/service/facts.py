"""A user's facts, as a caller reads and sets them."""

import time

from callsheet.base.errors import InvalidInput, NotFound, parsed
from callsheet.base.screening import stripped
from callsheet.contracts.memory import MAX_KEY, Fact, KnownFact, NewFact
from callsheet.memory import facts as memory
from callsheet.memory.user_memory import UserMemory

_FOUND = 10


class UserFacts(UserMemory):
    async def find(self, query: str | None, entity: str | None) -> list[KnownFact]:
        """All of them by key or, with a `query`, the best ten."""
        found = await (self.search(query, _FOUND, True) if query else self.listed())
        return [each for each in found if not entity or memory.plain(entity) in each.entities]

    async def read(self, key: str) -> KnownFact:
        if not (found := await self.get(self.key(key))):
            raise NotFound("The user has no fact with that key.", "key")
        return found

    async def write(self, key: str, value: str, entities: list[str] | None) -> KnownFact:
        """It is trusted fully, and never fades."""
        new = parsed(NewFact, value=stripped(value)[0], entities=entities or [])
        named = [*map(memory.plain, new.entities), *memory.entities_in(f"{key} {new.value}")]
        await self.add(
            Fact(
                key=self.key(key),
                value=new.value,
                source="api",
                confidence=memory.TRUST["api"],
                at=time.time(),
                lasting=True,
                entities=list(dict.fromkeys(named)),
            )
        )
        return await self.read(key)

    @staticmethod
    def key(given: str) -> str:
        if not 0 < len(key := memory.plain(given)) <= MAX_KEY:
            raise InvalidInput(f"A key must have 1 to {MAX_KEY} characters.", "key")
        return key
