"""The transport for actors on Ray: each is a plain class behind a mailbox, in its own process."""

import asyncio
import contextlib
import math
import os
import secrets
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray

from callsheet.actors.mailbox import BatchingLink, Mailbox, Pool
from callsheet.actors.start import KINDS, Build, Host
from callsheet.base.errors import Unavailable, last_line
from callsheet.base.process import collect_seldom
from callsheet.roles.settings import Settings
from callsheet.store.local import outside_address
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from callsheet.telemetry.logs import log_as_json

Handle = Any
Members = Mapping[str, list[str]]
"""Actors' names, by kind."""

NAMESPACE = "callsheet"
_CORES_PER_ACTOR = 4
_MAX_LOCAL_POOL = 4


@dataclass(frozen=True)
class ParentProcess:
    """What an actor inherits from the process that started it on the same machine."""

    address: Address
    environment: dict[str, str] = field(repr=False)
    path: list[str]
    folder: str
    log: Path

    def inherit(self) -> Address:
        os.environ.update(self.environment)
        sys.path[:0] = [entry for entry in self.path if entry not in sys.path]
        os.chdir(self.folder)
        with open(self.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        return self.address


@dataclass(frozen=True)
class WorkerConfig:
    """On a cluster there is no `parent`: each node's own environment has the secrets."""

    settings: Settings
    parent: ParentProcess | None = None

    def set_up(self, patience: float = math.inf) -> Store:
        """Set this process's environment and logging, and open the store."""
        address = self.parent.inherit() if self.parent else outside_address(self.settings)
        if not address:
            raise Unavailable("This node lacks CALLSHEET_REDIS_URL or CALLSHEET_CHAIN_KEY.")
        log_as_json()
        return Store(address, patience)


class Heartbeat(NamedTuple):
    load: int
    cpu_seconds: float
    node: str
    coroutines: int


class Actor:
    def __init__(self, config: WorkerConfig, build: Build, members: Members) -> None:
        self._host = Host(
            config.set_up(), {k: Pool([]) for k in KINDS}, contextlib.AsyncExitStack()
        )
        # A tool that uses Ray then joins this cluster, and does not start one in its worker.
        os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        self._links: dict[str, BatchingLink] = {}
        self._connect(members)
        self._handler: Any = build(self._host)
        self._mailbox = Mailbox(self._handler)
        collect_seldom()

    def _connect(self, members: Members) -> None:
        """Only a runner calls other actors."""

    def _load(self) -> int:
        return self._mailbox.load

    async def exchange(self, data: bytes) -> bytes:
        return await self._mailbox.exchange(data)

    async def call(self, method: str, *arguments: Any) -> None:
        await getattr(self._handler, method)(*arguments)

    async def heartbeat(self, members: Members | None = None) -> Heartbeat:
        if members:
            self._connect(members)
        node = ray.get_runtime_context().get_node_id()
        return Heartbeat(self._load(), time.process_time(), node, len(asyncio.all_tasks()))

    async def drain(self, seconds: float) -> None:
        """Return once it is safe to stop this actor, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while self._mailbox.load and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


class RunnerActor(Actor):
    def _link_to(self, name: str) -> BatchingLink:
        actor: Handle = ray.get_actor(name, NAMESPACE)
        return BatchingLink(
            actor.exchange.remote, self._load, lambda: self._handler.shares.is_urgent()
        )

    def _connect(self, members: Members) -> None:
        known, self._links = self._links, {}
        for kind, names in members.items():
            for name in names:
                with contextlib.suppress(ValueError):  # It has been stopped since.
                    self._links[name] = known.get(name) or self._link_to(name)
            self._host.pools[kind].links = [self._links[n] for n in names if n in self._links]
        # One that has left its pool may be finishing its work, or may be on a node that is gone.
        for name, link in known.items():
            if name not in self._links and link.load:
                self._links[name] = link
                link.give_up_if_silent()

    def _load(self) -> int:
        return int(self._handler.load)

    async def drain(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._handler.hand_over(), seconds)


class ToolExecutorActor(Actor):
    async def drain(self, seconds: float) -> None:
        await asyncio.gather(super().drain(seconds), self._handler.finish_writes(seconds))


# Ray titles a process by its actor's class.
class PlannerActor(Actor): ...


class AuditorActor(Actor): ...


class MemoryGovernorActor(Actor): ...


_CLASSES: dict[str, type[Actor]] = {
    "runner": RunnerActor,
    "planner": PlannerActor,
    "executor": ToolExecutorActor,
    "auditor": AuditorActor,
    "governor": MemoryGovernorActor,
}


def spawn(
    config: WorkerConfig, generation: str, kind: str, build: Build, members: Members, **options: Any
) -> tuple[str, Handle]:
    """Start an actor. It holds nothing that Redis does not, so Ray may always restart it."""
    name = f"{config.settings.name}.{generation}.{kind}.{secrets.token_hex(4)}"
    actor: Any = ray.remote(max_restarts=-1)(_CLASSES[kind])
    placed = actor.options(name=name, namespace=NAMESPACE, enable_task_events=False, **options)
    return name, placed.remote(config, build, members)


class RayTransport:
    """Pools of a fixed size on this node, where the project's files and Redis are."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config, self.pools = config, {"runner": Pool([])}
        self._handles: dict[str, list[Handle]] = {}

    async def start(self, builds: Mapping[str, Build]) -> None:
        size = min(_MAX_LOCAL_POOL, max(1, (os.cpu_count() or 1) // _CORES_PER_ACTOR))
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        names: dict[str, list[str]] = {}
        for kind, build in builds.items():
            # One executor, so that tools share their module's state as they would in a script.
            for _ in range(1 if kind == "executor" else size):
                name, handle = spawn(
                    self._config, "local", kind, build, names, num_cpus=0, label_selector=here
                )
                names.setdefault(kind, []).append(name)
                self._handles.setdefault(kind, []).append(handle)
        try:
            await asyncio.gather(*(each.heartbeat.remote() for each in self._all()))
        except ray.exceptions.RayActorError as error:
            raise Unavailable(f"An actor did not start: {last_line(error)}") from None
        runners = self.pools["runner"]
        runners.links = [
            BatchingLink(each.exchange.remote, lambda: runners.load)
            for each in self._handles["runner"]
        ]

    def _all(self) -> list[Handle]:
        return [handle for each in self._handles.values() for handle in each]

    async def call(self, kind: str, method: str, *arguments: Any) -> None:
        calls = [each.call.remote(method, *arguments) for each in self._handles.get(kind, ())]
        await asyncio.gather(*calls, return_exceptions=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if ray.is_initialized():  # Or its owner has shut it down, and the actors with it.
            for handle in self._all():
                ray.kill(handle)
