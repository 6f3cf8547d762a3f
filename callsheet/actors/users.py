"""What a caller can do with a tenant's users: read and set their facts, and erase them."""

import asyncio
import contextlib
import secrets
import time

from callsheet.actors.desk import stop_unattended
from callsheet.actors.memories import Memories
from callsheet.actors.office import Office
from callsheet.contracts.errors import Conflict, InvalidInput, NotFound, Unavailable, parsed
from callsheet.contracts.memory import MAX_KEY, Fact, KnownFact, NewFact
from callsheet.contracts.runs import ENDED, Erased, Submission
from callsheet.contracts.screening import stripped
from callsheet.contracts.values import digest
from callsheet.engine import memory
from callsheet.models.embedder import Embedder
from callsheet.store.duties import ARCHIVING

_FOUND = 10


class Users:
    def __init__(self, office: Office, tenant: str, embedder: Embedder | None = None) -> None:
        self._office, self._store, self._tenant, self._embedder = (
            office,
            office.store,
            tenant,
            embedder,
        )

    def _of(self, user: str) -> Memories:
        parsed(Submission, user=user)
        return Memories(self._store, self._tenant, user, self._embedder)

    async def facts(
        self, user: str, query: str | None = None, entity: str | None = None
    ) -> list[KnownFact]:
        """All of them by key or, with a `query`, the best ten."""
        memories = self._of(user)
        found = await (memories.search(query, _FOUND, True) if query else memories.listed())
        return [each for each in found if not entity or memory.plain(entity) in each.entities]

    async def fact(self, user: str, key: str) -> KnownFact:
        if not (found := await self._of(user).get(_key(key))):
            raise NotFound("The user has no fact with that key.", "key")
        return found

    async def remember(
        self, user: str, key: str, value: str, entities: list[str] | None = None
    ) -> KnownFact:
        """It is trusted fully, and never fades."""
        new = parsed(NewFact, value=stripped(value)[0], entities=entities or [])
        named = [*map(memory.plain, new.entities), *memory.entities_in(f"{key} {new.value}")]
        await self._of(user).add(
            Fact(
                key=_key(key),
                value=new.value,
                source="api",
                confidence=memory.TRUST["api"],
                at=time.time(),
                lasting=True,
                entities=list(dict.fromkeys(named)),
            )
        )
        return await self.fact(user, key)

    async def forget(self, user: str, key: str | None = None) -> None:
        """Without a `key`, all of the user's facts, conversations and cached results."""
        await self._store.facts.remove(self._tenant, user, None if key is None else _key(key))
        if key is None:
            await self._store.conversations.remove(self._tenant, user)

    async def erase(self, user: str) -> Erased:
        """Also their runs, which are stopped first. Raises Conflict if one has a write in doubt."""
        store, name = self._store, secrets.token_hex(8)
        run_ids = await store.catalog.owned(self._tenant, self._of(user).user)
        for run_id in run_ids:
            await self._stop(run_id)
        await self.forget(user)
        # The archivist must not be between reading one of these runs and writing it out.
        while not await store.duties.hold(ARCHIVING, name, 60):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        try:
            count = sum([await self._remove(run_id) for run_id in run_ids])
            if store.archive:
                count += await asyncio.to_thread(store.archive.erase, digest(self._tenant, user))
        finally:
            await store.duties.hold(ARCHIVING, name, 0)
        if await store.catalog.owned(self._tenant, user):
            raise Conflict("A run of the user's has started meanwhile. Erase them again.")
        with contextlib.suppress(Unavailable):  # Its log file has the old values until then.
            await store.connection.command("BGREWRITEAOF")
        return Erased(runs=count)

    async def _stop(self, run_id: str) -> None:
        summary = await self._store.catalog.summary(run_id)
        if summary and summary.status not in ENDED:
            await self._office.cancel(run_id)
            if (await stop_unattended(self._office, run_id)).status not in ENDED:
                raise Conflict(f"Run {run_id} has a write that is not settled. Settle that first.")

    async def _remove(self, run_id: str) -> bool:
        if not await self._store.catalog.summary(run_id):  # It has just been archived.
            return False
        return await self._store.journal.forget(await self._store.journal.snapshot(run_id))


def _key(key: str) -> str:
    if not 0 < len(key := memory.plain(key)) <= MAX_KEY:
        raise InvalidInput(f"A key must have 1 to {MAX_KEY} characters.", "key")
    return key
