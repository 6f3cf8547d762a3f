"""What a caller can do with a tenant's users: read and set their facts, and erase them."""

import asyncio
import secrets
import time

from callsheet.base.errors import Conflict, InvalidInput, NotFound, parsed
from callsheet.base.screening import stripped
from callsheet.base.values import digest, shorten
from callsheet.contracts.memory import MAX_KEY, Fact, KnownFact, NewFact
from callsheet.contracts.runs import ENDED, Erased, Submission
from callsheet.memory import facts as memory
from callsheet.memory.user_memory import UserMemory
from callsheet.models.embedder import Embedder
from callsheet.service.local import stop_unattended
from callsheet.service.runs import RunService
from callsheet.store.files import rewrite_files
from callsheet.store.maintenance import ARCHIVING

_FOUND = 10


class Users:
    def __init__(self, office: RunService, tenant: str, embedder: Embedder | None = None) -> None:
        self._office, self._store, self._tenant, self._embedder = (
            office,
            office.store,
            tenant,
            embedder,
        )

    def _of(self, user: str) -> UserMemory:
        parsed(Submission, user=user)
        return UserMemory(self._store, self._tenant, user, self._embedder)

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

    async def forget(self, user: str, key: str | None = None) -> bool:
        """Without a `key`, all their facts, conversations and cached results. False for none."""
        store, tenant = self._store, self._tenant
        if key is not None:
            return await store.facts.remove(tenant, user, _key(key))
        talks = f"{store.keys.shard()}talks:{digest(tenant, user)}"
        talked = bool(await store.connection.command("EXISTS", talks))
        await store.conversations.remove(tenant, user)
        return await store.facts.remove(tenant, user, None) or talked

    async def erase(self, user: str) -> Erased:
        """Also their runs, which are stopped first. Raises Conflict if one has a write in doubt."""
        store, name = self._store, secrets.token_hex(8)
        run_ids = await store.catalog.owned(self._tenant, self._of(user).user)
        for run_id in run_ids:
            await self._stop(run_id)
        known = await self.forget(user)
        # The archivist must not be between reading one of these runs and writing it out.
        while not await store.maintenance.hold(ARCHIVING, name, 60):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        try:
            count = sum([await self._remove(run_id) for run_id in run_ids])
            if store.archive:
                count += await asyncio.to_thread(store.archive.erase, digest(self._tenant, user))
        finally:
            await store.maintenance.hold(ARCHIVING, name, 0)
        if await store.catalog.owned(self._tenant, user):
            raise Conflict("A run of the user's has started meanwhile. Erase them again.")
        # Also for an unknown user, since an earlier erasure may have got no further than here.
        await rewrite_files(store.address.url)
        if not (known or count):
            whom = f"{shorten(user, 100)!r} in the tenant {self._tenant!r}"
            raise NotFound(f"Nothing is stored of the user {whom}.", "user")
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
