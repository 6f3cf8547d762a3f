"""One user's facts: storing them, and finding them by key, entity, words and meaning."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import numpy as np

from callsheet.contracts.errors import Conflict, Unavailable
from callsheet.contracts.memory import Claims, Fact, KnownFact
from callsheet.contracts.personal import PersonalData, masked
from callsheet.engine import memory, search
from callsheet.engine.search import Scores
from callsheet.models.client import ModelError
from callsheet.models.embedder import Embedder
from callsheet.store.facts import CAPACITY, Stored
from callsheet.store.store import Store

MEANING_SECONDS = 2
_BATCH = 32
_chores: dict[tuple[str, str, str], asyncio.Task[None]] = {}


def _text(claims: Claims) -> str:
    named = [
        name
        for fact in claims.current
        for name in fact.entities
        if name not in fact.value.casefold()
    ]
    return " ".join([f"{claims.current[0].key}:", *(each.value for each in claims.current), *named])


@dataclass
class Memories:
    """With `private`, the embedder is not shown personal data."""

    store: Store
    tenant: str
    user: str
    embedder: Embedder | None = None
    private: PersonalData | None = None
    traceparent: str = ""
    words_only: bool = False  # Whether the last search had to do without its embedder.

    async def add(self, fact: Fact) -> KnownFact | None:
        """What stands under its key afterwards. Raises Conflict if there is no room for it."""
        facts, pruned = self.store.facts, False
        while True:
            seen = await facts.get(self.tenant, self.user, fact.key)
            claims = memory.with_fact((seen or Stored()).claims, fact)
            terms, at = " ".join(search.terms(_text(claims))), str(fact.at)
            new = Stored(terms.encode(), at.encode(), claims.model_dump_json().encode())
            verdict = await facts.swap(self.tenant, self.user, fact.key, seen, new)
            if verdict == "set":
                return memory.standing(claims, fact.at)
            if verdict == "full" and pruned:
                raise Conflict(f"A user can have {CAPACITY:,} facts at most.")
            if verdict == "full":
                await self.listed()
                pruned = True

    async def get(self, key: str) -> KnownFact | None:
        stored = await self.store.facts.get(self.tenant, self.user, memory.plain(key))
        return await self._standing(stored) if stored else None

    async def listed(self) -> list[KnownFact]:
        found = [
            await self._standing(each) for each in await self.store.facts.of(self.tenant, self.user)
        ]
        return sorted(filter(None, found), key=lambda fact: fact.key)

    async def _standing(self, stored: Stored) -> KnownFact | None:
        """A key whose facts have all expired is removed when it is next looked at."""
        if not (fact := memory.standing(claims := stored.claims, time.time())):
            await self.store.facts.swap(self.tenant, self.user, claims.current[0].key, stored, None)
        return fact

    async def search(self, query: str, count: int, matching: bool = False) -> list[KnownFact]:
        """The best first, and among equals the newest. Unless `matching`, any fact will do."""
        if not (stored := await self.store.facts.of(self.tenant, self.user)):
            return []
        meaning = None
        if self.embedder and (matching or len(stored) > count):
            stored, meaning = await self._meaning(self.embedder, stored, query)
        wanted = set(search.terms(query))
        index = search.WordIndex((each.terms.decode().split() for each in stored), wanted)
        scores, found = search.combined(index.scores(wanted), meaning), list[KnownFact]()
        for place in np.lexsort((-np.array([float(each.at) for each in stored]), -scores)):
            if len(found) == count or (matching and not scores[place]):
                break
            found += filter(None, [await self._standing(stored[place])])
        return found

    async def _meaning(
        self, embedder: Embedder, stored: list[Stored], query: str
    ) -> tuple[list[Stored], Scores | None]:
        mark, deadline = embedder.name.encode(), time.monotonic() + MEANING_SECONDS
        try:
            async with asyncio.timeout(MEANING_SECONDS):
                (wanted,) = await embedder.embed([masked(query, self.private)], self.traceparent)
        except (ModelError, TimeoutError):
            self.words_only = True
            return stored, None
        size = len(mark) + len(wanted)

        def current() -> list[bool]:
            return [len(each.vector) == size and each.vector.startswith(mark) for each in stored]

        if not all(usable := current()):
            owner = self.store.keys.project, self.tenant, self.user
            if owner not in _chores:
                lacking = [each for each, has in zip(stored, usable, strict=True) if not has]
                _chores[owner] = asyncio.create_task(self._embed(embedder, lacking))
                _chores[owner].add_done_callback(lambda _: _chores.pop(owner))
            await asyncio.wait([_chores[owner]], timeout=max(0, deadline - time.monotonic()))
            stored = await self.store.facts.of(self.tenant, self.user)
            self.words_only = not all(usable := current())
        rows = b"".join(
            [s.vector if has else bytes(size) for s, has in zip(stored, usable, strict=True)]
        )
        vectors = np.frombuffer(rows, np.int8).reshape(-1, size)[:, len(mark) :]
        return stored, search.likeness(vectors, wanted)

    async def _embed(self, embedder: Embedder, lacking: list[Stored]) -> None:
        """A fact gets its vector when it is first searched, so storing one never waits for that."""
        with contextlib.suppress(ModelError, Unavailable):
            for batch in (lacking[at : at + _BATCH] for at in range(0, len(lacking), _BATCH)):
                vectors = await embedder.embed(
                    [masked(_text(s.claims), self.private) for s in batch]
                )
                for seen, vector in zip(batch, vectors, strict=True):
                    new = seen._replace(vector=embedder.name.encode() + vector.tobytes())
                    await self.store.facts.swap(
                        self.tenant, self.user, seen.claims.current[0].key, seen, new
                    )
