"""The runner holds leases on many runs, drives each in a coroutine, and writes their journals."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from callsheet.actors.driver import Driver, load_state
from callsheet.actors.mailbox import Pool
from callsheet.contracts.errors import Unavailable
from callsheet.contracts.messages import Drive
from callsheet.contracts.runs import Run
from callsheet.engine.report import report
from callsheet.engine.state import State
from callsheet.store.journal import LeaseLost
from callsheet.store.queue import Lease
from callsheet.store.signals import rung
from callsheet.store.store import Store

_log = logging.getLogger(__name__)


class Runner:
    def __init__(self, store: Store, pools: Mapping[str, Pool]) -> None:
        self._store, self._pools = store, pools
        self._held: dict[str, tuple[Driver, asyncio.Task[State | None]]] = {}
        self._room = asyncio.Event()
        self._chores = [asyncio.create_task(self._keep_leases())]

    async def handle(self, request: Drive) -> Run:
        """Drive one run that its submitter names. It goes on even if the submitter is gone."""
        run_id = request.run_id
        if run_id not in self._held and (lease := await self._store.queue.take(run_id)):
            self._hold(lease)
        if run_id not in self._held:
            return report(await load_state(self._store, run_id))
        work = self._held[run_id][1]
        await asyncio.wait([work])
        if work.cancelled() or not (state := work.result()):
            raise Unavailable("The runner lost hold of the run.")
        return report(state)

    def work_the_queue(self, capacity: int) -> None:
        self._chores.append(asyncio.create_task(self._claim(capacity)))

    async def _claim(self, capacity: int) -> None:
        channel = f"{self._store.keys.shard()}work"
        async with self._store.signals.listen(channel, lambda _: self._room.set()):
            while True:
                with contextlib.suppress(Unavailable):
                    if (room := capacity - len(self._held)) > 0:
                        for lease in await self._store.queue.claim(room):
                            self._hold(lease)
                await rung(self._room, at_most=self._store.queue.lease_seconds / 8)

    def _hold(self, lease: Lease) -> None:
        if lease.run_id in self._held:
            self._held[lease.run_id][1].cancel()
        driver = Driver(self._store, self._pools, lease)
        work = asyncio.create_task(self._drive(driver))
        self._held[lease.run_id] = driver, work
        work.add_done_callback(lambda _: self._let_go(driver))

    def _let_go(self, driver: Driver) -> None:
        if self._held.get(driver.lease.run_id, (None,))[0] is driver:
            del self._held[driver.lease.run_id]
            self._room.set()

    async def _drive(self, driver: Driver) -> State | None:
        try:
            return await driver.drive()
        except (LeaseLost, Unavailable) as error:
            # The lease runs out, and whoever claims the run next goes on from its journal.
            _log.warning("Let go of run %s: %r", driver.lease.run_id, error)
            return None

    async def _keep_leases(self) -> None:
        async with self._store.signals.listen(f"{self._store.keys.shard()}mail", self._ring):
            while True:
                await asyncio.sleep(self._store.queue.lease_seconds / 4)
                if not (held := dict(self._held)):
                    continue
                with contextlib.suppress(Unavailable):
                    lost, mail = await self._store.queue.renew(d.lease for d, _ in held.values())
                    for run_id in lost:
                        held[run_id][0].ring(lost=True)
                    for run_id in mail:
                        self._ring(run_id)

    def _ring(self, run_id: str) -> None:
        if run_id in self._held:
            self._held[run_id][0].ring()

    async def close(self) -> None:
        tasks = [*self._chores, *(work for _, work in self._held.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
