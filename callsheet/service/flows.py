"""The backend's part in flows: sending events, and sitting out a timer where no service runs."""

import asyncio
import time

from callsheet.base.errors import InvalidInput, PermissionDenied
from callsheet.base.screening import stripped
from callsheet.base.values import storable
from callsheet.contracts.access import Grant
from callsheet.contracts.flows import NewEvent, SentEvent
from callsheet.contracts.runs import Run
from callsheet.roles.definition import CompiledProject
from callsheet.store.store import Store

_POLL_SECONDS = 0.2


def require_own_event(grant: Grant, compiled: CompiledProject, name: str) -> None:
    """An event reaches any crew's runs, so a limited key sends only those that are its crews'."""
    waiting = [crew for crew, definition in compiled.crews.items() if name in definition.awaits]
    if grant.crews is not None and not (waiting and all(map(grant.has_crew, waiting))):
        message = "This key is limited to crews, and may send only events that they alone wait for."
        raise PermissionDenied(message, "name")


async def send_event(store: Store, tenant: str, event: NewEvent, key: str | None) -> SentEvent:
    try:
        data = stripped(storable(event.model_dump(mode="json")["data"]))[0]
    except ValueError as error:
        raise InvalidInput(f"The event's data cannot be used: {error}.", "data") from None
    return await store.events.send(tenant, event.model_copy(update={"data": data}), key)


async def slept_through(store: Store, run: Run, latest: float) -> bool:
    """Wait for the run's next timer, unless that is after `latest` or a person is asked."""
    fits = any(each.kind == "timer" and (each.expires or 0) <= latest for each in run.waits)
    if not fits or any(each.for_a_person for each in run.waits):
        return False
    due = min(each.expires or 0 for each in run.waits) + 0.002
    while (summary := await store.catalog.summary(run.id)) and summary.status == "waiting":
        await asyncio.sleep(max(0.002, min(due - time.time(), _POLL_SECONDS)))
        if time.time() >= due:
            break
    return True
