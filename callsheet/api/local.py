"""The session behind `callsheet run` and `Project.run`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from callsheet.actors.desk import Desk, Watcher, prepare
from callsheet.actors.mailbox import Pool
from callsheet.api.session import Session
from callsheet.contracts.runs import Run
from callsheet.roles.definition import Blueprint
from callsheet.serve.local import local_staff
from callsheet.store.connection import Address
from callsheet.store.local import Notify, project_store
from callsheet.store.store import Store

LATE_WRITE_SECONDS = 10


@contextlib.asynccontextmanager
async def checked_store(address: Address, blueprint: Blueprint) -> AsyncIterator[Store]:
    async with Store(address, patience=0) as store:
        await store.require_durable()
        await prepare(store, blueprint)
    async with Store(address) as store:
        yield store


class LocalSession(Session):
    def __init__(self, blueprint: Blueprint, notify: Notify) -> None:
        super().__init__()
        home = blueprint.root or Path.cwd()
        try:
            address = self.exits.enter_context(project_store(home, blueprint.settings.name, notify))
            store = self.enter(checked_store(address, blueprint))
            self._staff = self.exits.enter_context(local_staff(blueprint, address, home, notify))
        except BaseException:
            self.close()
            raise
        from callsheet.actors.on_ray import link_to

        self.desk = Desk(store, blueprint, Pool([link_to(each) for each in self._staff.runners]))

    async def drive(self, run_id: str, watcher: Watcher | None) -> Run:
        """A write that is merely late gets a little longer, since its executor ends with us."""
        run = await self.desk.drive(run_id, watcher)
        while run.waiting and run.waiting.kind == "in_doubt":
            seen = len(await self.desk.store.journal.read(run_id))
            late = [each.finish_writes.remote(LATE_WRITE_SECONDS) for each in self._staff.executors]
            await asyncio.gather(*late, return_exceptions=True)
            earlier, run = run.waiting, await self.desk.drive(run_id, watcher, seen)
            if run.waiting == earlier:
                break
        return run
