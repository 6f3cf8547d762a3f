"""The supervisor keeps a service's actors up. Each one that starts brings a generation of its own.

Runners claim runs only while their generation is the active one. A new one becomes active once it
is complete, and the old one then hands its runs over. So a redeploy and the recovery from a
supervisor's crash are the same thing, and neither leaves the queue unattended.
"""

import asyncio
import contextlib
import logging
import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path

import ray
from ray import serve

from callsheet.actors.on_ray import NAMESPACE, WorkerConfig
from callsheet.actors.start import LoadTools, start_actors
from callsheet.base.errors import Unavailable
from callsheet.serve import bundle
from callsheet.serve.local import load_here
from callsheet.serve.models import cluster_offers_gpus, host_models, reload_failed, replica_counts
from callsheet.serve.pools import Pools, stop_actors, unfit_nodes
from callsheet.serve.release import STATUS_SECONDS, Release, ServiceStatus
from callsheet.serve.wiring import clients_for, jobs_for
from callsheet.service.prepare import prepare
from callsheet.store.archive import Archive
from callsheet.store.maintenance import GENERATION, GENERATION_SECONDS
from callsheet.store.store import Store

_ROUND_SECONDS = 1
_SWEPT_SECONDS = 20
_log = logging.getLogger(__name__)


def _has_mark(url: str, mark: str) -> bool:
    return Archive(url).has_mark(mark)


def _nodes_without(url: str, mark: str) -> list[str]:
    """Of those that can have actors."""
    look, unfit = ray.remote(num_cpus=0)(_has_mark), unfit_nodes()
    nodes = [each for each in ray.nodes() if each["Alive"] and each["NodeID"] not in unfit]
    places = [look.options(label_selector={"ray.io/node-id": each["NodeID"]}) for each in nodes]
    found = ray.get([each.remote(url, mark) for each in places], timeout=120)
    return [node["NodeManagerAddress"] for node, has in zip(nodes, found, strict=True) if not has]


def require_shared_archive(store: Store) -> None:
    """On a cluster, refuse a folder of which a node has its own: runs would scatter over them."""
    url, archive = store.address.archive, store.archive
    if not (url and archive and archive.needs_sharing):
        return
    archive.mark(probe := f".probe-{secrets.token_hex(8)}")  # No mount has cached a new name.
    try:
        apart = _nodes_without(url, probe)
    finally:
        archive.unmark(probe)
    if apart:
        raise Unavailable(
            f"The node {apart[0]} does not share the archive's folder {url} with the head. "
            "Mount it on every node, or set `archive.url` to a bucket."
        )
    archive.mark()


class Supervisor:
    async def __init__(self, release: Release, config: WorkerConfig) -> None:  # type: ignore[misc]
        self._release, self._store = release, config.set_up(patience=5)
        self._generation, self._prefix = secrets.token_hex(4), f"{release.application}.model-"
        self._sweeping: asyncio.Task[None] | None = None
        self._reloading: asyncio.Task[None] | None = None
        await self._store.require_durable()
        await asyncio.to_thread(require_shared_archive, self._store)
        address = self._store.address
        home = (
            Path(release.folder) if release.folder else bundle.unpack(release.bundle or "", address)
        )
        await prepare(self._store, replace(release.compiled, root=home))
        self._host = partial(
            host_models,
            release.compiled.models,
            self._prefix,
            cluster_offers_gpus(),
            bool(release.folder),
        )
        self._applications = await asyncio.to_thread(self._host)
        load: LoadTools = partial(bundle.load, release.bundle or "", release.choices)
        if release.folder:
            load = partial(load_here, Path(release.folder), release.choices)
        environment = {"pip": release.requirements} if release.requirements else {}
        self._pools = Pools(config, self._generation, environment)
        self._presence = asyncio.create_task(self._be_present())
        try:
            await self._register()
            await start_actors(
                self._pools,
                release.compiled,
                clients_for(release.compiled.models, self._applications),
                load_tools=load,
                generation=self._generation,
                jobs=jobs_for(release.compiled, serving=True),
            )
            await self._store.maintenance.hold(
                GENERATION, self._generation, GENERATION_SECONDS, force=True
            )
            await self._publish()
        except BaseException:
            self._presence.cancel()
            await self._pools.stop()
            raise
        self._rounds = asyncio.create_task(self._make_rounds())

    async def release(self) -> str:
        return self._release.digest

    async def applications(self) -> dict[str, str]:
        return self._applications

    async def _register(self) -> None:
        await self._store.maintenance.hold(
            f"{GENERATION}:{self._generation}", "here", STATUS_SECONDS
        )

    async def _be_present(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            with contextlib.suppress(Unavailable):
                await self._register()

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
        if await self._store.maintenance.hold(GENERATION, self._generation, GENERATION_SECONDS):
            await self._publish()
            if not self._sweeping or self._sweeping.done():
                self._sweeping = asyncio.create_task(self._sweep())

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

    async def _sweep(self) -> None:
        """Stop the actors whose supervisor is gone, and then the models that only they used."""
        await asyncio.sleep(2 * _ROUND_SECONDS)  # After an outage, the living register again first.
        others, orphans = [], []
        for actor in await asyncio.to_thread(ray.util.list_named_actors, True):
            match actor["namespace"], actor["name"].split("."):
                case space, [project, generation, kind, _] if (space, project) == (
                    NAMESPACE,
                    self._release.settings.name,
                ) and generation not in (self._generation, "local"):
                    others.append(generation)
                    if not await self._store.maintenance.holder(f"{GENERATION}:{generation}"):
                        orphans.append((kind, ray.get_actor(actor["name"], NAMESPACE)))
        await stop_actors(orphans)
        if not others and await asyncio.to_thread(self._delete_unused_models):
            await asyncio.sleep(_SWEPT_SECONDS)  # Asking Serve costs more than all else when idle.

    def _delete_unused_models(self) -> bool:
        statuses = serve.status().applications
        # While a deploy is under way, a model that we do not know may be the next release's.
        own = statuses.get(serve.get_replica_context().app_name)
        if not own or own.status != "RUNNING":
            return False
        for name in statuses.keys() - self._applications.values():
            if name.startswith(self._prefix):
                serve.delete(name, _blocking=False)
        return True

    async def __del__(self) -> None:
        """Serve calls this when it stops the replica, and waits for it."""
        if not hasattr(self, "_rounds"):
            return
        self._rounds.cancel()
        if self._reloading:
            self._reloading.cancel()
        self._presence.cancel()
        try:
            await ServiceStatus.withdraw(self._store, self._generation)
        finally:
            await self._pools.stop()
