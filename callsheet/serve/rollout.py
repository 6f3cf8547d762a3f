"""A rollout on Ray Serve. Each is an application of its own, so a failure touches no other.

Its state is in Redis, and its supervisor sees it through, so whoever began it may go away.

1. The new supervisor starts its models and actors, and tries the models.
2. It takes the queue, and its gateways listen beside the old ones.
3. Once Serve has them all running, the rollout is the active one.
4. The new supervisor deletes the old application, and then the models that only that one used.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from callsheet.actors.on_ray import WorkerConfig
from callsheet.base.errors import CallsheetError, Unavailable, last_line
from callsheet.serve import applications
from callsheet.serve.model_check import changed, require_answers
from callsheet.serve.release import Release, application_of
from callsheet.service.cleanup import clear_unused
from callsheet.store.store import Store
from callsheet.store.versions import ABANDONED, History, Rollout

Start = Callable[[Release, WorkerConfig], None]
ROLLOUT_SECONDS = 30 * 60
_STOP_SECONDS = 180


class RolloutFailed(Unavailable):
    """Unlike an outage of Redis, this is final."""


@dataclass
class RolloutControl:
    """What a release's supervisor, and whoever deploys it, do about its rollout."""

    store: Store
    release: Release
    application: str
    models: set[str] = field(default_factory=set)

    async def note(self, **facts: object) -> None:
        await self.store.versions.change(lambda h: h.note(self.release.rollout, **facts))

    async def attend(self) -> bool:
        """Whether it is still under way. Raises RolloutFailed.

        It completes one that has become ready. One that nobody attends for a minute is abandoned.
        """
        history = await self.store.versions.history()
        if history.has_succeeded(self.release.rollout):
            return False
        if not (rollout := history.under_way(self.release.rollout)):
            raise RolloutFailed(history.why_not(self.release.version))
        await self.store.versions.heartbeat()
        running, failure = await asyncio.to_thread(applications.outcome, self.application)
        if failure:
            raise RolloutFailed(f"The service did not start: {failure}")
        if running and rollout.ready:
            await self.store.versions.change(lambda history: history.complete(rollout.id))
            return await self.attend()
        if time.time() > rollout.began + ROLLOUT_SECONDS:
            raise RolloutFailed(
                f"It was not ready in 30 minutes. {rollout.waiting_for or ''}".strip()
            )
        return True

    async def give_up(self, error: BaseException) -> set[str]:
        """Returns the applications that are now being deleted."""
        project, why = self.release.settings.name, last_line(error)
        statuses = await _applications(project)
        history = await self.store.versions.change(lambda h: h.fail(self.release.rollout, why))
        if history.has_succeeded(self.release.rollout):
            return set()
        own = {self.application, *self.models}
        if history.latest and history.latest.id == self.release.rollout:
            own.update(history.latest.models)
        unneeded = own - applications.needed(project, history)
        await asyncio.to_thread(applications.delete, unneeded, statuses)
        return unneeded

    async def try_models(self, hosted: dict[str, str]) -> None:
        """A hosted model counts as new on a cluster where the active version does not host it."""
        history, models = await self.store.versions.history(), self.release.compiled.models
        if not (rollout := history.under_way(self.release.rollout)) or rollout.force:
            return
        new, project = set(models), self.release.settings.name
        if active := history.active:
            with contextlib.suppress(CallsheetError):
                before = await self.release.stored(self.store, active)
                new = set(changed(models, before.compiled.models))
            there = await _applications(project)
            here = active.cluster == rollout.cluster
            kept = there.keys() & active.models if here else set()
            new |= {name for name, application in hosted.items() if application not in kept}
        if new:
            await self.note(waiting_for=f"It is waiting for the model {', '.join(sorted(new))}.")
            await require_answers({name: models[name] for name in new}, hosted)

    async def fail_if_abandoned(self, other: Rollout) -> bool:
        if abandoned := not await self.store.versions.has_heartbeat():
            await self.store.versions.change(lambda history: history.fail(other.id, ABANDONED))
        return abandoned

    async def start_rollback(self, other: Rollout, start: Start, config: WorkerConfig) -> None:
        """Unless it has been started. A request for one only notes it in the history."""
        project = self.release.settings.name
        if application_of(project, other.id) in await _applications(project):
            return
        try:
            release = await self.release.stored(self.store, other)
            await asyncio.to_thread(start, release, replace(config, settings=release.settings))
        except CallsheetError as error:
            why = last_line(error)
            await self.store.versions.change(lambda history: history.fail(other.id, why))


async def _applications(project: str) -> dict[str, Any]:
    return await asyncio.to_thread(applications.applications_of, project)


async def roll_out(store: Store, release: Release, config: WorkerConfig, start: Start) -> None:
    """Returns once it serves alone. If it cannot serve, raises once nothing of it is left."""
    control, project = RolloutControl(store, release, release.application), release.settings.name
    deadline = time.monotonic() + ROLLOUT_SECONDS
    try:
        await asyncio.to_thread(start, release, config)
        while True:
            try:
                if not await control.attend():
                    break
            except RolloutFailed:
                raise
            except Unavailable:  # Redis is away, and its supervisor may outlast that.
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.5)
    except (CallsheetError, RuntimeError) as error:
        going = await control.give_up(error)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while going & (await _applications(project)).keys():
                    await asyncio.sleep(0.3)
                    going -= applications.needed(project, await store.versions.history())
        history = await store.versions.history()
        await clear_unused(store)
        told = f"{release.version} did not take over. {history.why_not(release.version)}"
        raise Unavailable(told) from None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_STOP_SECONDS):
            while _is_handing_over(await store.versions.history(), release):  # noqa: ASYNC110
                await asyncio.sleep(0.2)


def _is_handing_over(history: History, release: Release) -> bool:
    active = history.active
    return bool(active and active.id == release.rollout and not active.alone)
