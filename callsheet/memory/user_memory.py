"""One user's facts: storing them, and finding them by key, entity, words and meaning."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import numpy as np

from callsheet.base.errors import Conflict, Unavailable
from callsheet.base.personal import PersonalData, masked
from callsheet.contracts.memory import Fact, FactHistory, KnownFact
from callsheet.memory import facts as memory, search
from callsheet.memory.search import Scores, Vectors
from callsheet.models.client import ModelError
from callsheet.models.embedder import Embedder
from callsheet.store.memory.facts import CAPACITY, Stored, Table
from callsheet.store.store import Store

MEANING_SECONDS = 2
_BATCH = 32
_backfills: dict[str, asyncio.Task[None]] = {}


def _text(history: FactHistory) -> str:
    named = [
        name
        for fact in history.current
        for name in fact.entities
        if name not in fact.value.casefold()
    ]
    return " ".join(
        [f"{history.current[0].key}:", *(each.value for each in history.current), *named]
    )


def _vectors(table: Table, mark: bytes, size: int) -> tuple[Vectors, list[Stored]]:
    """With zeros for the keys that have none from this embedder, which are listed too."""
    whole = len(mark) + size
    rows = np.array(table.vector, f"S{whole}").view(np.int8).reshape(-1, whole)
    others = np.flatnonzero((rows[:, : len(mark)] != np.frombuffer(mark, np.int8)).any(axis=1))
    rows[others] = 0
    return rows[:, len(mark) :], [table.row(int(place)) for place in others]


@dataclass
class UserMemory:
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
            history = memory.with_fact((seen or Stored()).history, fact)
            terms = search.packed(search.terms(_text(history)))
            new = Stored(terms, str(fact.at).encode(), history.model_dump_json().encode())
            verdict = await facts.swap(self.tenant, self.user, fact.key, seen, new)
            if verdict == "set":
                return memory.standing(history, fact.at)
            if verdict == "full" and pruned:
                raise Conflict(f"A user can have {CAPACITY:,} facts at most.")
            if verdict == "full":
                await self.listed()
                pruned = True

    async def get(self, key: str) -> KnownFact | None:
        stored = await self.store.facts.get(self.tenant, self.user, memory.plain(key))
        return await self._standing(stored) if stored else None

    async def listed(self) -> list[KnownFact]:
        table = await self.store.facts.of(self.tenant, self.user)
        found = [await self._standing(table.row(place)) for place in range(len(table.at))]
        return sorted(filter(None, found), key=lambda fact: fact.key)

    async def _standing(self, stored: Stored) -> KnownFact | None:
        """A key whose facts have all expired is removed when it is next looked at."""
        if not (fact := memory.standing(history := stored.history, time.time())):
            await self.store.facts.swap(
                self.tenant, self.user, history.current[0].key, stored, None
            )
        return fact

    async def search(self, query: str, count: int, matching: bool = False) -> list[KnownFact]:
        """The best first, and among equals the newest. Unless `matching`, any fact will do."""
        table, meaning = await self.store.facts.of(self.tenant, self.user), None
        if self.embedder and len(table.at) > (0 if matching else count):
            table, meaning = await self._meaning(self.embedder, table, query)
        scores = search.combined(search.WordIndex(table.terms).scores(search.terms(query)), meaning)
        found: list[KnownFact] = []
        for place in np.lexsort((-np.fromiter(map(float, table.at), float), -scores)):
            if len(found) == count or (matching and not scores[place]):
                break
            found += filter(None, [await self._standing(table.row(place))])
        return found

    async def _meaning(
        self, embedder: Embedder, table: Table, query: str
    ) -> tuple[Table, Scores | None]:
        mark, deadline = embedder.name.encode(), time.monotonic() + MEANING_SECONDS
        try:
            async with asyncio.timeout(MEANING_SECONDS):
                (wanted,) = await embedder.embed([masked(query, self.private)], self.traceparent)
        except (ModelError, TimeoutError):
            self.words_only = True
            return table, None
        vectors, lacking = _vectors(table, mark, len(wanted))
        if lacking:
            if (owner := self.store.keys.user(self.tenant, self.user, "")) not in _backfills:
                _backfills[owner] = asyncio.create_task(self._embed(embedder, lacking))
                _backfills[owner].add_done_callback(lambda _: _backfills.pop(owner))
            await asyncio.wait([_backfills[owner]], timeout=max(0, deadline - time.monotonic()))
            table = await self.store.facts.of(self.tenant, self.user)
            vectors, lacking = _vectors(table, mark, len(wanted))
        self.words_only = bool(lacking)
        return table, search.likeness(vectors, wanted)

    async def _embed(self, embedder: Embedder, lacking: list[Stored]) -> None:
        """A fact gets its vector when it is first searched, so storing one never waits for that."""
        with contextlib.suppress(ModelError, Unavailable):
            for batch in (lacking[at : at + _BATCH] for at in range(0, len(lacking), _BATCH)):
                vectors = await embedder.embed(
                    [masked(_text(s.history), self.private) for s in batch]
                )
                for seen, vector in zip(batch, vectors, strict=True):
                    new = seen._replace(vector=embedder.name.encode() + vector.tobytes())
                    await self.store.facts.swap(
                        self.tenant, self.user, seen.history.current[0].key, seen, new
                    )
