"""Removing what is stored of a user."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from callsheet.actors.removal import usage_of
from callsheet.actors.state import run_of, state_of
from callsheet.base.errors import Conflict, NotFound, Unavailable
from callsheet.base.heavy import off_loop
from callsheet.base.values import digest, shorten
from callsheet.contracts.events import WaitOpened
from callsheet.contracts.flows import topic_of
from callsheet.contracts.runs import ENDED, Erased, Run
from callsheet.service.indexer import finish_erasure
from callsheet.store.index.removed import Removed
from callsheet.store.redis.rewrite import rewrite_files
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.store import Store

Stop = Callable[[str], Awaitable[Run]]
_log = logging.getLogger(__name__)


async def forget_user(store: Store, tenant: str, user: str) -> bool:
    """All their facts, conversations and cached results. False if there were none."""
    async with store.maintenance.archive_lock():
        talked = await store.conversations.remove(tenant, user)
    return await store.facts.remove(tenant, user, None) or talked


async def erase_user(store: Store, tenant: str, user: str, stop: Stop) -> Erased:
    """Also their runs, which are stopped first. Raises Conflict if one has a write in doubt."""
    run_ids = await store.catalog.owned(tenant, user)
    summaries = [each for run_id in run_ids if (each := await store.catalog.summary(run_id))]
    # Only a run at work can yet come into doubt, so the others are left alone until those end.
    summaries.sort(key=lambda each: each.status != "running")
    unfinished = [each.id for each in summaries if each.status not in ENDED]
    for run_id in unfinished:
        if await _is_in_doubt(store, run_id):
            raise Conflict(f"{_unsettled(run_id)} Nothing has been cancelled or erased.")
    await _archived(store, tenant, user)  # An archive that is down stops it here.
    for at, run_id in enumerate(unfinished):
        if (await stop(run_id)).status not in ENDED:
            cancelled = shorten(", ".join(unfinished[: at + 1]), 1000)
            done = f"Nothing has been erased, but these runs are cancelled: {cancelled}."
            raise Conflict(f"{_unsettled(run_id)} {done}")
    try:
        return await _erase(store, tenant, user, run_ids)
    except Unavailable as error:
        _log.error("An erasure has stopped part way: %s", error)  # It can name hosts.
        told = Unavailable(
            "Redis or the archive is away. The user's unfinished runs are cancelled, and only "
            "part of their data may be erased. Erase again."
        )
        told.is_public = True
        raise told from None


def _unsettled(run_id: str) -> str:
    return f"Run {run_id} has a write that is not settled. Settle that first."


async def _is_in_doubt(store: Store, run_id: str) -> bool:
    """In a way that a cancel would not end."""
    with contextlib.suppress(NotFound, BrokenJournal):
        state = await state_of(store, seen := await store.journal.snapshot(run_id))
        waits = (each for each in run_of(store, seen, state).waits if each.kind == "in_doubt")
        calls = (state.waits.open[each.id].owner for each in waits)
        return any(
            state.definition.undoes or not state.invocation(each).attempt.given_up
            for each in calls
            if isinstance(each, int)
        )
    return False


async def _archived(store: Store, tenant: str, user: str) -> list[str]:
    archive = store.archive
    return await asyncio.to_thread(archive.runs_of, digest(tenant, user)) if archive else []


async def _erase(store: Store, tenant: str, user: str, in_redis: list[str]) -> Erased:
    known = await forget_user(store, tenant, user)
    # The auditor must not be between reading one of these runs and archiving it.
    async with store.maintenance.archive_lock():
        archived = await _archived(store, tenant, user)
        used, topics = await _read_runs(store, tenant, {*in_redis, *archived})
        known |= await store.events.forget(tenant, user, topics) > 0
        await store.removed_usage.add(used)
        removed = [run_id for run_id in in_redis if await _remove(store, run_id)]
        if store.archive:
            await asyncio.to_thread(store.archive.erase, digest(tenant, user))
    count = len({*removed, *archived})  # One that has been brought back is in both.
    await store.index.backlog.erase(tenant, user)
    if await store.catalog.owned(tenant, user):
        raise Conflict("The user's data is deleted, but a new run has started. Erase them again.")
    # Also for an unknown user, since an earlier erasure may have got no further than here.
    await rewrite_files(store.address.url)
    await finish_erasure(store, digest(tenant, user))
    if not (known or count):
        whom = f"{shorten(user, 100)!r} in the tenant {tenant!r}"
        raise NotFound(f"Nothing is stored of the user {whom}.", "user")
    return Erased(runs=count)


async def _read_runs(
    store: Store, tenant: str, run_ids: set[str]
) -> tuple[list[Removed], set[str]]:
    """What they used, and the topics that they waited for: a kept event on one is the user's."""
    used, topics = [], set()
    for run_id in sorted(run_ids):
        with contextlib.suppress(NotFound, BrokenJournal):
            run = await store.journal.snapshot(run_id)
            used.append(await off_loop(run.size, usage_of, run))
            waits = (x.event.waiting for x in run.entries if isinstance(x.event, WaitOpened))
            topics |= {topic_of(tenant, x.event, x.key) for x in waits if x.event and x.key}
    return used, topics


async def _remove(store: Store, run_id: str) -> bool:
    if not await store.catalog.summary(run_id):  # It has just been archived.
        return False
    return await store.journal.forget(await store.journal.snapshot(run_id))
