"""The auditor gives the verdict on a proposed answer, and verifies and archives journals."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Collection
from functools import partial

from pydantic_core import to_json

from callsheet.actors.archiver import Archiver
from callsheet.actors.removal import usage_of
from callsheet.actors.state import state_of
from callsheet.base.errors import CallsheetError, NotFound, Unavailable
from callsheet.base.heavy import LARGE, in_process, off_loop
from callsheet.contracts.events import Event
from callsheet.contracts.messages import Audit
from callsheet.engine.fold import IllegalEvent
from callsheet.engine.policy.answers.audit import judge, judge_by_text
from callsheet.roles.settings import ArchiveSpec
from callsheet.store.archive.archive import Archive
from callsheet.store.index.removed import as_stored
from callsheet.store.redis.memory import ARCHIVE_DOWN
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store

_DAY = 86_400
_BATCH, _EXPIRED_BATCH = 50, 1000
_LOOK_SECONDS = 1
_EXPIRY_LOOK_SECONDS, _EXPIRY_RETRY_SECONDS = 60, 600
_log = logging.getLogger(__name__)


class Auditor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def handle(self, request: Audit) -> Event:
        definition = await self._store.catalog.definition(request.definition)
        if len(encoded := to_json(request)) < LARGE:
            return await off_loop(0, judge, definition, request)
        # One search of a long text holds the GIL from end to end.
        return await off_loop(LARGE, in_process, judge_by_text, definition.text, encoded)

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
        if not (archive := self._store.archive):
            return
        async with asyncio.TaskGroup() as jobs:  # A day's deleting must not hold archiving up.
            jobs.create_task(self._keep_moving(Archiver(self._store, archive), spec.after_days))
            if spec.retention_days is not None:
                jobs.create_task(self._keep_expiring(archive, spec.retention_days))

    async def _keep_moving(self, archiver: Archiver, days: float) -> None:
        maintenance, was_down = self._store.maintenance, ""
        while True:
            down = ""
            try:
                await archiver.archive(time.time() - days * _DAY)
            except CallsheetError as error:
                if (down := str(error)) and not was_down:
                    _log.error("Archiving has stopped for now: %s", error)
            with contextlib.suppress(Unavailable):
                if down or was_down:
                    await maintenance.hold(ARCHIVE_DOWN, down, 60 if down else 0, force=True)
                was_down = down
            await asyncio.sleep(_LOOK_SECONDS * (5 if down else 1))

    async def _keep_expiring(self, archive: Archive, days: float) -> None:
        while True:
            # A new name each time, so that the lock stays taken for a day, from us too.
            hold = partial(self._store.maintenance.hold, "retention", secrets.token_hex(8))
            try:
                if await hold(_DAY):
                    ended_before = time.time() - days * _DAY
                    in_redis = set(await self._store.catalog.run_ids())
                    await asyncio.to_thread(self.expire, archive, ended_before, in_redis)
                    await self._store.index.backlog.expire(ended_before)
            except CallsheetError as error:
                _log.error("Deleting old runs has stopped for now: %s", error)
                with contextlib.suppress(Unavailable):
                    await hold(_EXPIRY_RETRY_SECONDS)
            await asyncio.sleep(_EXPIRY_LOOK_SECONDS)

    async def archive(self, archive: Archive, ended_before: float) -> None:
        await Archiver(self._store, archive).archive(ended_before)

    def expire(self, archive: Archive, ended_before: float, in_redis: Collection[str] = ()) -> None:
        """Usage is stored first. A run that is back `in_redis` still counts as itself."""
        run_ids = archive.run_ids()
        for start in range(0, len(run_ids), _EXPIRED_BATCH):
            old: list[Snapshot] = []
            used = []
            for run_id in run_ids[start : start + _EXPIRED_BATCH]:
                try:
                    if (run := archive.get(run_id)) and run.entries[-1].at < ended_before:
                        used += [] if run_id in in_redis else [usage_of(run)]
                        old.append(
                            Snapshot(run_id=run_id, fields=run.fields, records=[], values={})
                        )
                except BrokenJournal as error:
                    _log.error("Not deleted: %s", error)
            if used:
                archive.put_usage(*as_stored(used))
            for run in old:
                archive.remove(run)
