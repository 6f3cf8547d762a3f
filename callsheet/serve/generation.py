"""One start of a version's actors, and its claim to the queue."""

import asyncio
import contextlib
import logging
import math
import time
from functools import partial

from callsheet.actors.start import Job
from callsheet.base.errors import Unavailable
from callsheet.serve.release import STATUS, STATUS_SECONDS, Release
from callsheet.service.cleanup import clear_unused
from callsheet.store.maintenance import GENERATION, GENERATION_SECONDS
from callsheet.store.store import Store
from callsheet.store.versions import History, new_generation

_CLEAR_SECONDS, _CLEAR_RETRY_SECONDS = 3600, 15
_log = logging.getLogger(__name__)


class Generation:
    def __init__(self, store: Store, release: Release) -> None:
        self._store, self._release = store, release
        self.name = new_generation(release.version)
        self._cleared: set[str] = set()
        self._clear_at = -math.inf
        self._clearing: asyncio.Task[None] | None = None

    async def register(self, seconds: float = STATUS_SECONDS) -> None:
        """Actors whose generation is not registered are stopped."""
        await self._store.maintenance.hold(f"{GENERATION}:{self.name}", "here", seconds)

    async def hold_queue(self) -> bool:
        """Only the leader takes it from another. The rest stand by, in case that one goes."""
        hold = partial(self._store.maintenance.hold, GENERATION, self.name, GENERATION_SECONDS)
        if await hold():
            return True
        # Read only now: a new leader is named before it takes the queue.
        leads = (await self._store.versions.history()).leader == self._release.rollout
        return leads and await hold(force=True)

    async def withdraw(self) -> None:
        """Give the queue up, unless another generation has it by now."""
        if self._clearing:
            self._clearing.cancel()
        if await self._store.maintenance.holder(GENERATION) == self.name:
            await self._store.maintenance.hold(STATUS, "", 0, force=True)
            await self._store.maintenance.hold(GENERATION, self.name, 0)

    def once_active(self, jobs: list[Job]) -> list[Job]:
        """A version that never takes over must start no schedule and expire no archive."""
        return [partial(_once_active, self.name, each) for each in jobs]

    def clear_if_due(self, history: History) -> None:
        """Delete what no version needs: after each rollout, and every hour."""
        due = history.kept.keys() != self._cleared or time.monotonic() > self._clear_at
        if due and not history.pending and (not self._clearing or self._clearing.done()):
            self._cleared, self._clear_at = set(history.kept), time.monotonic() + _CLEAR_SECONDS
            self._clearing = asyncio.create_task(self._clear())
        elif history.pending:
            self._cleared = set()

    async def _clear(self) -> None:
        try:
            if not await clear_unused(self._store):
                self._clear_at = time.monotonic() + _CLEAR_RETRY_SECONDS
        except Exception:  # A newer Callsheet may have stored what this one cannot read.
            _log.exception("Old versions were not cleared")


async def _once_active(generation: str, job: Job, store: Store) -> None:
    while True:
        with contextlib.suppress(Unavailable):
            if await store.maintenance.holder(GENERATION) == generation:
                break
        await asyncio.sleep(0.5)
    await job(store)
