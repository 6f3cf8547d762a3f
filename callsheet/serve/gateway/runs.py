"""The routes for runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from callsheet.base.errors import PermissionDenied
from callsheet.contracts.events import Entry
from callsheet.contracts.runs import (
    ACTIVE,
    CrewInfo,
    Decision,
    Feedback,
    Label,
    Run,
    RunFilter,
    RunPage,
    Submission,
)
from callsheet.contracts.usage import UsageFilter, UsageReport
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.senders import IdempotencyKey
from callsheet.serve.gateway.users import backend_for

T = TypeVar("T")
MAX_WAIT_SECONDS = 600
_NOT_SUCCESS = ("not_done", "not_acted", "tool_down", "unchecked")
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the run.")
]
router = APIRouter(prefix="/v1")


async def unless(interruption: Awaitable[object], work: Awaitable[T]) -> T | None:
    """The result of `work`, or None if `interruption` comes first."""
    working, interrupted = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([working, interrupted], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        interrupted.cancel()


async def _awaited(context: RequestContext, run_id: str, wait: float) -> Run:
    """A gateway that is being replaced answers at once, and the caller asks the next one."""
    run = await unless(context.closing.wait(), context.backend.get(run_id, wait)) if wait else None
    await context.require_unrevoked()
    return run or await context.backend.get(run_id)


def caveat(run: Run) -> str | None:
    """For a caller that reads only the answer, and would take it for success."""
    if run.status == "degraded" and run.reason and run.reason.code in _NOT_SUCCESS:
        return f"[Run {run.id} is degraded ({run.reason.code}). {run.reason.message}]"
    return None


@router.post("/runs", responses={202: {"model": Run}})
async def submit(
    context: Caller,
    wanted: Submission,
    response: Response,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
    tenant: Label | None = None,
) -> Run:
    """Accept a run. The status is 202 while it is queued or running.

    Only the operator can name a `tenant` other than its own.
    """
    if tenant:
        await backend_for(context, tenant)
    run_id = await context.submit(wanted, idempotency_key)
    run = await _awaited(context, run_id, wait)
    response.status_code = 202 if run.status in ACTIVE else 200
    response.headers["Location"] = f"/v1/runs/{run_id}"
    return run


@router.get("/runs")
async def list_runs(context: Caller, wanted: Annotated[RunFilter, Query()]) -> RunPage:
    """The newest first, archived ones too."""
    return await context.backend.page(wanted)


@router.get("/usage")
async def usage(context: Caller, wanted: Annotated[UsageFilter, Query()]) -> UsageReport:
    return await context.backend.totals(wanted)


@router.post("/index/rebuild", status_code=204)
async def reindex(context: Caller) -> None:
    """Start the index of runs afresh. Health says when it is whole again."""
    await context.backend.reindex()


@router.get("/runs/{run_id}")
async def get_run(context: Caller, run_id: str, wait: Wait = 0) -> Run:
    return await _awaited(context, run_id, wait)


@router.get("/runs/{run_id}/trace")
async def trace(context: Caller, run_id: str) -> list[Entry]:
    return await context.backend.trace(run_id)


async def _visible(context: Caller, run_id: str) -> None:
    """Checked before the stream begins, while an error can still have a status."""
    await context.backend.head(run_id)


@router.get(
    "/runs/{run_id}/events", response_class=EventSourceResponse, dependencies=[Depends(_visible)]
)
async def events(
    context: Caller, run_id: str, last_event_id: Annotated[int, Header(ge=-1, le=10**9)] = -1
) -> AsyncIterator[ServerSentEvent]:
    """The run's events, live, until it ends."""
    async with contextlib.aclosing(
        context.backend.events(run_id, last_event_id + 1, context.closing)
    ) as entries:
        with contextlib.suppress(PermissionDenied):  # The caller is told when it reconnects.
            async for entry in entries:
                await context.require_unrevoked()
                yield ServerSentEvent(data=entry, id=str(entry.seq), event=entry.event.type)


@router.get(
    "/runs/{run_id}/stream", response_class=EventSourceResponse, dependencies=[Depends(_visible)]
)
async def stream(
    context: Caller,
    run_id: str,
    last_event_id: Annotated[int | None, Header(ge=-1, le=10**9)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """What the run's user may be shown, live, until it ends or waits."""
    async with contextlib.aclosing(
        context.backend.pieces(run_id, last_event_id, context.closing)
    ) as pieces:
        with contextlib.suppress(PermissionDenied):
            async for piece in pieces:
                await context.require_unrevoked()
                yield ServerSentEvent(data=piece, id=str(piece.seq), event=piece.type)


@router.post("/runs/{run_id}/cancel")
async def cancel(context: Caller, run_id: str, wait: Wait = 0) -> Run:
    await context.backend.cancel(run_id)
    return await _awaited(context, run_id, wait)


@router.post("/runs/{run_id}/resume")
async def resume(context: Caller, run_id: str, decision: Decision, wait: Wait = 0) -> Run:
    """A wait needs `approve`. A retry needs `run` and the run's scopes, which do for a question."""
    await context.backend.decide(run_id, decision)
    return await _awaited(context, run_id, wait)


@router.post("/runs/{run_id}/feedback", status_code=204)
async def rate(context: Caller, run_id: str, feedback: Feedback) -> None:
    """A later one takes its place."""
    await context.backend.rate(run_id, feedback)


@router.get("/crews")
async def crews(context: Caller) -> list[CrewInfo]:
    return [each.info for each in context.crews.values()]
