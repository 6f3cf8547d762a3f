"""Keeping the index of runs in step with Redis and the archive.

Any process may do so: a service all the time, and whoever asks the index something just before.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import TYPE_CHECKING

from callsheet.base.errors import Conflict, NotFound, Unavailable
from callsheet.base.secrecy import HIDDEN, masker
from callsheet.base.values import loads
from callsheet.contracts.index import IndexRecord
from callsheet.contracts.runs import ACTIVE, ENDED, Change as Write, IndexHealth, RunSummary
from callsheet.engine.fold import fold
from callsheet.engine.summary import record_of
from callsheet.roles.definition import Definition
from callsheet.store.index.backlog import Change, IndexState
from callsheet.store.index.index import NO_INDEX, IndexDown
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store

if TYPE_CHECKING:
    from callsheet.store.index.database import Database, Stamp

ROUND_SECONDS = 3.0
_HOME, _TROUBLE, _RESET, _SCAN = "index:home", "index:trouble", "index:reset", "index:scan"
_LOCK_SECONDS, _ERASE_SECONDS = 15, 60
_BATCH, _MOST_LISTED = 500, 10_000
_FOLDS = 50  # A journal can be megabytes, so few are read at once.
_log = logging.getLogger(__name__)


async def catch_up(store: Store) -> bool:
    """Index all that has happened so far. False if another process is still scanning for runs."""
    if (await store.index.shared("update", lambda: _update(store, unfinished=True))).is_whole:
        return True
    return await store.index.shared("scan", lambda: _scan(store))


async def rebuild(store: Store) -> None:
    """Have the index start afresh. Whichever process next brings it up to date does the work."""
    await store.index.call(lambda database: database.discard_if_damaged())
    await _require_home(store)
    await store.index.backlog.disown()


async def finish_erasure(store: Store, user: str) -> None:
    """Returns once the rows of the user with this digest are gone, or raises Conflict."""
    index = store.index
    try:
        async with asyncio.timeout(_ERASE_SECONDS):
            while user in (await index.backlog.state()).erasures:
                if await _other_home(store):
                    await asyncio.sleep(0.1)  # That service does it in its next round.
                elif index.url:
                    await _update(store, unfinished=True)  # The backlog has their runs' ids.
                else:
                    return
    except (IndexDown, TimeoutError) as error:
        _log.error("A user is not yet erased from the index: %s", getattr(error, "cause", "slow"))
        raise Conflict(
            "The data is deleted, but may still be in the index of runs, which is away or busy. "
            "It goes from there as soon as it can. Erase again to be sure of that."
        ) from None


async def health(store: Store, for_operator: bool) -> IndexHealth:
    state, trouble = await store.index.backlog.state(), await store.maintenance.holder(_TROUBLE)
    if not store.index.url:
        return IndexHealth(state="none", backlog=0, trouble=NO_INDEX)
    if trouble:
        told = f"{IndexDown('')} {trouble if for_operator else ''}".strip()
        return IndexHealth(state="down", backlog=state.due, trouble=told)
    return IndexHealth(state="ok" if state.is_whole else "building", backlog=state.due)


async def keep_indexing(store: Store) -> None:
    """A service's job. While it lasts, no process takes the backlog for another index."""
    async with asyncio.TaskGroup() as jobs:
        for each in (_keep_updating, _keep_scanning):
            jobs.create_task(each(store))


async def _keep_updating(store: Store) -> None:
    index, maintenance, told = store.index, store.maintenance, None
    while True:
        trouble = None
        try:
            if await maintenance.hold(_HOME, await _home(store), _LOCK_SECONDS) and not index.url:
                await index.backlog.drop()
            if index.url:
                work = index.shared("round", lambda: _update(store, unfinished=False))
                await asyncio.wait_for(work, _LOCK_SECONDS - ROUND_SECONDS)
        except TimeoutError:
            trouble = "It is slow to answer, or far behind."
        except Exception as error:  # Nothing may end this job.
            trouble = getattr(error, "cause", repr(error))
        if trouble and trouble != told:
            _log.error("Indexing has stopped for now: %s", trouble)
        with contextlib.suppress(Unavailable):
            if trouble or told:
                await maintenance.hold(_TROUBLE, trouble or "", 30 * bool(trouble), force=True)
            told = trouble
        await asyncio.sleep(ROUND_SECONDS)


async def _keep_scanning(store: Store) -> None:
    while store.index.url:
        try:
            if not (await store.index.backlog.state()).is_whole:
                await store.index.shared("scan", lambda: _scan(store))
        except IndexDown:
            pass  # The other job tells of that.
        except Exception as error:
            _log.error("The scan for runs to index has stopped for now: %r", error)
        await asyncio.sleep(ROUND_SECONDS)


async def index_when_many(store: Store) -> None:
    """A script's job. It loads no database for the sake of a few runs."""
    while store.index.url:
        await asyncio.sleep(ROUND_SECONDS)
        with contextlib.suppress(Unavailable):
            state = await store.index.backlog.state()
            if state.due >= _BATCH or state.erasures or (state.build and state.expired):
                await store.index.shared("round", lambda: _update(store, unfinished=False))


async def _home(store: Store) -> str:
    return await store.index.call(lambda database: database.home) if store.index.url else "none"


async def _other_home(store: Store) -> str | None:
    """Where a running service keeps its index, if that is not where ours is."""
    theirs = await store.maintenance.holder(_HOME)
    return theirs if theirs and theirs != await _home(store) else None


async def _require_home(store: Store) -> None:
    if theirs := await _other_home(store):
        raise IndexDown(
            f"The running service has its own index ({theirs}). Ask that service, or give both "
            "the same PostgreSQL database as `archive.index`."
        )


@contextlib.asynccontextmanager
async def _lock(store: Store, lock: str) -> AsyncIterator[str | None]:
    name = secrets.token_hex(8)
    try:
        yield name if await store.maintenance.hold(lock, name, _LOCK_SECONDS) else None
    finally:
        await store.maintenance.hold(lock, name, 0)


async def _current(store: Store) -> tuple[IndexState, "Stamp | None"]:
    """Without a stamp if the backlog has gone to another index, or to a later state of this."""
    state = await store.index.backlog.state()
    stamp = await store.index.call(lambda database: database.stamp())
    ours = stamp and stamp.build == state.build and stamp.writes >= state.writes
    return state, stamp if ours else None


async def _prepared(store: Store) -> "Stamp":
    """The index's stamp, once it is this store's own and has nothing that was deleted."""
    index, (state, stamp) = store.index, await _current(store)
    while not stamp:
        await _require_home(store)
        async with _lock(store, _RESET) as ours:
            if not ours:
                await asyncio.sleep(0.1)
            elif not (await _current(store))[1]:
                await index.backlog.begin((await index.call(_reset)).build)
        state, stamp = await _current(store)
    if state.erasures or state.expired:
        owners, before = [x.split()[1:] for x in state.erasures.values()], float(state.expired or 0)
        kept = set(await store.maintenance.ended_before(before, 0, -1))
        stamp = await index.call(lambda database: database.remove(owners, before, kept))
        await index.backlog.done(stamp.build, stamp.writes)
        await index.call(lambda database: database.scrub())
        await _count_removed(store)
        await index.backlog.removed(state.expired, state.erasures)
    return stamp


async def _count_removed(store: Store) -> None:
    index, removed = store.index, store.removed_usage
    batches = await removed.batches(await index.call(lambda database: database.batches()))
    if not (batches and (stamp := (await _current(store))[1])):
        return
    # A batch is stored before its runs are deleted. One that is still here needs its row first.
    await _work_off(store, stamp, unfinished=False)
    for batch in batches:
        count = methodcaller("count_removed", batch, await removed.read(batch))
        counted = await index.call(count)
        await index.backlog.done(counted.build, counted.writes)


def _reset(database: "Database") -> "Stamp":
    used, stamp = database.stamp(), database.reset()
    if used:  # It may have had a user who was erased while another index was in use.
        database.scrub()
    return stamp


async def _update(store: Store, unfinished: bool) -> IndexState:
    stamp = await store.index.shared("removal", lambda: _prepared(store))
    return await _work_off(store, stamp, unfinished)


async def _work_off(store: Store, stamp: "Stamp", unfinished: bool) -> IndexState:
    """Index the backlog as it is now."""
    backlog = store.index.backlog
    seen: set[str] = set()
    while True:
        state = await backlog.state(_MOST_LISTED, unfinished)
        for run_ids in _batches([each for each in state.run_ids if each not in seen]):
            while changes := await backlog.read(run_ids):
                unfolded = [each for each in changes if not each.record]
                changes = [each for each in changes if each.record] + unfolded[:_FOLDS]
                found = await asyncio.gather(*(_record(store, each) for each in changes))
                stamp, run_ids = await _write(store, stamp, found, changes)
                run_ids += (each.run_id for each in unfolded[_FOLDS:])
        if len(state.run_ids) < _MOST_LISTED or seen.issuperset(state.run_ids):
            return state
        seen.update(state.run_ids)


async def _scan(store: Store) -> bool:
    """Index the runs that no backlog has. It goes on from where an earlier scan was stopped."""
    index = store.index
    async with _lock(store, _SCAN) as name:
        if not name:
            return False
        state = await _update(store, unfinished=False)  # Those need no fold.
        if state.is_whole:
            return True
        run_ids = await store.catalog.run_ids()  # First, since a run may move to the archive.
        run_ids += await asyncio.to_thread(store.archive.run_ids) if store.archive else []
        for batch in _batches(run_ids):
            while batch:
                stamp = (await _current(store))[1]
                held = await store.maintenance.hold(_SCAN, name, _LOCK_SECONDS)
                if not (held and stamp and stamp.build == state.build):
                    return False
                new = list(await _not_ended(store, batch))
                found = await asyncio.gather(*(_from_journal(store, x) for x in new[:_FOLDS]))
                batch = (await _write(store, stamp, found))[1] + new[_FOLDS:]
        await _count_removed(store)
        await index.backlog.done(state.build or "", 0, scanned=state.missed)
    return (await index.backlog.state()).is_whole


async def _not_ended(store: Store, run_ids: list[str]) -> set[str]:
    return set(run_ids) - await store.index.call(lambda database: database.ended(run_ids))


def _batches(run_ids: list[str]) -> Iterator[list[str]]:
    return (run_ids[start : start + _BATCH] for start in range(0, len(run_ids), _BATCH))


Unfolded = tuple[Snapshot, Definition | None]


async def _write(
    store: Store,
    stamp: "Stamp",
    found: Sequence[IndexRecord | Unfolded | None],
    changes: Sequence[Change] = (),
) -> tuple["Stamp", list[str]]:
    """Returns the new stamp, and the runs that have to be read again."""

    def write(database: "Database") -> tuple["Stamp", set[str]]:
        records = [x if isinstance(x, IndexRecord) else _folded(*x) for x in found if x]
        return database.write(stamp, _without_secrets(filter(None, records)))

    stamp, again = await store.index.call(write) if any(found) else (stamp, set())
    done = (each for each in changes if each.run_id not in again)
    await store.index.backlog.done(stamp.build, stamp.writes, done)
    return stamp, list(again)


def _without_secrets(records: Iterable[IndexRecord]) -> list[IndexRecord]:
    """As in a trace."""
    mask = masker()

    def hidden(record: IndexRecord) -> IndexRecord:
        if (text := mask(record.text)) == record.text:
            return record
        run = record.summary
        told = {"asked": mask(run.asked), "result": mask(run.result)}
        changes = run.changes and [_as_in(text, each) for each in run.changes]
        run = run.model_copy(update={**told, "changes": changes})
        return record.model_copy(update={"summary": run, "text": text})

    return list(map(hidden, records))


def _as_in(text: str, write: Write) -> Write:
    """An argument may have been cut in the middle of a secret, which no mask then finds."""
    args = {k: v if v.removesuffix("…") in text else HIDDEN for k, v in write.args.items()}
    return write.model_copy(update={"args": args})


async def _record(store: Store, change: Change) -> IndexRecord | Unfolded | None:
    with contextlib.suppress(ValueError):  # It has none, or one of a newer release.
        record = IndexRecord.model_validate_json(change.record)
        current = (record.summary.status, record.events) == (change.status, change.events)
        if current or not change.status:
            return record
    return await _from_journal(store, change.run_id, change.has_written)


async def _from_journal(store: Store, run_id: str, has_written: bool = True) -> Unfolded | None:
    """Of a run that has only begun, and has not written, the request is all there is to find."""
    try:
        run = await store.journal.snapshot(run_id)
    except NotFound:
        return None
    except BrokenJournal as error:
        _log.error("Not indexed: %s", error)
        return None
    if run.status in ACTIVE and int(run.fields["epoch"]) <= 1 and not has_written:
        run = run.model_copy(update={"records": run.records[:1]})
    try:
        first = run.model_copy(update={"records": run.records[:1]}).accepted
        return run, await store.catalog.definition(first.definition, run.definition)
    except BrokenJournal:
        return run, None


def _folded(run: Snapshot, definition: Definition | None) -> IndexRecord | None:
    """A run whose journal cannot be read is still listed."""
    fields, record = run.fields, None
    try:
        listed = {name: fields[name] for name in ("crew", "status", "tenant")}
        known = {name: loads(fields[name]) for name in ("user", "conversation", "created")}
        record = IndexRecord(summary=RunSummary.model_validate({"id": run.run_id} | listed | known))
        record = record_of(fold(definition, run.entries)) if definition else record
    except Exception as error:  # One run must not hold up all the others.
        _log.error("Run %s cannot be read for the index: %s", run.run_id, type(error).__name__)
    if not record:
        return None
    inbox = fields.get("asks") == "1" if "format" in fields else run.status == "waiting"
    ended = (record.summary.ended or record.summary.created) if run.status in ENDED else None
    summary = record.summary.model_copy(update=listed | {"inbox": inbox, "ended": ended})
    return record.model_copy(update={"summary": summary})
