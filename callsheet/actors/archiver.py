"""Moving ended runs to the archive, and one of them back."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator

from callsheet.base.errors import Unavailable
from callsheet.base.heavy import off_loop
from callsheet.contracts.runs import ENDED
from callsheet.store.archive.archive import REQUESTS, Archive
from callsheet.store.archive.marks import Mark
from callsheet.store.runs.attachments import SIZE
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store

# On a busy event loop each round trip is slow, and a batch takes seven however many runs it has.
_BATCH, _LONG_BATCH = 1000, 100
_SMALL_BYTES = 50_000
_RESCAN_SECONDS = 30
_log = logging.getLogger(__name__)


class Archiver:
    def __init__(self, store: Store, archive: Archive) -> None:
        self._store, self._archive = store, archive
        self._mark = Mark(store.connection, store.keys, archive, REQUESTS)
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
        store, left, errors = self._store, 0, list[Unavailable | None]()
        async for group in self._groups(run_ids):
            if not (runs := await self._verified(group)):
                continue
            await self._mark.require()
            errors += (failed := await asyncio.to_thread(self._archive.put, *runs))
            safe = [run for run, error in zip(runs, failed, strict=True) if not error]
            if any(run.requests for run in safe):
                await self._mark.set()
            forget = (store.journal.forget(each, archived=True) for each in safe)
            left += sum(await asyncio.gather(*forget))
            if short:
                await store.conversations.move_out(safe)
        if errors and all(errors) and errors[0]:
            raise errors[0]
        return left

    async def _groups(self, run_ids: list[str]) -> AsyncIterator[list[Snapshot]]:
        """The small runs together, then the long ones in parts, and each one with files alone."""
        small, long, with_files = [], [], []
        for run, more in await self._read(run_ids, _SMALL_BYTES):
            if SIZE in run.fields:
                with_files.append(run.run_id)
            elif more:
                long.append(run.run_id)
            else:
                small.append(run)
        yield small
        for start in range(0, len(long), _LONG_BATCH):
            yield [run for run, _ in await self._read(long[start : start + _LONG_BATCH])]
        for run_id in with_files:
            for run, _ in await self._read([run_id]):
                yield [run.model_copy(update={"files": await self._store.files.for_archive(run)})]

    async def _read(
        self, run_ids: list[str], most: int | None = None
    ) -> list[tuple[Snapshot, bool]]:
        """Without those that have just been resumed, erased, or moved by another process."""
        found = await asyncio.gather(*(self._store.journal.in_redis(x, 0, most) for x in run_ids))
        return [each for each in found if each and each[0].status in ENDED]

    async def _verified(self, runs: list[Snapshot]) -> list[Snapshot]:
        """Those that are sound, each with its crew's definition."""
        names = await off_loop(sum(each.size for each in runs), self._verify, runs)
        sound = []
        for run in (each for each in runs if each.run_id in names):
            with self._noting_if_broken(run):
                definition = await self._store.catalog.definition(names[run.run_id])
                sound.append(run.model_copy(update={"definition": definition.text}))
        return sound

    def _verify(self, runs: list[Snapshot]) -> dict[str, str]:
        """By run, the digest of its definition."""
        names = {}
        for run in runs:
            with self._noting_if_broken(run):
                copy = run.model_copy()  # So that its decoded events are not kept.
                copy.verify(self._store.chain)
                names[run.run_id] = copy.accepted.definition
        return names

    @contextlib.contextmanager
    def _noting_if_broken(self, run: Snapshot) -> Iterator[None]:
        try:
            yield
        except BrokenJournal as error:
            _log.error("Not archived: %s", error)
            self._broken.add(run.run_id)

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
