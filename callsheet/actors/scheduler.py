"""A runner's scheduler for one model: the policy, with a clock and word of the outside.

A call costs no message. Once a second or so, the runner reports what it holds and hears what the
others do, and one of them asks a planner for the replicas.
"""

import asyncio
import contextlib
import contextvars
import secrets
import time
from collections import Counter, deque
from collections.abc import Mapping

from callsheet.actors.mailbox import ActorFailed, Pool
from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.scheduling import Capacity, ListReplicas, Report, Traffic
from callsheet.roles.settings import ModelSpec
from callsheet.scheduler.forecast import Forecast
from callsheet.scheduler.places import Place
from callsheet.scheduler.policy import Policy
from callsheet.store.store import Store

WAIT_SECONDS = 30 * 60
FALLBACK_SECONDS = 60
_TICK_SECONDS, _CALM_TICK_SECONDS, _RECENT_SECONDS = 0.5, 1, 60
_LIST_SECONDS = {True: 2, False: 30}  # By whether it is hosted.
_LIST_TIMEOUT = 5
_FEW_RUNS = 8
_ANY = [Capacity()]


class Scheduler:
    def __init__(self, store: Store, pools: Mapping[str, Pool], name: str, model: ModelSpec):
        self._store, self._pools, self._name, self._model = store, pools, name, model
        self._runner = secrets.token_hex(6)
        listed = [Capacity(name=str(index)) for index in range(len(model.urls))]
        self.policy = Policy(listed if len(listed) > 1 else _ANY)
        self.roles: dict[object, Forecast] = {}
        self.counts: Counter[str] = Counter()  # Fields of `Traffic`, since the last report.
        self.failures = 0  # Calls, since the last that was answered.
        self.answered_at = self._listed_at = float("-inf")
        self.refusing_since: float | None = None  # It has answered nothing since.
        self._waiting: dict[Place, tuple[asyncio.Future[bool], bool]] = {}
        self._listing: asyncio.Task[None] | None = None
        self._ticking: asyncio.Task[None] | None = None

    async def ask(self, place: Place, gained: int, after: Place | None = None) -> bool:
        """As the policy's. A few runs fit any server, but a hosted model's have to name theirs."""
        hosted, now = self._model.hosted, time.monotonic()
        if not self._ticking:
            self._ticking = asyncio.create_task(self._tick(), context=contextvars.Context())
        unknown = now - self._listed_at > 3 * _LIST_SECONDS[hosted]
        if unknown and (hosted or self.policy.admitted >= _FEW_RUNS):
            await asyncio.shield(self._list(0))
        admitted = self.policy.ask(place, gained, time.monotonic(), after)
        self.admit()
        return admitted or place.phase == "calling"

    async def wait(self, place: Place, has_fallback: bool) -> bool:
        """False if the model has refused every call for as long as the run will wait."""
        if place.phase != "queued":
            return True
        self._waiting[place] = (turn := asyncio.Future[bool]()), has_fallback
        try:
            return await turn
        finally:
            del self._waiting[place]

    def leave(self, place: Place) -> None:
        self.policy.leave(place)
        self.admit()

    def admit(self) -> None:
        if self.policy.queued:
            for place in self.policy.admit(time.monotonic()):
                if place in self._waiting and not (turn := self._waiting[place][0]).done():
                    turn.set_result(True)

    def _list(self, wanted: float) -> asyncio.Task[None]:
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(self._ask_for_replicas(wanted))
        return self._listing

    async def _ask_for_replicas(self, wanted: float) -> None:
        found = None
        with contextlib.suppress(TimeoutError, ActorFailed, Unavailable):
            async with asyncio.timeout(_LIST_TIMEOUT):
                asked = ListReplicas(model=self._name, wanted=wanted)
                found = (await self._pools["planner"].ask(asked)).replicas
        # With none, calls go ahead and learn that it is loading. The first after that asks again.
        self._listed_at = float("-inf") if found == [] else time.monotonic()
        if found is not None:
            self.policy.set_replicas(found or _ANY)
            self.admit()

    async def _tick(self) -> None:
        """Until the last call is no longer in the figures."""
        recent: deque[tuple[float, Counter[str]]] = deque()
        policy, others = self.policy, dict[str, Report]()
        try:
            while True:
                hurry = policy.queued or any(each.traffic.queued for each in others.values())
                await asyncio.sleep(_TICK_SECONDS if hurry else _CALM_TICK_SECONDS)
                now = time.monotonic()
                if self.counts:
                    recent.append((now, self.counts))
                    self.counts = Counter()
                while recent and now - recent[0][0] > _RECENT_SECONDS:
                    recent.popleft()
                policy.expire(now)
                self.admit()
                self._give_up(now)
                if not (recent or policy.admitted or policy.queued):
                    return
                totals = sum((each for _, each in recent), Counter[str]())
                totals["failures"] = min(totals["failures"], self.failures)
                others = await self._report(policy.report(now, Traffic(**totals)), others)
        finally:
            self._ticking = None

    async def _report(self, own: Report, others: dict[str, Report]) -> dict[str, Report]:
        with contextlib.suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_CALM_TICK_SECONDS):
                others = await self._store.model_load.exchange(
                    self._model.servers, self._runner, own
                )
        now, hosted = time.monotonic(), self._model.hosted
        self.policy.note_others(own, list(others.values()), now)
        self.admit()
        active = own.traffic.admitted + own.traffic.queued
        busy = {name: each for name, each in others.items() if each.wanted}
        if own.wanted and (first := min(busy, default=self._runner)) < self._runner:
            self.policy.set_replicas(busy[first].replicas)
            self._listed_at = now
        elif active and now - self._listed_at >= _LIST_SECONDS[hosted]:
            self._list(own.wanted + sum(each.wanted for each in busy.values()))
        return others

    def _give_up(self, now: float) -> None:
        if (since := self.refusing_since) is None or self.policy.admitted:
            return
        for place, (turn, has_fallback) in self._waiting.items():
            spent = now - max(since, place.since) > WAIT_SECONDS
            if (spent or (has_fallback and now - since > FALLBACK_SECONDS)) and not turn.done():
                turn.set_result(False)

    async def close(self) -> None:
        await cancel_and_wait(*filter(None, [self._ticking, self._listing]))


class Schedulers:
    """Models that name the same servers share one."""

    def __init__(
        self, store: Store, pools: Mapping[str, Pool], models: Mapping[str, ModelSpec]
    ) -> None:
        self._shared = {
            model.servers: Scheduler(store, pools, name, model) for name, model in models.items()
        }
        self.by_model = {name: self._shared[model.servers] for name, model in models.items()}

    @property
    def queued(self) -> int:
        return sum(each.policy.queued for each in self._shared.values())

    async def close(self) -> None:
        for each in self._shared.values():
            await each.close()
