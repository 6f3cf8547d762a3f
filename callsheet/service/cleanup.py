"""Deleting the bundles, releases, definitions and knowledge that nothing needs any more.

A part stays for a version that is kept, for a run in Redis, and for a process that has said that it
uses it. An archived run has its own copy of its definition.
"""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.base.values import loads
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.store.maintenance import GENERATION
from callsheet.store.runs.chain import BrokenJournal, link_of
from callsheet.store.store import Store
from callsheet.store.versions import CLEANUP_LOCK, version_of

_KINDS = ("bundle", "release", "crew", "knowledge")
_IN_USE, _IN_USE_SECONDS = "in-use", 86_400
_BATCH = 200


async def declare_use(store: Store, compiled: CompiledProject) -> None:
    """For a process that may start runs of a project which no service has. It lasts a day."""
    until, parts = time.time() + _IN_USE_SECONDS, map(_parts, compiled.crews.values())
    entries: list[float | str] = [x for name in set[str]().union(*parts) for x in (until, name)]
    added = store.connection.command("ZADD", store.keys.tagged(_IN_USE), *entries)
    await asyncio.gather(added, store.versions.wait_for_cleanup())


@contextlib.asynccontextmanager
async def in_use(store: Store, compiled: CompiledProject) -> AsyncIterator[None]:
    async def keep_declaring() -> None:
        while True:
            await asyncio.sleep(_IN_USE_SECONDS / 24)
            with contextlib.suppress(Unavailable):
                await declare_use(store, compiled)

    declaring = asyncio.create_task(keep_declaring())
    try:
        yield
    finally:
        await cancel_and_wait(declaring)


async def clear_unused(store: Store) -> bool:
    """False if it could not tell what is needed, and should be asked again soon."""
    kept = (await store.versions.history()).kept
    present = await _matches(store, f"{store.keys.shard()}{GENERATION}:*")
    if any(version_of(each) not in kept for each in present):  # Its gateways may accept runs.
        return False
    tags = await _matches(store, store.keys.tagged("*"))
    stored = {each for each in tags if each.partition(":")[0] in _KINDS}
    if unused := stored - await _wanted(store, stored):
        unused -= await _of_runs(store, unused)
    if not unused:
        return True
    if not await store.maintenance.hold(CLEANUP_LOCK, name := secrets.token_hex(8), 30):
        return False
    try:
        unused -= await _wanted(store, stored)
        keys = [store.keys.tagged(each) for each in unused]
        await asyncio.gather(*(store.connection.command("UNLINK", each) for each in keys))
    finally:
        await store.maintenance.hold(CLEANUP_LOCK, name, 0)
    return True


async def _matches(store: Store, pattern: str) -> set[str]:
    """What the `*` stands for, in each key."""
    start, _, end = pattern.partition("*")
    keys = store.connection.scan(pattern)
    return {each.decode().removeprefix(start).removesuffix(end) async for each in keys}


async def _definitions(store: Store, names: Iterable[str]) -> dict[str, Definition]:
    found = {}
    for name in names:
        kind, _, digest = name.partition(":")
        if kind == "crew":
            with contextlib.suppress(BrokenJournal):
                found[name] = await store.catalog.definition(digest)
    return found


def _parts(definition: Definition, knowledge: bool = True) -> set[str]:
    crews = [x for each in (definition, *definition.destinations.values()) for x in each.family]
    files = {f"knowledge:{name}" for each in crews if knowledge for name in each.documents}
    return files | {f"crew:{each.digest}" for each in crews}


async def _wanted(store: Store, stored: set[str]) -> set[str]:
    key = store.keys.tagged(_IN_USE)
    await store.connection.command("ZREMRANGEBYSCORE", key, "-inf", time.time())
    wanted = {each.decode() for each in await store.connection.command("ZRANGE", key, 0, -1)}
    if (history := await store.versions.history()).pending:
        return stored  # It may have yet to store the definitions that name its knowledge.
    wanted |= history.needs
    for name, each in (await _definitions(store, stored)).items():
        # A gateway makes routers as it needs them, so one stays for as long as its crews do.
        routes = {f"crew:{crew.digest}" for crew in each.destinations.values()}
        if name in wanted or (routes and routes <= wanted):
            wanted |= _parts(each)
    return wanted


async def _of_runs(store: Store, unused: set[str]) -> set[str]:
    """A run that has completed can be read but not resumed, so it needs no knowledge."""
    if not (definitions := await _definitions(store, unused)):
        return set()
    run_ids, statuses = await store.catalog.run_ids(), defaultdict[str, set[str]](set)

    async def look_at(run_id: str) -> None:
        first = await store.connection.command("LINDEX", store.keys.run(run_id, "journal"), 0)
        with contextlib.suppress(ValueError, LookupError, TypeError):  # Archived since, or broken.
            name = f"crew:{loads(first[len(link_of(first)) :])['event']['definition']}"
            if name in definitions and (summary := await store.catalog.summary(run_id)):
                statuses[name].add(summary.status)

    for start in range(0, len(run_ids), _BATCH):
        await asyncio.gather(*map(look_at, run_ids[start : start + _BATCH]))
    return {
        x for name, of in statuses.items() for x in _parts(definitions[name], of != {"completed"})
    }
