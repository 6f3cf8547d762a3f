"""A supervisor's crash at each phase of a rollout, with nobody else to see the rollout through.

Supervisors and Redis are real. Serve's applications and Ray's actors are only lists of names.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from callsheet.actors.on_ray import NAMESPACE, WorkerConfig
from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.versions import Rollback
from callsheet.serve import applications, supervisor, sweeper
from callsheet.serve.release import Release
from callsheet.store.maintenance import GENERATION
from callsheet.store.store import Store
from callsheet.store.versions import ABANDONED, version_of
from tests.desk import one_task

PHASES = ["begun", "has_actors", "ready", "has_queue", "running", "active"]


@dataclass(frozen=True)
class Config(WorkerConfig):
    process: "Process" = None

    def set_up(self, patience):
        return self.process.store


class Pools:
    def __init__(self, config, generation, _):
        self.process, self.members, self.coroutines, self.nodes = config.process, {}, {}, set()
        self.process.generation, self.reconcile = generation, AsyncMock()

    async def start(self, builds):
        self.process.cluster.actors.add(self.process.generation)

    async def stop(self):
        if not self.process.dead:
            self.process.cluster.actors.discard(self.process.generation)


class Supervisor(supervisor.Supervisor):
    def __del__(self):
        """Serve awaits the real one, and the garbage collector would not."""


class Process:
    """A supervisor's. Once it is dead, nothing that it does reaches Redis or its actors."""

    def __init__(self, cluster, release, crashes_at=None):
        self.cluster, self.release, self.crashes_at = cluster, release, crashes_at
        self.store, self.dead, self.generation = Store(cluster.store.address), False, None
        self.send = self.store.connection.command
        for name in ("command", "script"):
            real = getattr(self.store.connection, name)
            setattr(self.store.connection, name, self._unless_dead(real))
        self.supervisor = Supervisor.__new__(Supervisor)
        cluster.statuses[release.application] = "DEPLOYING"
        cluster.processes.append(self)
        self.starting = asyncio.create_task(self._start())

    async def _start(self):
        self.cluster.app_name = self.release.application
        config = Config(self.release.settings, process=self)
        await self.supervisor.__init__(self.release, config, self.cluster.start)
        self.cluster.statuses[self.release.application] = "RUNNING"

    def _unless_dead(self, real):
        async def call(*arguments, **options):
            if self.crashes_at and not self.dead and await self._is_at(self.crashes_at):
                self.dead = True
                await asyncio.Future()  # Until it is killed.
            if self.dead:
                raise Unavailable("Dead.")
            return await real(*arguments, **options)

        return call

    async def _is_at(self, phase):
        history, own = await self.cluster.store.versions.history(), self.release.rollout
        return {
            "begun": True,
            "has_actors": self.generation in self.cluster.actors,
            "ready": history.leader == own,
            "has_queue": await self.cluster.holder() == self.generation,
            "running": self.cluster.statuses[self.release.application] == "RUNNING",
            "active": history.has_succeeded(own),
        }[phase]

    async def stop(self):
        await cancel_and_wait(self.starting)
        await supervisor.Supervisor.__del__(self.supervisor)


class Cluster:
    def __init__(self, store):
        self.store, self.compiled, self.loop = (
            store,
            one_task().compiled,
            asyncio.get_running_loop(),
        )
        self.statuses, self.actors, self.processes, self.app_name = {}, set(), [], None

    def status(self):
        found = {
            name: SimpleNamespace(status=status, deployments={}, message="It died.")
            for name, status in dict(self.statuses).items()
        }
        return SimpleNamespace(applications=found)

    def start(self, release, _):
        self.statuses[release.application] = "DEPLOYING"
        self.loop.call_soon_threadsafe(Process, self, release)

    def delete(self, name, _blocking):
        async def stop():
            await asyncio.gather(
                *(p.stop() for p in self.processes if p.release.application == name)
            )
            del self.statuses[name]

        self.statuses[name] = "DELETING"
        asyncio.run_coroutine_threadsafe(stop(), self.loop)

    def list_named_actors(self, _):
        names = (f"{self.compiled.settings.name}.{each}.runner.0" for each in list(self.actors))
        return [{"namespace": NAMESPACE, "name": each} for each in names]

    async def stop_actors(self, actors):
        self.actors -= {name.split(".")[1] for _, name in actors}

    async def holder(self):
        return await self.store.maintenance.holder(GENERATION)

    async def deploy(self, crashes_at=None):
        bundle = str(len(self.processes))
        release = Release.of(self.compiled, host="127.0.0.1", port=0, bundle=bundle)
        return Process(self, await release.begin(self.store, "me", force=True), crashes_at)

    async def crash(self, process):
        """Its actors live on, and keep the queue if they have it. Its registration runs out."""
        async with asyncio.timeout(20):
            while process.crashes_at and not process.dead:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        process.dead, self.statuses[process.release.application] = True, "UNHEALTHY"
        await process.stop()
        await process.send("PING")  # What it had sent has arrived.
        await self.store.maintenance.hold(f"{GENERATION}:{process.generation}", "here", 0)

    async def serves_alone(self, version):
        """A living supervisor of that version has the queue, and nothing else is left."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(20):
                while True:
                    history, holder = await self.store.versions.history(), await self.holder()
                    living = [p for p in self.processes if p.generation == holder and not p.dead]
                    if (
                        (history.active and history.active.alone and not history.pending)
                        and (living and version_of(holder) == history.active.version == version)
                        and self.statuses == {living[0].release.application: "RUNNING"}
                        and self.actors == {holder}
                    ):
                        return True
                    await asyncio.sleep(0.01)
        return False


@pytest.fixture
async def service(store, monkeypatch, tmp_path):
    """With v1 serving."""
    monkeypatch.setenv("CALLSHEET_REDIS_DURABLE", "1")
    fake = Cluster(store)
    ray = Mock(util=fake, get_actor=lambda name, _: name)
    ray.get_runtime_context().get_session_name.return_value = "cluster"
    for name, stand_in in {
        "Pools": Pools,
        "WorkerGateways": lambda *_: AsyncMock(place=Mock()),
        "serve": Mock(get_replica_context=lambda: fake),
        "ray": ray,
        "cluster_offers_gpus": lambda: False,
        "_files": lambda *_: (tmp_path, None),
        "_ROUND_SECONDS": 0.02,
    }.items():
        monkeypatch.setattr(supervisor, name, stand_in)
    monkeypatch.setattr(applications, "serve", fake)
    monkeypatch.setattr(sweeper, "ray", ray)
    monkeypatch.setattr(sweeper, "stop_actors", fake.stop_actors)
    monkeypatch.setattr(sweeper, "_REGISTER_SECONDS", 0)
    async with contextlib.AsyncExitStack() as stack:
        try:
            await fake.deploy()
            assert await fake.serves_alone("v1")
            yield fake
        finally:
            for process in fake.processes:
                stack.push_async_exit(process.store)
                await process.stop()


@pytest.mark.parametrize("phase", PHASES)
async def test_its_replacement_sees_the_rollout_through(service, phase):
    await service.crash(crashed := await service.deploy(crashes_at=phase))
    Process(service, crashed.release)
    assert await service.serves_alone("v2")


@pytest.mark.parametrize("phase", PHASES[:-1])
async def test_if_none_comes_the_old_version_serves_again(service, store, phase):
    await service.crash(crashed := await service.deploy(crashes_at=phase))
    service.statuses[crashed.release.application] = "DEPLOY_FAILED"
    await store.maintenance.hold("rollout", "here", 0)  # A minute passes.
    assert await service.serves_alone("v1")
    assert (await store.versions.history()).why_not("v2") == ABANDONED


@pytest.mark.parametrize("phase", ["has_actors", "has_queue"])
async def test_the_old_supervisor_crashes_too(service, phase):
    (old,) = service.processes
    await service.crash(new := await service.deploy(crashes_at=phase))
    await service.crash(old)
    holder = await service.holder()
    await (replacement := Process(service, old.release)).starting
    assert await service.holder() == (holder if phase == "has_queue" else replacement.generation)
    Process(service, new.release)
    assert await service.serves_alone("v2")


async def test_a_rollback_that_was_asked_for_meanwhile_is_started(service, store):
    active = await service.deploy()
    assert await service.serves_alone("v2")
    await service.crash(active)
    await store.versions.roll_back(Rollback(force=True))
    Process(service, active.release)
    assert await service.serves_alone("v1")
