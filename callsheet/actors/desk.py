"""Where runs are handed in, followed and cancelled."""

import asyncio
import contextlib
from collections.abc import Callable

from callsheet.actors.driver import load_state
from callsheet.actors.mailbox import Pool
from callsheet.contracts.errors import InvalidInput, Problem
from callsheet.contracts.events import Entry, StopRequested
from callsheet.contracts.messages import Caller, Drive
from callsheet.contracts.runs import DEFAULT_TENANT, Run
from callsheet.contracts.values import JsonObject
from callsheet.engine.report import report
from callsheet.roles.definition import Blueprint
from callsheet.store.keys import new_run_id
from callsheet.store.store import Store

Watcher = Callable[[Entry], object]
MAX_USER_LENGTH = 256


def new_caller(user: str | None, tenant: str = DEFAULT_TENANT) -> Caller:
    usable = isinstance(user, str) and 0 < len(user) <= MAX_USER_LENGTH and user.isprintable()
    if user is not None and not usable:
        raise InvalidInput(f"'user' must be a text of 1 to {MAX_USER_LENGTH} printable characters.")
    return Caller(run_id=new_run_id(), tenant=tenant, user=user)


async def read_run(store: Store, run_id: str) -> Run:
    return report(await load_state(store, run_id))


async def cancel_run(store: Store, run_id: str) -> bool:
    reason = Problem(code="cancelled", message="The run was cancelled.")
    stop = StopRequested(status="cancelled", reason=reason)
    return await store.journal.post(run_id, "cancel", stop)


async def prepare(store: Store, blueprint: Blueprint) -> None:
    await store.require_own_key()
    for definition in blueprint.crews.values():
        await store.catalog.publish(definition)


class Desk:
    """Hands each run straight to a runner, so those runners work on no one else's runs."""

    def __init__(self, store: Store, blueprint: Blueprint, runners: Pool) -> None:
        self.store, self._blueprint, self._runners = store, blueprint, runners

    async def submit(self, caller: Caller, crew: str | None, given: JsonObject) -> None:
        definition = self._blueprint.crew(crew)
        hold = self.store.queue.lease_seconds
        await self.store.journal.submit(caller, definition, definition.admit(given), hold)

    async def drive(self, run_id: str, watcher: Watcher | None = None, seen: int = 0) -> Run:
        """Until the run ends or waits. `watcher` is given each event after the `seen` ones."""
        if watcher is None:
            run: Run = await self._runners.ask(Drive(run_id=run_id))
            return run

        async def watch() -> None:
            nonlocal seen
            async with contextlib.aclosing(self.store.follow(run_id, seen)) as entries:
                async for entry in entries:
                    seen += 1
                    watcher(entry)

        watching = asyncio.create_task(watch())
        try:
            run = await self.drive(run_id)
        finally:
            watching.cancel()
            await asyncio.wait([watching])
        if not watching.cancelled():
            watching.result()
        for entry in await self.store.journal.read(run_id, seen):
            watcher(entry)
        return run
