"""An executor's workers. Each is lent to one tenant, or to one offending tool of one tenant."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Protocol

from callsheet.base.errors import Unavailable
from callsheet.base.sharing import TENANT
from callsheet.base.tasks import cancel_and_wait
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.tools import ToolContext, ToolSpec
from callsheet.roles.definition import CompiledProject
from callsheet.tools.base import Tool, Work
from callsheet.tools.toolbox import Toolbox
from callsheet.tools.workers import watchdog
from callsheet.tools.workers.offences import charge, kept_apart
from callsheet.tools.workers.process import WorkerProcess
from callsheet.tools.workers.template import Template

MAX_WORKERS, KEPT_WORKERS = 256, 16
_IDLE_SECONDS = {"clean": 10, "used": 10, "paused": 3600}
_RESTART_SECONDS, _FORKS_AT_ONCE = 30, 32
_GUILTY_NICENESS = 10
Key = tuple[str, str]  # A tenant, and the tool if that is kept apart.
_log = logging.getLogger(__name__)


class Records(Protocol):
    """Texts that expire, shared with the version's other executors."""

    def current(self) -> Iterable[str]: ...

    def add(self, text: str, seconds: float) -> None: ...


class Workers:
    def __init__(self, load: Callable[[], CompiledProject], offences: Records, spare: bool) -> None:
        """Blocks until the tools are imported. A `spare` worker stands by for the next tenant."""
        self._template, self._offences, self._spare = Template(load), offences, spare
        loaded = self._template.loaded
        os.chdir(loaded.folder)  # HTTP tools and MCP servers stay here, and may depend on these.
        os.environ.update(loaded.environment)
        own = dict.fromkeys(loaded.python, partial(WorkerTool, self))
        self.toolbox = Toolbox(loaded.compiled, own)
        self._all: set[WorkerProcess] = set()  # With those that are retired and not yet ended.
        self._fresh: list[WorkerProcess] = []  # Never lent.
        self._lent: dict[Key, WorkerProcess] = {}
        self._waiting: dict[Key, list[asyncio.Future[None]]] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._arranging = self._full = False
        self._start_again_at = 0.0
        self._watchdog = asyncio.create_task(self._watch())
        if loaded.python:
            self._start_one()

    def _key(self, tenant: str, tool: str) -> Key:
        records = self._offences.current()
        return tenant, tool if records and tool in kept_apart(records) else ""

    async def lend(self, tenant: str, tool: str, in_turn: bool = False) -> WorkerProcess:
        """It stays the tenant's until the caller next awaits, and while it has calls.

        `in_turn` queues behind other tenants if there is no room for theirs, so that busy workers
        come free. Raises Unavailable if none can be started.
        """
        queues = in_turn and self._full and bool(self._waiting)
        while (key := self._key(tenant, tool)) not in self._lent or queues:
            turn, queues = asyncio.get_running_loop().create_future(), False
            self._waiting.setdefault(key, []).append(turn)
            self._arrange_soon()
            await turn
        return self._lent[key]

    def _arrange_soon(self) -> None:
        """Never at once: those who were just given a worker get to use it first."""
        if not self._arranging:
            self._arranging = True
            asyncio.get_running_loop().call_soon(self._arrange)

    def _arrange(self) -> None:
        self._full = len(self._all) + len(self._starting) >= MAX_WORKERS or not self._has_room()
        idle = [key for key in self._idle() if key not in self._waiting]
        self._hand_out(idle)
        self._make_room_or_start(idle)
        self._arranging = False

    def _hand_out(self, idle: list[Key]) -> None:
        """Wake those who wait, in order, until one finds no worker. It takes from `idle`."""
        for key, turns in list(self._waiting.items()):
            if turns := [each for each in turns if not each.done()]:
                if not (worker := self._lent.get(key) or self._free(key, idle)):
                    break
                self._lent[key] = worker
                if key[1] in self._offences.current():  # It is more than a suspect.
                    worker.set_niceness(_GUILTY_NICENESS)
            del self._waiting[key]
            for turn in turns:
                turn.set_result(None)

    def _make_room_or_start(self, idle: list[Key]) -> None:
        wanted = sum(key not in self._lent for key in self._waiting)
        if self._full and wanted > len(self._starting) and idle:
            self._lent[idle[0]].retire()
        wanted += self._spare - len(self._fresh)
        room = 0 if self._full else MAX_WORKERS - len(self._all)
        at_once = _FORKS_AT_ONCE if self._template.loaded.can_fork else os.cpu_count() or 1
        for _ in range(min(wanted, room, at_once) - len(self._starting)):
            self._start_one()

    def _has_room(self) -> bool:
        """After a worker has failed to start, tenants take turns at those that there are."""
        if self._all and time.monotonic() < self._start_again_at:
            return False
        return len(self._all) < KEPT_WORKERS or watchdog.has_room()

    def _idle(self) -> list[Key]:
        """The least missed first."""
        idle = {key: each.vitals for key, each in self._lent.items() if not each.calls}
        return sorted(idle, key=lambda k: (idle[k].condition == "paused", idle[k].idle_since))

    def _free(self, key: Key, idle: list[Key]) -> WorkerProcess | None:
        """While there are few tenants, each keeps its worker and its modules' state."""
        if len(self._lent) >= KEPT_WORKERS or self._full:
            for other in idle:
                if other[1] == key[1] and self._lent[other].vitals.condition == "clean":
                    idle.remove(other)
                    return self._lent.pop(other)
        return self._fresh.pop() if self._fresh else None

    def _start_one(self) -> None:
        self._starting.add(asyncio.create_task(self._start()))

    async def _start(self) -> None:
        worker = None
        with contextlib.suppress(OSError):
            worker = WorkerProcess(await asyncio.to_thread(self._template.worker), self._on_change)
            await worker.start()
        self._starting.discard(asyncio.current_task())
        if worker and not worker.ended:
            self._all.add(worker)
            self._fresh.append(worker)
            self._arrange_soon()
            return
        _log.error("A worker for the tools did not start.")
        self._start_again_at = time.monotonic() + _RESTART_SECONDS
        if self._all:
            return
        waiting, self._waiting = self._waiting, {}
        for turn in (each for turns in waiting.values() for each in turns if not each.done()):
            turn.set_exception(Unavailable("No worker could be started."))

    def _on_change(self, worker: WorkerProcess) -> None:
        if worker.retired or worker.ended:
            if worker in self._all and not worker.retired:
                self._blame(worker, "crashed")
            self._lent = {key: each for key, each in self._lent.items() if each is not worker}
            self._fresh = [each for each in self._fresh if each is not worker]
            if worker.ended:
                self._all.discard(worker)
        if self._waiting:
            self._arrange_soon()

    def _blame(self, worker: WorkerProcess, offence: str) -> None:
        if suspects := worker.suspects:
            _log.warning("%s %s its worker.", " or ".join(sorted(suspects)), offence)
            self._offences.add(*charge(suspects))

    async def _watch(self) -> None:
        hog = None  # Its memory is free only once it has ended.
        while True:
            await asyncio.sleep(watchdog.ROUND_SECONDS)
            if (not hog or hog.ended) and (hog := watchdog.memory_hog(self._all)):
                if not hog.retired:
                    self._blame(hog, "used up the memory in")
                hog.kill()
            for key, worker in list(self._lent.items()):
                if offence := watchdog.offence(worker, alone=bool(key[1])):
                    self._blame(worker, offence)
                    worker.retire()
            for worker in (each for each in self._all if each.retired):
                worker.yield_cpu()
            self._trim(time.monotonic())
            if self._waiting:  # Memory may have come free.
                self._arrange_soon()

    def _trim(self, now: float) -> None:
        """End idle workers beyond the number that is kept."""
        extra = len(self._lent) + len(self._fresh) - self._spare - KEPT_WORKERS
        if extra > 0:
            idle = [*self._fresh[self._spare :], *(self._lent[key] for key in self._idle())]
            for worker in idle[:extra]:
                if now - worker.vitals.idle_since > _IDLE_SECONDS[worker.vitals.condition]:
                    worker.retire()

    def give_up(self, tool: str, context: ToolContext) -> None:
        for worker in list(self._all):
            for call in (each for each in worker.calls.values() if each.context == context):
                call.given_up = True
                if not worker.retired:
                    self._offences.add(*charge([tool]))
                worker.retire()

    async def close(self) -> None:
        for task in [self._watchdog, *self._starting]:
            await cancel_and_wait(task)
        self._spare = False
        for worker in list(self._all):
            worker.kill()
        await asyncio.to_thread(self._template.close)


class WorkerTool(Tool):
    """Its validators are the project's code too, so it is the work that raises BadArguments."""

    def __init__(self, workers: Workers, spec: ToolSpec) -> None:
        self.spec, self._workers = spec, workers

    @contextlib.asynccontextmanager
    async def room(self) -> AsyncIterator[None]:
        await self._workers.lend(TENANT.get(), self.spec.name, in_turn=True)
        yield

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        return partial(self._call, "call", args, context, self.spec.timeout)

    async def reconcile(self, args: JsonObject, context: ToolContext) -> Json:
        return await self._call("reconcile", args, context, self.reconcile_seconds)

    async def _call(self, kind: str, args: JsonObject, context: ToolContext, limit: float) -> Json:
        worker = await self._workers.lend(context.tenant, self.spec.name)
        return await worker.call(kind, self.spec.name, args, context, limit)

    def give_up(self, context: ToolContext) -> None:
        self._workers.give_up(self.spec.name, context)
