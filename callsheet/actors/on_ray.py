"""The thin Ray wrappers: each actor is a plain class behind a mailbox."""

import asyncio
import contextlib
import gc
import math
import os
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.mailbox import Handler, Link, Mailbox, Pool
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.base.errors import Unavailable
from callsheet.models.client import ModelClient, ModelError
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Settings
from callsheet.store.connection import Address
from callsheet.store.local import outside_address
from callsheet.store.store import Store
from callsheet.telemetry.logs import log_as_json

if TYPE_CHECKING:
    from callsheet.models.embedder import Embedder

Handle = Any
Staff = Mapping[str, list[str]]
"""Actors' names, by kind."""

NAMESPACE = "callsheet"


@dataclass(frozen=True)
class Surroundings:
    """What an actor on its starter's own machine takes over from the starter."""

    address: Address
    environment: dict[str, str] = field(repr=False)
    path: list[str]
    folder: str
    log: Path

    def enter(self) -> Address:
        os.environ.update(self.environment)
        sys.path[:0] = [entry for entry in self.path if entry not in sys.path]
        os.chdir(self.folder)
        with open(self.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        return self.address


@dataclass(frozen=True)
class Posting:
    """On a cluster there are no `surroundings`: each node's own environment has the secrets."""

    settings: Settings
    surroundings: Surroundings | None = None

    def take_up(self, patience: float = math.inf) -> Store:
        address = self.surroundings.enter() if self.surroundings else outside_address(self.settings)
        if not address:
            raise Unavailable("This node lacks CALLSHEET_REDIS_URL or CALLSHEET_CHAIN_KEY.")
        log_as_json()
        return Store(address, patience)


class Pulse(NamedTuple):
    load: int
    cpu_seconds: float
    node: str
    coroutines: int


def collect_seldom() -> None:
    """With Python's defaults, a process that holds many runs spends its time looking at them."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


class Actor:
    def __init__(self, handler: Handler) -> None:
        self._mailbox = Mailbox(handler)
        collect_seldom()

    async def exchange(self, data: bytes) -> bytes:
        return await self._mailbox.exchange(data)

    async def pulse(self, staff: Staff | None = None) -> Pulse:
        node = ray.get_runtime_context().get_node_id()
        return Pulse(self._mailbox.load, time.process_time(), node, len(asyncio.all_tasks()))

    async def finish(self, seconds: float) -> None:
        """Return once it is safe to stop this actor, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while self._mailbox.load and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


class RunnerActor(Actor):
    def __init__(self, posting: Posting, staff: Staff, shift: str | None) -> None:
        """With a `shift` it works the queue. Without one, only on the runs that it is asked to."""
        self._pools = {kind: Pool([]) for kind in KINDS}
        self._links: dict[str, Link] = {}
        self._meet(staff)
        self._runner = Runner(posting.take_up(), self._pools, bool(posting.settings.webhook))
        if shift:
            self._runner.work_the_queue(posting.settings.service.runs_per_runner, shift)
        super().__init__(self._runner)

    def _link_to(self, name: str) -> Link:
        return Link(ray.get_actor(name, NAMESPACE).exchange.remote, lambda: self._runner.load)

    def _meet(self, staff: Staff) -> None:
        known, self._links = self._links, {}
        for kind, names in staff.items():
            for name in names:
                with contextlib.suppress(ValueError):  # It has been dismissed since.
                    self._links[name] = known.get(name) or self._link_to(name)
            self._pools[kind].links = [self._links[name] for name in names if name in self._links]
        # One that has left the staff may be finishing its work, or may be on a node that is gone.
        for name, link in known.items():
            if name not in self._links and link.load:
                self._links[name] = link
                link.give_up_if_silent()

    async def pulse(self, staff: Staff | None = None) -> Pulse:
        if staff:
            self._meet(staff)
        return (await super().pulse())._replace(load=self._runner.load)

    async def finish(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._runner.hand_over(), seconds)


class PlannerActor(Actor):
    def __init__(self, posting: Posting, clients: Mapping[str, Callable[[], ModelClient]]) -> None:
        store, models = posting.take_up(), posting.settings.models
        super().__init__(Planner(store, models, {name: make() for name, make in clients.items()}))


class ToolExecutorActor(Actor):
    def __init__(self, posting: Posting, load: Callable[[Address], CompiledProject]) -> None:
        store = posting.take_up()
        self._executor = ToolExecutor(store, load(store.address))
        super().__init__(self._executor)

    async def finish(self, seconds: float) -> None:
        await asyncio.gather(super().finish(seconds), self.finish_writes(seconds))

    async def finish_writes(self, seconds: float) -> None:
        await self._executor.finish_writes(seconds)


class AuditorActor(Actor):
    def __init__(
        self, posting: Posting, deliver: Callable[[Store], Coroutine[Any, Any, None]] | None
    ) -> None:
        store, settings = posting.take_up(), posting.settings
        auditor = Auditor(store)
        self._chores = [asyncio.create_task(auditor.keep_archiving(settings.archive))]
        if deliver:
            self._chores.append(asyncio.create_task(deliver(store)))
        super().__init__(auditor)


class MemoryGovernorActor(Actor):
    def __init__(self, posting: Posting, embedder: Callable[[], "Embedder | None"]) -> None:
        from callsheet.actors.governor import MemoryGovernor  # It alone needs NumPy.

        store, self._embedder = posting.take_up(), embedder()
        super().__init__(MemoryGovernor(store, posting.settings.memory, self._embedder))

    async def await_embedder(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError, ModelError):
            async with asyncio.timeout(seconds):
                while self._embedder and not await self._embedder.client.ready():  # noqa: ASYNC110
                    await asyncio.sleep(0.2)


KINDS: dict[str, type[Actor]] = {
    "runner": RunnerActor,
    "planner": PlannerActor,
    "executor": ToolExecutorActor,
    "auditor": AuditorActor,
    "governor": MemoryGovernorActor,
}


def hire(kind: str, name: str, *arguments: Any, **placement: Any) -> Handle:
    """Start an actor. It holds nothing that Redis does not, so Ray may always restart it."""
    actor: Any = ray.remote(max_restarts=-1)(KINDS[kind])
    return actor.options(
        name=name, namespace=NAMESPACE, enable_task_events=False, **placement
    ).remote(*arguments)
