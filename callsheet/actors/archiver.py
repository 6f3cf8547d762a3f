"""Moving ended runs to the archive, and one of them back."""

import asyncio
import logging
import math
import time
from functools import partial

from callsheet.base.errors import NotFound, Unavailable
from callsheet.contracts.runs import ENDED
from callsheet.store.archive.archive import Archive
from callsheet.store.runs.attachments import SIZE
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store

_BATCH = 200
_RESCAN_SECONDS = 30
_log = logging.getLogger(__name__)


class Archiver:
    def __init__(self, store: Store, archive: Archive) -> None:
        self._store, self._archive = store, archive
        self._broken: set[str] = set()  # They stay in Redis, as evidence.
        self._cursor, self._scanned_at = 0, -math.inf

    async def archive(self, ended_before: float) -> None:
        """While Redis is short of memory, also the oldest of the later runs."""
        store, kept = self._store, 0
        while True:
            short = (await store.memory.usage()).short
            moment = math.inf if short else ended_before
            run_ids = await store.maintenance.ended_before(moment, kept, _BATCH)
            kept += len(run_ids)
            if due := [each for each in run_ids if each not in self._broken]:
                async with store.maintenance.archive_lock():
                    kept -= await self._move(due, short)
            if len(run_ids) < _BATCH and not (short and await self._move_keys()):
                return

    async def _move(self, run_ids: list[str], short: bool) -> int:
        """Returns how many have left. Raises Unavailable if the archive took none."""
        store = self._store
        runs = [each for each in await asyncio.gather(*map(self._read, run_ids)) if each]
        plain = [each for each in runs if SIZE not in each.fields]
        errors = await asyncio.to_thread(self._archive.put, *plain)
        results = list(zip(plain, errors, strict=True))
        for run in (each for each in runs if SIZE in each.fields):  # Their files can be large.
            whole = run.model_copy(update={"files": await store.files.for_archive(run)})
            results.append((run, (await asyncio.to_thread(self._archive.put, whole))[0]))
        safe = [run for run, error in results if not error]
        if not safe and results and (error := results[0][1]):
            raise error
        left = await asyncio.gather(*map(partial(store.journal.forget, archived=True), safe))
        if short:
            await store.conversations.move_out(safe)
        return sum(left)

    async def _read(self, run_id: str) -> Snapshot | None:
        try:
            run = await self._store.journal.snapshot(run_id)
            if run.status not in ENDED or run.definition:  # It has just been resumed, or moved.
                return None
            run.verify(self._store.chain)
            definition = await self._store.catalog.definition(run.accepted.definition)
            return run.model_copy(update={"definition": definition.text})
        except BrokenJournal as error:
            _log.error("Not archived: %s", error)
            self._broken.add(run_id)
        except NotFound:  # It has just been erased.
            pass
        return None

    async def _move_keys(self) -> bool:
        """With no ended run left, `once_per` keys go too. Returns whether there may be more."""
        if not self._cursor and time.monotonic() - self._scanned_at < _RESCAN_SECONDS:
            return False
        async with self._store.maintenance.archive_lock():
            self._cursor = await self._store.business_keys.move_out(self._cursor)
        self._scanned_at = time.monotonic()
        return bool(self._cursor)


async def restore(store: Store, run_id: str) -> None:
    """Bring a run back to Redis, where it can be changed. Raises Overloaded without room."""
    async with store.maintenance.archive_lock():  # Or it could outlive its erasure.
        run = await store.journal.snapshot(run_id)
        if not run.definition:
            return
        run.verify(store.chain)
        if run.status not in ENDED:
            raise Unavailable(f"The archive's file of run {run_id} is not that of an ended run.")
        definition = await store.catalog.definition(run.accepted.definition, run.definition)
        await store.catalog.publish(definition)
        await store.journal.restore(run)
