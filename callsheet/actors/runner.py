"""The runner holds leases on many runs, drives each in a coroutine, and writes their journals."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Collection, Mapping

from callsheet.actors.driver import Driver
from callsheet.actors.kept import KeptStates
from callsheet.actors.mailbox import Pool
from callsheet.actors.scheduler import Schedulers
from callsheet.actors.state import run_of, state_of
from callsheet.base.errors import Unavailable
from callsheet.base.heavy import off_loop
from callsheet.base.sharing import Shares, Window
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.messages import Drive
from callsheet.contracts.runs import Run
from callsheet.engine.report import report
from callsheet.engine.state import State
from callsheet.roles.settings import ModelSpec
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.redis.signals import wait_for_hint
from callsheet.store.runs.chain import BrokenJournal, NewerJournal
from callsheet.store.runs.journal import LeaseLost
from callsheet.store.runs.queue import SUSPECT_FROM, Lease
from callsheet.store.store import Store
from callsheet.store.tools.health import TRIPPED
from callsheet.telemetry.logs import RUN_ID
from callsheet.tools.caller import CALLER

MODEL_GRACE_SECONDS = 5
_COLLECTORS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CLAIM_BATCH, _SHARED_CLAIM_BATCH = 100, 8  # A batch's journals are read in one pass of the loop.
_SUSPECT_SECONDS = 0.2
_SHARED_PACE = 0.02  # Another tenant's new run waits no longer for its claim.
_MOST_QUEUED = 4  # Times its capacity.
_log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        store: Store,
        pools: Mapping[str, Pool],
        webhook: Collection[str] = (),
        models: Mapping[str, ModelSpec] | None = None,
    ) -> None:
        self._schedulers = Schedulers(store, pools, models or {})
        self._store, self._pools, self._webhook = store, pools, webhook
        self._held: dict[str, tuple[Driver, asyncio.Task[State | None]]] = {}
        self._work, self._kept, self._window = asyncio.Event(), KeptStates(), Window()
        self.shares = Shares()
        self._full = self._leaving = False
        self._keeper = asyncio.create_task(self._keep_leases())
        self._tripped = ExpiringSet(store, TRIPPED)
        self._follower = asyncio.create_task(self._tripped.follow())
        self._claimer: asyncio.Task[None] | None = None
        self._renewed_at = time.monotonic()
        self._spans = None
        if any(map(os.environ.get, _COLLECTORS)):
            from callsheet.telemetry.spans import Spans

            self._spans = Spans()

    @property
    def load(self) -> int:
        return len(self._held)

    async def handle(self, request: Drive) -> Run:
        """Drive one run that its submitter names. It goes on even if the submitter is gone."""
        run_id, deps = request.run_id, CALLER.get().has_deps
        if run_id not in self._held and (lease := await self._store.queue.take(run_id, deps)):
            self._hold(lease)
        if run_id not in self._held:
            found = await self._store.journal.snapshot(run_id)
            return run_of(self._store, found, await state_of(self._store, found))
        work = self._held[run_id][1]
        await asyncio.wait([work])
        if work.cancelled() or not (state := work.result()):
            raise Unavailable("The runner lost hold of the run.")
        await self._flush_spans()  # A local run's actors may be stopped as soon as it has this.
        return await off_loop(0, report, state)

    def work_the_queue(self, capacity: int, generation: str = "") -> None:
        self._claimer = asyncio.create_task(self._claim(capacity, generation))

    async def _claim(self, capacity: int, generation: str) -> None:
        queue, suspect_at = self._store.queue, 0.0
        channel = f"{self._store.keys.shard()}work"
        async with self._store.signals.listen(channel, lambda _: self._work.set()):
            while not self._leaving:
                # Runs that queue for a model do not count, or a chat would wait outside for them.
                idle = min(self._schedulers.queued, _MOST_QUEUED * capacity)
                free, now = capacity + idle - len(self._held), time.monotonic()
                batch = _SHARED_CLAIM_BATCH if self._window.is_shared else _CLAIM_BATCH
                room = min(batch, max(0, free))
                # So that a tenant which has filled the runner keeps no other out.
                spare = max(0, capacity + min(0, free)) if room < batch else 0
                self._full, leases = room <= 0, []
                with contextlib.suppress(Unavailable):
                    if now - self._renewed_at > queue.lease_seconds / 2:
                        await self._renew()  # After an outage, or we would claim our own runs.
                    if room or spare:
                        leases = await queue.claim(room, generation, int(now >= suspect_at), spare)
                for lease in leases:
                    self._hold(lease)
                pause = queue.lease_seconds / 16
                if any(lease.losses >= SUSPECT_FROM for lease in leases):
                    suspect_at, pause = now + _SUSPECT_SECONDS, _SUSPECT_SECONDS
                if self._full or len(leases) < room:
                    if leases:  # More are likely to come, and their first steps leave together.
                        pace, shared = self._pools["planner"].pace, self._window.is_shared
                        await asyncio.sleep(min(pace, _SHARED_PACE) if shared else pace)
                    await wait_for_hint(self._work, at_most=pause)

    def _hold(self, lease: Lease) -> None:
        if lease.run_id in self._held:
            self._held[lease.run_id][1].cancel()
        driver = Driver(
            self._store,
            self._pools,
            lease,
            self._webhook,
            self._schedulers.by_model,
            self._kept,
            self._window,
            self._tripped,
            self.shares,
            in_service=self._claimer is not None,
        )
        work = asyncio.create_task(self._drive(driver))
        self._held[lease.run_id] = driver, work
        work.add_done_callback(lambda _: self._let_go(driver))

    def _let_go(self, driver: Driver) -> None:
        if self._held.get(driver.lease.run_id, (None,))[0] is driver:
            del self._held[driver.lease.run_id]
            if self._full:
                self._work.set()

    async def _drive(self, driver: Driver) -> State | None:
        """After any failure the lease runs out, and the next runner goes on from the journal."""
        RUN_ID.set(run_id := driver.lease.run_id)
        try:
            await self._tell_of(state := await driver.drive())
            return state
        except NewerJournal as error:
            _log.warning("Left run %s to a newer release.", run_id)
            with contextlib.suppress(Unavailable):
                await self._store.queue.release(driver.lease, format=error.format)
        except (LeaseLost, Unavailable) as error:
            _log.warning("Let go of run %s: %r", run_id, error)
        except BrokenJournal as error:
            _log.error("Run %s cannot go on: %s", run_id, error)
            with contextlib.suppress(Unavailable):
                await self._store.queue.release(driver.lease, "failed")
        except Exception:
            _log.exception("Run %s raised in its runner", run_id)
        return None

    async def _tell_of(self, state: State) -> None:
        end, crew = state.end, state.definition.name
        facts = {
            "crew": crew,
            "trace_id": state.caller.trace_id,
            "code": end and end.reason and end.reason.code,
        }
        _log.info("The run is %s.", end.status if end else state.phase, extra={"facts": facts})
        if end and self._spans:
            self._spans.export(state, await self._store.journal.read(state.caller.run_id))

    async def _flush_spans(self) -> None:
        if self._spans:
            await asyncio.to_thread(self._spans.flush)

    async def _keep_leases(self) -> None:
        async with self._store.signals.listen(f"{self._store.keys.shard()}mail", self._wake):
            while True:
                await asyncio.sleep(self._store.queue.lease_seconds / 4)
                with contextlib.suppress(Unavailable):
                    await self._renew()

    async def _renew(self) -> None:
        if held := dict(self._held):
            lost, unread = await self._store.queue.renew(each.lease for each, _ in held.values())
            for run_id in lost:
                held[run_id][0].wake(lost=True)
            for run_id in unread:
                self._wake(run_id)
        self._renewed_at = time.monotonic()

    def _wake(self, run_id: str) -> None:
        if run_id in self._held:
            self._held[run_id][0].wake()

    async def hand_over(self) -> None:
        """Put every run back in the queue. Tools are seen through, and model calls get a while."""
        self._leaving = True
        self._work.set()
        if self._claimer:
            await asyncio.wait([self._claimer])
        for urgent in (False, True):
            for driver, _ in self._held.values():
                driver.hand_over(urgent)
            if works := [work for _, work in self._held.values()]:
                await asyncio.wait(works, timeout=None if urgent else MODEL_GRACE_SECONDS)
        with contextlib.suppress(RuntimeError):  # At the interpreter's exit, no thread starts.
            await self._flush_spans()

    async def close(self) -> None:
        tasks = [*filter(None, [self._claimer]), *(w for _, w in self._held.values())]
        await cancel_and_wait(self._keeper, self._follower, *tasks)
        await self._schedulers.close()
