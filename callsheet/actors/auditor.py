"""The auditor gives the verdict on a proposed answer, and verifies and archives journals."""

import asyncio
import logging
import secrets
import time

from callsheet.actors.state import state_of
from callsheet.base.errors import CallsheetError, NotFound
from callsheet.contracts.events import Event
from callsheet.contracts.messages import Audit
from callsheet.contracts.runs import ENDED
from callsheet.engine.fold import IllegalEvent
from callsheet.engine.policy.done import judge
from callsheet.roles.settings import ArchiveSpec
from callsheet.store.archive import Archive
from callsheet.store.chain import BrokenJournal
from callsheet.store.maintenance import ARCHIVING
from callsheet.store.store import Store

_DAY = 86_400
_BATCH = 50
_log = logging.getLogger(__name__)


class Auditor:
    def __init__(self, store: Store) -> None:
        self._store, self._name = store, secrets.token_hex(8)

    async def handle(self, request: Audit) -> Event:
        return judge(await self._store.catalog.definition(request.definition), request)

    async def verify(self, run_id: str | None = None) -> tuple[int, dict[str, str]]:
        """Check one journal, or all. Returns how many there were, and what is wrong with which."""
        run_ids = [run_id] if run_id else await self._store.catalog.run_ids()
        if not run_id and self._store.archive:
            run_ids += await asyncio.to_thread(self._store.archive.run_ids)
        run_ids, broken = list(dict.fromkeys(run_ids)), {}

        async def examine(each: str) -> None:
            try:
                snapshot = await self._store.journal.snapshot(each)
                snapshot.verify(self._store.chain)
                await state_of(self._store, snapshot)
                if await self._store.queue.is_stranded(each):
                    broken[each] = "It is marked as unfinished, but it is in no queue."
            except (BrokenJournal, IllegalEvent) as error:
                broken[each] = str(error)
            except NotFound:
                if run_id:
                    raise
                broken[each] = "It is listed, but its journal is gone."

        for start in range(0, len(run_ids), _BATCH):
            await asyncio.gather(*map(examine, run_ids[start : start + _BATCH]))
        return len(run_ids), broken

    async def keep_archiving(self, spec: ArchiveSpec) -> None:
        maintenance, archive = self._store.maintenance, self._store.archive
        while archive:
            try:
                await self.archive(archive, time.time() - spec.after_days * _DAY)
                # A new name each time, so that the lock stays taken for a day, from us too.
                days = spec.retention_days
                if days is not None and await maintenance.hold(
                    "retention", secrets.token_hex(8), _DAY
                ):
                    await asyncio.to_thread(self.expire, archive, time.time() - days * _DAY)
            except CallsheetError as error:
                _log.error("Archiving has stopped for now: %s", error)
            await asyncio.sleep(min(60, max(1, spec.after_days * _DAY)))

    async def archive(self, archive: Archive, ended_before: float) -> None:
        """Move ended runs out of Redis. One that does not verify stays, as evidence."""
        maintenance, kept = self._store.maintenance, 0
        while await maintenance.hold(ARCHIVING, self._name, 30) and (
            run_ids := await maintenance.ended_before(ended_before, kept, _BATCH)
        ):
            moved = await asyncio.gather(*(self._move(archive, each) for each in run_ids))
            kept += moved.count(False)
            await maintenance.hold(
                ARCHIVING, self._name, 0
            )  # An erasure may be waiting for its turn.
        await maintenance.hold(ARCHIVING, self._name, 0)

    async def _move(self, archive: Archive, run_id: str) -> bool:
        try:
            snapshot = await self._store.journal.snapshot(run_id)
            snapshot.verify(self._store.chain)
            definition = await self._store.catalog.definition(snapshot.accepted.definition)
        except (BrokenJournal, NotFound) as error:
            _log.error("Not archived: %s", error)
            return False
        if snapshot.status not in ENDED:  # It has just been resumed.
            return False
        whole = {
            "definition": definition.text,
            "files": await self._store.files.for_archive(snapshot),
        }
        await asyncio.to_thread(archive.put, snapshot.model_copy(update=whole))
        return await self._store.journal.forget(snapshot)

    def expire(self, archive: Archive, ended_before: float) -> None:
        for run_id in archive.run_ids():
            try:
                if (snapshot := archive.get(run_id)) and snapshot.entries[-1].at < ended_before:
                    archive.remove(snapshot)
            except BrokenJournal as error:
                _log.error("Not deleted: %s", error)
