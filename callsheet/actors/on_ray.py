"""The thin Ray wrappers: each actor is a plain class behind a mailbox."""

import os
import secrets
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayActorError, RayTaskError

from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.governor import MemoryGovernor
from callsheet.actors.mailbox import ActorLost, Handler, Link, Mailbox, Pool
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.models.client import ModelClient
from callsheet.roles.checks import check
from callsheet.roles.loader import read_folder
from callsheet.roles.settings import ModelSpec
from callsheet.store.connection import Address
from callsheet.store.store import Store

Handle = Any
NAMESPACE = "callsheet"
_PACE_SECONDS = 0.008
_REDIS_PATIENCE = 60


@dataclass(frozen=True)
class Surroundings:
    """What an actor on its starter's own machine takes over from the starter."""

    environment: dict[str, str] = field(repr=False)
    path: list[str]
    folder: str
    log: Path

    def enter(self) -> None:
        os.environ.update(self.environment)
        sys.path[:0] = [entry for entry in self.path if entry not in sys.path]
        os.chdir(self.folder)
        with open(self.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)


@dataclass(frozen=True)
class Posting:
    address: Address
    surroundings: Surroundings

    def take_up(self) -> Store:
        self.surroundings.enter()
        return Store(self.address, _REDIS_PATIENCE)


def link_to(handle: Handle) -> Link:
    async def exchange(data: bytes) -> bytes:
        try:
            reply: bytes = await handle.exchange.remote(data)
        except (RayActorError, RayTaskError) as error:
            raise ActorLost(type(error).__name__) from error
        return reply

    return Link(exchange, _PACE_SECONDS)


class _Actor:
    def __init__(self, handler: Handler) -> None:
        self._mailbox = Mailbox(handler)

    async def exchange(self, data: bytes) -> bytes:
        return await self._mailbox.exchange(data)

    async def load(self) -> int:
        return self._mailbox.load


class RunnerActor(_Actor):
    def __init__(self, posting: Posting, staff: Mapping[str, list[str]]) -> None:
        pools = {
            kind: Pool([link_to(find(name)) for name in names]) for kind, names in staff.items()
        }
        super().__init__(Runner(posting.take_up(), pools))


class PlannerActor(_Actor):
    def __init__(
        self,
        posting: Posting,
        models: Mapping[str, ModelSpec],
        clients: Mapping[str, Callable[[], ModelClient]],
    ) -> None:
        store = posting.take_up()
        super().__init__(Planner(store, models, {name: make() for name, make in clients.items()}))


class ToolExecutorActor(_Actor):
    def __init__(self, posting: Posting, project: Path | bytes) -> None:
        """`project` is a folder, or the pickled code of one that was defined in Python."""
        store = posting.take_up()
        if isinstance(project, Path):
            blueprint = check(read_folder(project)).unwrap()
        else:
            blueprint = cloudpickle.loads(project)
        self._executor = ToolExecutor(store, blueprint)
        super().__init__(self._executor)

    async def finish_writes(self, seconds: float) -> None:
        await self._executor.finish_writes(seconds)


class AuditorActor(_Actor):
    def __init__(self, posting: Posting) -> None:
        super().__init__(Auditor(posting.take_up()))


class MemoryGovernorActor(_Actor):
    def __init__(self, posting: Posting) -> None:
        super().__init__(MemoryGovernor(posting.take_up()))


def hire(kind: type[_Actor], *arguments: Any, **placement: Any) -> tuple[str, Handle]:
    """Start an actor. It holds nothing that Redis does not, so Ray may always restart it."""
    name = f"{kind.__name__.removesuffix('Actor')}-{secrets.token_hex(6)}"
    options = {"num_cpus": 0, "max_restarts": -1, "enable_task_events": False, **placement}
    actor: Any = ray.remote(**options)(kind)
    return name, actor.options(name=name, namespace=NAMESPACE).remote(*arguments)


def find(name: str) -> Handle:
    return ray.get_actor(name, NAMESPACE)
