"""A service's pools of actors: kept alive, sized by load and off GPU nodes."""

import asyncio
import contextlib
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import ActorDiedError, RayError

from callsheet.actors.on_ray import Handle, Heartbeat, Members, WorkerConfig, spawn
from callsheet.actors.start import Build
from callsheet.base.errors import Unavailable, last_line
from callsheet.base.values import JsonObject
from callsheet.serve.scaling import Scaler

T = TypeVar("T")
HEAD = "node:__internal_head__"
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
DRAIN_SECONDS = 60
_SILENT_SECONDS = 3
_HUNG_SECONDS = 60
_TOOL_CALLS_PER_EXECUTOR = 500
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Member:
    kind: str
    name: str
    handle: Handle
    asking: asyncio.Future[Heartbeat] | None = None
    heartbeat: Heartbeat | None = None
    heard: float = 0
    cpu_share: float = 0

    @property
    def ready(self) -> bool:
        return self.heartbeat is not None and time.monotonic() - self.heard < _SILENT_SECONDS


async def stop_actor(handle: Handle, after: float = 0) -> None:
    await asyncio.sleep(after)
    with contextlib.suppress(RayError, TimeoutError):
        await asyncio.wait_for(handle.drain.remote(DRAIN_SECONDS), DRAIN_SECONDS + 5)
    ray.kill(handle)


async def stop_actors(actors: list[tuple[str, Handle]]) -> None:
    """Runners go first, because they need the others in order to hand their runs over."""
    for runners in (True, False):
        await asyncio.gather(
            *(stop_actor(h) for kind, h in actors if (kind == "runner") == runners)
        )


def unfit_nodes() -> set[str]:
    """GPU nodes, which role actors would keep from scaling down, and nodes being drained."""
    nodes = [node for node in ray.nodes() if node["Alive"] and HEAD not in node["Resources"]]
    with_gpus = {node["NodeID"] for node in nodes if node["Resources"].get("GPU")}
    return with_gpus | set(ray._private.state.state.get_draining_nodes())


def ask_each_node(ask: Callable[[], T]) -> list[tuple[JsonObject, T]]:
    """Of those that can have actors. A lambda travels by value, and so imports little there."""
    task, unfit = ray.remote(num_cpus=0)(ask), unfit_nodes()
    nodes = [each for each in ray.nodes() if each["Alive"] and each["NodeID"] not in unfit]
    places = [task.options(label_selector={"ray.io/node-id": each["NodeID"]}) for each in nodes]
    return list(zip(nodes, ray.get([each.remote() for each in places], timeout=120), strict=True))


class Pools:
    """The transport of a service on Ray."""

    def __init__(self, config: WorkerConfig, generation: str, tool_environment: JsonObject) -> None:
        self._config, self._generation = config, generation
        self._service, self._tool_environment = config.settings.service, tool_environment
        self._builds: Mapping[str, Build] = {}
        self._scalers: dict[str, Scaler] = {}
        self._members: list[_Member] = []
        self._leaving: set[asyncio.Task[None]] = set()

    async def start(self, builds: Mapping[str, Build]) -> None:
        limits, self._builds = self._service.actors, builds
        self._scalers = {kind: Scaler(limits, limits.min) for kind in builds}
        while not all(self.members.values()):
            await self.reconcile()
            await asyncio.sleep(0.1)
        await self.reconcile()  # So that the runners have heard of everyone.

    @property
    def members(self) -> Members:
        return {kind: [m.name for m in self._of(kind) if m.ready] for kind in self._scalers}

    @property
    def coroutines(self) -> dict[str, int]:
        return {
            k: sum(m.heartbeat.coroutines for m in self._of(k) if m.heartbeat)
            for k in self._scalers
        }

    @property
    def nodes(self) -> set[str]:
        return {member.heartbeat.node for member in self._members if member.heartbeat}

    def _of(self, kind: str) -> list[_Member]:
        return [member for member in self._members if member.kind == kind]

    async def reconcile(self) -> None:
        """One round. Raises Unavailable if an actor cannot be started at all."""
        on_one_machine = bool(self._config.parent)
        unfit = set() if on_one_machine else await asyncio.to_thread(unfit_nodes)
        names = self.members
        for member in self._members:
            if not member.asking:
                member.asking = asyncio.ensure_future(member.handle.heartbeat.remote(names))
        if asking := [member.asking for member in self._members if member.asking]:
            await asyncio.wait(asking, timeout=0.5)
        for member in list(self._members):
            self._check(member)
        unfit |= self._silent_nodes()
        for kind, scaler in self._scalers.items():
            members = self._of(kind)
            placed = [m for m in members if not (m.heartbeat and m.heartbeat.node in unfit)]
            ready = [member for member in placed if member.ready]
            size = scaler.observe(sum(map(self._demand, ready)), len(ready), time.monotonic())
            for index in range(len(placed), size):
                self._add(kind, unfit, extra=index >= self._service.actors.min)
            misplaced = [member for member in members if member not in placed] if ready else []
            for member in placed[size:] + misplaced:
                self._remove(member)

    def _silent_nodes(self) -> set[str]:
        """Where several actors have fallen silent and none answers. Ray takes 20 s to be sure."""
        heard = [
            (member.heartbeat.node, member.ready) for member in self._members if member.heartbeat
        ]
        silent = Counter(node for node, ready in heard if not ready)
        return {node for node, count in silent.items() if count > 1 and (node, True) not in heard}

    def _check(self, member: _Member) -> None:
        now = time.monotonic()
        if member.asking and member.asking.done():
            asked, member.asking = member.asking, None
            if not (error := asked.exception()):
                before, beat = member.heartbeat, asked.result()
                spent = beat.cpu_seconds - before.cpu_seconds if before else 0
                member.cpu_share = max(0, spent) / (now - member.heard)
                member.heartbeat, member.heard = beat, now
            elif not member.heartbeat and (
                not isinstance(error, ray.exceptions.RayActorError)
                or (isinstance(error, ActorDiedError) and error.actor_init_failed)
            ):
                self._remove(member)
                raise Unavailable(f"The {member.kind} did not start: {last_line(error)}")
            elif isinstance(error, ActorDiedError):  # Ray has given up restarting it.
                self._remove(member)
        elif member.heartbeat and now - member.heard > _HUNG_SECONDS:
            _log.warning("Replacing %s, which has stopped answering.", member.name)
            self._members.remove(member)
            ray.kill(member.handle)

    def _demand(self, member: _Member) -> float:
        room = {"runner": self._service.runs_per_runner, "executor": _TOOL_CALLS_PER_EXECUTOR}
        load = member.heartbeat.load if member.heartbeat else 0
        return max(member.cpu_share, load / room[member.kind] if member.kind in room else 0)

    def _add(self, kind: str, unfit: set[str], extra: bool) -> None:
        # An actor that load has called for asks for a whole core, so that a full cluster grows.
        placement: dict[str, Any] = {
            "num_cpus": 1 if extra else 0.1,
            "scheduling_strategy": "SPREAD",
        }
        if unfit:
            placement["label_selector"] = {"ray.io/node-id": f"!in({','.join(unfit)})"}
        if kind == "executor" and self._tool_environment:
            # A tool that uses Ray is a driver, whose tasks would otherwise lack the requirements.
            lazily = self._tool_environment | {"config": {"eager_install": False}}
            job = {JOB_CONFIG: json.dumps({"runtime_env": lazily})}
            placement["runtime_env"] = self._tool_environment | {"env_vars": job}
        # Detached, so that a write under way outlives a crash of the supervisor.
        placement["lifetime"], build = "detached", self._builds[kind]
        name, handle = spawn(self._config, self._generation, kind, build, self.members, **placement)
        self._members.append(_Member(kind, name, handle))

    def _remove(self, member: _Member) -> None:
        self._members.remove(member)
        if not member.heartbeat:
            ray.kill(member.handle)
            return
        # After a pause, so that runners hear first that it has left.
        leaving = asyncio.create_task(stop_actor(member.handle, after=2))
        self._leaving.add(leaving)
        leaving.add_done_callback(self._leaving.discard)

    async def stop(self) -> None:
        for member in [each for each in self._members if not each.heartbeat]:
            self._remove(member)
        await stop_actors([(member.kind, member.handle) for member in self._members])
        self._members = []
        await asyncio.gather(*self._leaving)
