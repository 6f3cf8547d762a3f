"""The routes for events and schedules."""

from fastapi import APIRouter

from callsheet.contracts.flows import NewEvent, ScheduleInfo, SentEvent
from callsheet.serve.gateway.auth import Caller
from callsheet.serve.gateway.senders import IdempotencyKey
from callsheet.serve.gateway.users import Backend

router = APIRouter(prefix="/v1")


@router.post("/events", status_code=202)
async def send_event(
    backend: Backend, event: NewEvent, idempotency_key: IdempotencyKey = None
) -> SentEvent:
    """It goes to every wait that is open for it. If none is, it is kept for seven days."""
    return await backend.publish(event, idempotency_key)


@router.get("/schedules")
async def schedules(context: Caller) -> list[ScheduleInfo]:
    return await context.backend.schedules()
