"""The supervisor keeps a service's actors up. Each one that starts brings a generation of its own.

Runners claim runs only while their generation is the active one. A new one becomes active once it
is complete, and the old one then hands its runs over. So a redeploy and the recovery from a
supervisor's crash are the same thing, and neither leaves the queue unattended.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import serve

from callsheet.actors.on_ray import WorkerConfig
from callsheet.actors.start import LoadTools, start_actors
from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.serve import bundle, copies
from callsheet.serve.applications import applications_of
from callsheet.serve.gateways import WorkerGateways
from callsheet.serve.generation import Generation
from callsheet.serve.hosting import model_applications
from callsheet.serve.models import cluster_offers_gpus, host_models, reload_failed, replica_counts
from callsheet.serve.pools import Pools, ask_each_node
from callsheet.serve.ports import require_port
from callsheet.serve.release import Release, ServiceStatus
from callsheet.serve.rollout import RolloutControl, RolloutFailed, Start
from callsheet.serve.sweeper import Sweeper
from callsheet.serve.wiring import clients_for, jobs_for
from callsheet.service.prepare import prepare
from callsheet.store.archive.archive import Archive
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store

_ROUND_SECONDS = 1
_FOR_ACTORS, _FOR_GATEWAYS = "It is waiting for its actors.", "It is waiting for its gateways."
_log = logging.getLogger(__name__)


def _files(release: Release, address: Address) -> tuple[Path, LoadTools]:
    """Where they are on this node, and how an executor gets its tools."""
    if release.folder and release.sources:
        place = Path(release.folder), release.sources
        return copies.path_of(*place), partial(copies.load, *place, release.choices)
    name = release.bundle or ""
    return bundle.unpack(name, address), partial(bundle.load, name, release.choices)


def require_shared_archive(store: Store) -> None:
    """On a cluster, refuse a folder of which a node has its own: runs would scatter over them."""
    url, archive = store.address.archive, store.archive
    if not (url and archive and archive.needs_sharing):
        return
    archive.mark(probe := f".probe-{secrets.token_hex(8)}")  # No mount has cached a new name.
    try:
        found = ask_each_node(lambda: Archive(url).has_mark(probe))
    finally:
        archive.unmark(probe)
    if apart := [node["NodeManagerAddress"] for node, has_it in found if not has_it]:
        raise Unavailable(
            f"The node {apart[0]} does not share the archive's folder {url} with the head. "
            "Mount it on every node, or set `archive.url` to a bucket."
        )
    archive.mark()


async def _while_waiting(work: Awaitable[None], each_round: Callable[[], Awaitable[None]]) -> None:
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_ROUND_SECONDS))[0]:
            await each_round()
        task.result()
    finally:
        await cancel_and_wait(task)


class Supervisor:
    async def __init__(self, release: Release, config: WorkerConfig, start: Start) -> None:  # type: ignore[misc]
        self._release, self._store = release, config.set_up(patience=5)
        self._generation = Generation(self._store, release)
        self._rollout = RolloutControl(self._store, release, serve.get_replica_context().app_name)
        self._start_rollback = partial(self._rollout.start_rollback, start=start, config=config)
        environment = {"pip": release.requirements} if release.requirements else {}
        self._pools = Pools(config, self._generation.name, environment)
        self._gateways = WorkerGateways(release, config, self._generation.name)
        self._applications: dict[str, str] = {}
        self._sweeper = Sweeper(self._store, self._rollout, self._generation.name)
        self._reloading: asyncio.Task[None] | None = None
        prefix, gpus = f"callsheet.{release.settings.name}.model.", cluster_offers_gpus()
        self._hosting = release.compiled.models, prefix, gpus, bool(release.folder)
        self._host = partial(host_models, *self._hosting)
        self._registering = asyncio.create_task(self._keep_registered())
        try:
            if await self._rollout.attend():
                await _while_waiting(self._start(rolling_out=True), self._attend_rollout)
            else:
                await self._start(rolling_out=False)
        except BaseException as error:
            await self._stop()
            if isinstance(error, Exception):
                await self._rollout.give_up(error)
            raise
        self._rounds = asyncio.create_task(self._make_rounds())

    async def _start(self, rolling_out: bool) -> None:
        """One that replaces a crashed supervisor does not wait for models: runs can do that."""
        release, store, compiled = self._release, self._store, self._release.compiled
        await store.require_durable()
        await asyncio.to_thread(require_shared_archive, store)
        if rolling_out:  # Its gateways would find out only once it has taken over.
            require_port(release.host, release.port)
        home, load = await asyncio.to_thread(_files, release, store.address)
        await prepare(store, replace(compiled, root=home))
        self._rollout.models = set(model_applications(*self._hosting).values())
        cluster = ray.get_runtime_context().get_session_name()
        await self._rollout.note(
            cluster=cluster, models=sorted(self._rollout.models), waiting_for=_FOR_ACTORS
        )
        self._applications = await asyncio.to_thread(self._host)
        await self._generation.register()
        actors = start_actors(
            self._pools,
            compiled,
            clients_for(compiled.models, self._applications),
            load_tools=load,
            generation=self._generation.name,
            jobs=self._generation.once_active(jobs_for(compiled, serving=True)),
        )
        await self._start_beside_models(actors)
        if rolling_out:
            await self._rollout.note(ready=True, waiting_for=_FOR_GATEWAYS)
            await self._rollout.attend()
        if await self._generation.hold_queue():
            await self._publish()
            self._gateways.place(self._pools.nodes, self._applications)
            # Once this returns, the last version's gateways may be stopped.
            await _while_waiting(self._gateways.settled(), self._pools.reconcile)

    async def _start_beside_models(self, actors: Coroutine[Any, Any, None]) -> None:
        """A new model's node and weights are on their way while the actors start."""
        trying = asyncio.create_task(self._rollout.try_models(self._applications))
        try:
            await actors
            # That can take minutes, and actors that are not asked for so long would seem lost.
            await _while_waiting(trying, self._pools.reconcile)
        finally:
            await cancel_and_wait(trying)

    async def _attend_rollout(self) -> None:
        """Raises RolloutFailed if it has been called off."""
        await self._rollout.attend()
        # Another rollout may have been deleting a model just as this one found it there.
        if self._applications:
            there = await asyncio.to_thread(applications_of, self._release.settings.name)
            if not there.keys() >= set(self._applications.values()):
                await asyncio.to_thread(self._host)

    async def release(self) -> str:
        return self._release.digest

    async def applications(self) -> dict[str, str]:
        return self._applications

    async def _keep_registered(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            with contextlib.suppress(Unavailable):
                await self._generation.register()

    async def _make_rounds(self) -> None:
        while True:
            for step in (self._pools.reconcile, self._stay_active):
                try:
                    await step()
                except Exception:  # Redis, Ray or Serve may be away, and each may come back.
                    _log.exception("The supervisor's round failed")
            await asyncio.sleep(_ROUND_SECONDS)

    async def _stay_active(self) -> None:
        """A generation that was replaced stands by, and takes over again if the other goes."""
        holds, history = await self._generation.hold_queue(), await self._store.versions.history()
        if holds:
            self._gateways.place(self._pools.nodes, self._applications)
            await self._publish()
            self._sweeper.sweep_if_due(history)
            self._generation.clear_if_due(history)
        if history.under_way(self._release.rollout):
            try:
                await self._rollout.attend()
            except RolloutFailed as error:
                await self._rollout.give_up(error)
        elif other := history.pending:
            # Also without the queue: if the other's supervisor has died, its runners may keep it.
            abandoned = await self._rollout.fail_if_abandoned(other)
            if holds and other.rollback and not abandoned:
                await self._start_rollback(other)

    async def _publish(self) -> None:
        pools, models = self._pools.members, self._release.settings.models
        names = self._applications
        found = await asyncio.to_thread(replica_counts, names.values()) if names else {}
        trouble = [f"No {kind} is up." for kind, members in pools.items() if not members]
        causes = []
        for name, application in names.items():
            running, failure = found[application]
            causes += [f"{name}: {failure}"] if failure and not running else []
            if not running and (failure or models[name].replicas.min):
                trouble.append(
                    f"The model '{name}' {'failed to load' if failure else 'is loading'}."
                )
        if causes and (not self._reloading or self._reloading.done()):
            _log.error("A model failed to load, and will be tried again. %s", " ".join(causes))
            self._reloading = asyncio.create_task(reload_failed(self._host))
        status = ServiceStatus(
            actors={kind: len(members) for kind, members in pools.items()},
            coroutines=self._pools.coroutines,
            replicas={name: found[application][0] for name, application in names.items()},
            trouble=" ".join(trouble) or None,
            cause=" ".join(causes),
        )
        await status.publish(self._store)

    async def _stop(self) -> None:
        for task in filter(None, (self._registering, self._reloading)):
            task.cancel()
        self._sweeper.cancel()
        try:
            with contextlib.suppress(Unavailable):
                await self._generation.withdraw()
        finally:
            await asyncio.gather(self._gateways.stop(), self._pools.stop())
        with contextlib.suppress(Unavailable):
            await self._generation.register(0)

    async def __del__(self) -> None:
        """Serve calls this when it stops the replica, and waits for it."""
        if hasattr(self, "_rounds"):
            self._rounds.cancel()
            await self._stop()
