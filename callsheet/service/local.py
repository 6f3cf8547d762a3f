"""An office with runners of its own, which work on the runs that it names and on no others."""

import asyncio
import getpass
from collections import defaultdict
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from callsheet.actors.driver import Driver
from callsheet.actors.mailbox import Pool
from callsheet.base.errors import Unavailable
from callsheet.contracts.messages import Drive
from callsheet.contracts.runs import Run, Submission
from callsheet.roles.definition import CompiledProject
from callsheet.service.runs import RunService
from callsheet.store.journal import LeaseLost
from callsheet.store.store import Store


def local_person() -> str:
    return f"local:{getpass.getuser()}"


class Desk(RunService):
    def __init__(
        self,
        store: Store,
        compiled: CompiledProject,
        runners: Pool,
        on_waiting: Callable[[Run], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(store, person=local_person())
        self._compiled, self._runners, self._on_waiting = compiled, runners, on_waiting
        self._lines: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def start(self, wanted: Submission, key: str | None = None) -> str:
        talk = (wanted.user, wanted.conversation) if wanted.conversation else object()
        async with self._lines.setdefault(talk, asyncio.Lock()):  # So that none overtakes another.
            return await self.submit(self._compiled, wanted, key, hold=True)

    async def settle(self, run_id: str) -> Run:
        """Drive a run until it ends or waits."""
        run: Run = await self._runners.ask(Drive(run_id=run_id))
        earlier = None
        while self._on_waiting and run.waiting and run.waiting != earlier:
            await self._on_waiting(run)
            earlier, run = run.waiting, await self._runners.ask(Drive(run_id=run_id))
        return run


async def stop_unattended(office: RunService, run_id: str) -> Run:
    """Wind a cancelled run down without any actors, if no runner is there to do it."""
    store = office.store
    run = await office.get(run_id, wait=1)
    if run.status == "running" and await store.queue.is_leased(run_id):
        return await office.get(run_id, wait=60)
    if lease := await store.queue.take(run_id):
        nobody = defaultdict[str, Pool](lambda: Pool([], patience=0))
        try:
            await Driver(store, nobody, lease).drive()
        except Unavailable:  # A write has to be looked into first, and that takes an executor.
            await store.queue.release(lease)
        except LeaseLost:
            return await office.get(run_id, wait=60)
    return await office.get(run_id)
