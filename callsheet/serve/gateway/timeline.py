"""The routes behind a run's page in the console."""

import asyncio
import contextlib
from typing import Annotated, cast

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from callsheet.actors.state import state_of
from callsheet.base.errors import NotFound
from callsheet.base.heavy import off_loop
from callsheet.base.schemas import object_of
from callsheet.base.secrecy import masker
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.chat.conversations import Conversation
from callsheet.contracts.runs import Change, Effect, Run, Waiting
from callsheet.engine.changes import changes_of, not_reached
from callsheet.engine.codes import ALREADY_DONE
from callsheet.engine.narration import Line, lines_for
from callsheet.engine.nodes.task import Task
from callsheet.engine.nodes.wait_for import WaitForEvent
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.outlook import Outlook, outlook
from callsheet.serve.gateway.run_facts import (
    PastDecision,
    RunFacts,
    as_asked,
    decisions_of,
    facts_of,
)
from callsheet.serve.gateway.runs import unless
from callsheet.serve.gateway.steps import Step, Steps
from callsheet.serve.gateway.users import backend_for
from callsheet.service.redaction import redacted
from callsheet.service.related import Related, related_runs

_RUNS_OF_A_THREAD = 200
Number = Annotated[int, Field(ge=0, le=10**9)]
router = APIRouter(prefix="/v1/runs/{run_id}")


class Decided(PastDecision):
    waiting: Waiting


class AwaitedEvent(Frozen):
    """`data` is the schema of what it must hold, and `misfit` why the last one was passed over."""

    data: JsonObject
    misfit: str


class Timeline(Frozen):
    """`length` counts its events. `under_way` are the writes that have begun, and not returned.

    If it has ended, and a write was already done, `done_by` has the other runs for that thing.
    """

    run: Run
    facts: RunFacts
    under_way: list[Effect]
    changes: list[Change]
    more_changes: int
    not_reached: list[str]
    if_cancelled: Outlook | None
    done_by: Related | None
    decisions: list[Decided]
    events: dict[str, AwaitedEvent]  # By their waits.
    length: int
    steps: list[Step]
    idle: list[tuple[float, float]]


class WordedEntry(Frozen):
    entry: e.Entry
    lines: list[Line]


async def _next_event(context: RequestContext, run_id: str, start: int) -> None:
    async with contextlib.aclosing(
        context.backend.events(run_id, start, context.closing)
    ) as entries:
        await anext(entries, None)


def _awaited(task: Task) -> AwaitedEvent:
    contract, data = task.spec.contract, dict[str, Json]()
    if contract.structured:
        fields = object_of(contract.output, contract.required)
        data = {"type": "object"} if contract.outcomes else fields
    return AwaitedEvent(data=data, misfit=cast(WaitForEvent, task.body).misfit)


@router.get("/timeline")
async def timeline(
    context: Caller,
    request: Request,
    run_id: str,
    start: Number = 0,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for `start`.")] = 0,
) -> Timeline:
    """The run and its steps, once it has an event with the number `start`."""
    if wait:
        await request.body()  # What is received after it is the caller hanging up.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await unless(request.receive(), _next_event(context, run_id, start))
        await context.require_unrevoked()
    backend = context.backend
    state = await state_of(backend.store, snapshot := await backend.snapshot(run_id))
    steps = await off_loop(
        snapshot.size, lambda: Steps(state, redacted(context.key, snapshot, snapshot.entries))
    )
    begun = (c for c in state.calls.open.values() if c.phase == "intended" or c.may_have_begun)
    names = state.definition.function_names
    changes, more = await off_loop(snapshot.size, changes_of, state, masker())
    decisions = await off_loop(snapshot.size, decisions_of, backend.store, snapshot)
    repeats = [c for c in state.calls if state.end and c.problem and c.problem.code == ALREADY_DONE]
    return Timeline(
        not_reached=not_reached(state),
        if_cancelled=None if state.end else await off_loop(snapshot.size, outlook, state),
        done_by=await related_runs(backend, state, repeats) if repeats else None,
        run=(run := backend.report(snapshot, state)),
        changes=changes,
        more_changes=more,
        decisions=[Decided(waiting=as_asked(state, x.waiting_id), **dict(x)) for x in decisions],
        events={x.id: _awaited(state.tasks[x.task or ""]) for x in run.waits if x.kind == "event"},
        facts=facts_of(backend.store, snapshot, state),
        under_way=[Effect(tool=names.get(c.tool, c.tool), args=c.args, result=None) for c in begun],
        length=len(snapshot.records),
        steps=list(steps.by_id.values()),
        idle=steps.idle,
    )


@router.get("/journal")
async def journal(
    context: Caller, run_id: str, seq: Annotated[list[Number] | None, Query(max_length=200)] = None
) -> list[WordedEntry]:
    """The events with these numbers, or else the first, each also in words."""
    snapshot = await context.backend.snapshot(run_id)
    every = await off_loop(snapshot.size, lambda: snapshot.entries)
    entries = [every[each] for each in seq or [0] if each < len(every)]
    return [
        WordedEntry(entry=each, lines=lines_for(each.event, everything=True))
        for each in redacted(context.key, snapshot, entries)
    ]


@router.get("/conversation")
async def conversation(context: Caller, run_id: str) -> Conversation:
    """The last turns of the conversation that the run is part of, whether or not it has a user."""
    run = (await context.backend.snapshot(run_id)).accepted
    if not run.conversation:
        raise NotFound("The run is not part of a conversation.")
    backend = await backend_for(context, run.tenant)
    return await backend.conversation(run.user, run.conversation, _RUNS_OF_A_THREAD)


@router.get("/files/{sha256}", response_class=Response)
async def file(context: Caller, run_id: str, sha256: str) -> Response:
    """A file that the run was given, or that one of its tools returned."""
    await context.backend.snapshot(run_id)
    if (data := await context.backend.store.files.get(run_id, sha256)) is None:
        raise NotFound("The run has no such file.")
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return Response(data, media_type="application/octet-stream", headers=headers)
