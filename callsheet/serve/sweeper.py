"""Removing what other rollouts have left on the cluster. The supervisor with the queue does it."""

import asyncio
import logging
import math
import time
from typing import NamedTuple

import ray

from callsheet.actors.on_ray import NAMESPACE
from callsheet.serve import applications
from callsheet.serve.pools import stop_actors
from callsheet.serve.rollout import RolloutControl
from callsheet.store.maintenance import GENERATION
from callsheet.store.store import Store
from callsheet.store.versions import History

_SWEPT_SECONDS = 20  # Asking Serve costs more than all else when idle.
_REGISTER_SECONDS = 2
_log = logging.getLogger(__name__)


class _Actor(NamedTuple):
    name: str
    generation: str
    kind: str


class Sweeper:
    def __init__(self, store: Store, own: RolloutControl, generation: str) -> None:
        self._store, self._own, self._generation = store, own, generation
        self._project = own.release.settings.name
        self._seen: object = None
        self._due = -math.inf
        self._sweeping: asyncio.Task[None] | None = None

    def sweep_if_due(self, history: History) -> None:
        if self._sweeping and not self._sweeping.done():
            return
        # A rollout can begin and fail while another generation has the queue.
        now = applications.needed(self._project, history), history.latest and history.latest.id
        if now != self._seen:
            self._seen, self._due = now, -math.inf
        if time.monotonic() > self._due:
            self._sweeping = asyncio.create_task(self._sweep())

    def cancel(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()

    async def _sweep(self) -> None:
        """Services go first, then actors whose supervisor is gone, and then their models."""
        try:
            await self._delete(models=False)
            if not await self._stop_orphans() and await self._delete(models=True):
                self._due = time.monotonic() + _SWEPT_SECONDS
        except Exception:  # Redis, Ray or Serve may be away, and each may come back.
            _log.exception("The supervisor's sweep failed")

    async def _delete(self, models: bool) -> bool:
        """Whether no other service is left."""
        statuses = await asyncio.to_thread(applications.applications_of, self._project)
        history, own = await self._store.versions.history(), self._own
        unneeded = statuses.keys() - applications.needed(self._project, history)
        if history.has_succeeded(own.release.rollout):  # It may be standing in for the active one.
            unneeded -= {own.application, *own.models}
        services = unneeded & applications.services(statuses)
        going = unneeded if models and not services else services
        await asyncio.to_thread(applications.delete, going, statuses)
        active = history.active
        if not services and active and active.id == own.release.rollout and not active.alone:
            await own.note(alone=True)
        return not services and not history.pending

    async def _stop_orphans(self) -> bool:
        """Whether any other generation has actors."""
        others = []
        for found in await asyncio.to_thread(ray.util.list_named_actors, True):
            parts = found["name"].split(".")
            if found["namespace"] == NAMESPACE and len(parts) == 4 and parts[0] == self._project:
                others.append(_Actor(found["name"], generation=parts[1], kind=parts[2]))
        others = [each for each in others if each.generation not in (self._generation, "local")]
        if await self._unregistered(others):
            await asyncio.sleep(_REGISTER_SECONDS)  # After an outage, the living register again.
            orphans = await self._unregistered(others)
            await stop_actors([(x.kind, ray.get_actor(x.name, NAMESPACE)) for x in orphans])
        return bool(others)

    async def _unregistered(self, actors: list[_Actor]) -> list[_Actor]:
        holder, generations = self._store.maintenance.holder, {x.generation for x in actors}
        present = {name for name in generations if await holder(f"{GENERATION}:{name}")}
        return [each for each in actors if each.generation not in present]
