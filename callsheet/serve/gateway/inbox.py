"""The console's inbox: all that waits for a person, and what is needed to decide on each."""

import asyncio
from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from callsheet.actors.state import state_of
from callsheet.base.errors import NotFound, Problem
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.values import Frozen, Json, JsonObject, as_text, digest, shorten
from callsheet.contracts import events as e
from callsheet.contracts.runs import Label, Status, Waiting
from callsheet.engine.nodes.invocation import Invocation
from callsheet.engine.nodes.tool import Call
from callsheet.engine.state import State
from callsheet.serve.gateway.auth import Caller
from callsheet.serve.gateway.outlook import Afterwards, Refusal, afterwards, if_refused
from callsheet.serve.gateway.run_facts import (
    PastDecision,
    RunFacts,
    as_asked,
    decisions_of,
    facts_of,
)
from callsheet.service.chat.conversations import with_later_words
from callsheet.service.local import LocalBackend
from callsheet.service.redaction import sees_earlier_turns
from callsheet.service.related import Related, related_runs
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.inbox import WaitingRun, waiting_runs
from callsheet.store.runs.snapshot import Snapshot

_CALLS_SHOWN, _RESULT_CHARS, _BRIEF_CHARS = 20, 20_000, 160
router = APIRouter(prefix="/v1")


class InboxFilter(Frozen):
    """With the `revision` of its last answer, the caller is sent the items only if they differ."""

    tenant: Label | None = None
    crew: Label | None = None
    kind: Label | None = None
    order: Literal["oldest", "newest"] = "oldest"
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    limit: Annotated[int, Field(ge=0, le=100)] = 25
    revision: str = ""


class InboxItem(Frozen):
    """A run whose journal cannot be read has the kind `other`, and no `wait`."""

    run: str
    wait: str | None
    kind: str
    tenant: str
    crew: str
    brief: str
    user: str | None = None
    tool: str | None = None
    since: float | None = None
    expires: float | None = None
    approved_by: list[str] = []


class Inbox(Frozen):
    """`count` is of the waits that match. `kinds` counts them whatever their kind."""

    count: int
    kinds: dict[str, int]
    tenants: list[str]
    offset: int
    revision: str
    items: list[InboxItem] | None


class CallView(Frozen):
    tool: str
    args: JsonObject
    phase: str
    writes: bool
    result: Json
    problem: Problem | None


class Rules(Frozen):
    """Why a call was sent to a person, and the rules that it has passed.

    With `for_key`, it is only that its key is like one that has been used.
    """

    for_key: bool
    impact: str
    approval_when: str | None
    escalated: str | None
    let: dict[str, str]
    passed: list[str]


class WaitDetail(Frozen):
    """`later` tells what the user has said in later turns.

    Before this call, its run had `made` those changes, and the `earlier` other calls. The changes
    are `routine` unless one is of the same tool, moves money or may not have happened. `denials`
    are the times that people have said of this same write that it did not happen.
    """

    waiting: Waiting
    open: bool
    since: float | None
    decisions: list[PastDecision]
    crew: str
    status: Status
    facts: RunFacts
    later: str
    role: str | None
    description: str = ""
    returns: JsonObject = {}
    rules: Rules | None = None
    call: CallView | None = None
    earlier: list[CallView]
    earlier_count: int
    made: list[CallView]
    made_count: int
    routine: bool
    denials: list[PastDecision]
    refusal: Refusal | None
    afterwards: Afterwards | None
    related: Related | None
    frozen: bool


@router.get("/inbox")
async def inbox(context: Caller, wanted: Annotated[InboxFilter, Query()]) -> Inbox:
    """The operator's has every tenant's waits. An `offset` past the end gives the last page."""
    key, store = context.key, context.backend.store
    runs = await waiting_runs(store.connection, store.keys, None if key.is_operator else key.tenant)
    runs = [each for each in runs if context.backend.reaches(each.tenant, each.crew)]
    tenants = sorted({each.tenant for each in runs})
    runs = [r for r in runs if wanted.tenant in (None, r.tenant) and wanted.crew in (None, r.crew)]
    kinds = Counter[str]()
    for run in runs:
        kinds.update(run.kinds)
    count, size = kinds[wanted.kind] if wanted.kind else kinds.total(), wanted.limit
    offset = min(wanted.offset, max(0, count - 1) // size * size) if size else 0
    page, before = list[tuple[WaitingRun, int, int]](), 0
    for run in runs if wanted.order == "oldest" else reversed(runs):
        own = run.kinds.get(wanted.kind, 0) if wanted.kind else sum(run.kinds.values())
        if (start := max(0, offset - before)) < (end := min(own, offset + size - before)):
            page.append((run, start, end))
        before += own
    items, revision = None, digest(page, wanted.kind)
    if revision != wanted.revision:
        found = await asyncio.gather(*(_items(context.backend, wanted.kind, *x) for x in page))
        items = [item for each in found for item in each]
    return Inbox(
        count=count, kinds=kinds, tenants=tenants, offset=offset, revision=revision, items=items
    )


async def _items(
    backend: LocalBackend, kind: str | None, run: WaitingRun, start: int, end: int
) -> list[InboxItem]:
    about: JsonObject = {"run": run.id, "tenant": run.tenant, "crew": run.crew}
    try:
        state = await state_of(backend.store, snapshot := await backend.snapshot(run.id))
    except NotFound:  # It has just been erased.
        return []
    except BrokenJournal as error:
        return [InboxItem(wait=None, kind="other", brief=str(error), **about)]
    waits, opened = backend.report(snapshot, state).waits, _opened_at(snapshot)
    waits = [each for each in waits if each.for_a_person and kind in (None, "other", each.kind)]
    return [
        InboxItem(
            wait=each.id,
            brief=shorten(_brief(each), _BRIEF_CHARS),
            user=state.caller.user,
            since=opened.get(each.id),
            **each.model_dump(include={"kind", "tool", "expires", "approved_by"}),
            **about,
        )
        for each in waits[start:end]
    ]


def _brief(waiting: Waiting) -> str:
    if not waiting.args or waiting.kind == "confirmation":
        return waiting.message
    return " · ".join(f"{name} {as_text(value)}" for name, value in waiting.args.items())


def _opened_at(snapshot: Snapshot) -> dict[str, float]:
    return {
        each.event.waiting.id: each.at
        for each in reversed(snapshot.entries)
        if isinstance(each.event, e.WaitOpened | e.RunWaiting)
    }


@router.get("/runs/{run_id}/waits/{wait_id}")
async def wait_detail(
    context: Caller, run_id: str, wait_id: str, related: bool = False
) -> WaitDetail:
    """One that is open or was: who asked for what, what was looked up, and who has decided.

    With `related`, an open one also has other runs' changes to the same thing.
    """
    backend = context.backend
    state = await state_of(backend.store, snapshot := await backend.snapshot(run_id))
    if not (asked := state.waits.asked.get(wait_id)):
        raise NotFound(f"The run has never waited for {shorten(wait_id, 60)!r}.")
    run = backend.report(snapshot, state)
    told = await with_later_words(backend, snapshot, run.model_copy(update={"waits": [asked]}))
    (call, cause), task = _origin(state, snapshot, wait_id), state.tasks.get(asked.task or "")
    recalled = state.calls.recalled.values() if sees_earlier_turns(context.key, snapshot) else ()
    earlier = [each for each in (*recalled, *state.calls.closed) if _bears_on(state, each, call)]
    made = [each for each in earlier if _stands(state, each)]
    earlier = [each for each in earlier if not _stands(state, each)]
    about = _about(state, call, cause) if call else {}
    is_open = any(each.id == wait_id for each in run.waits)
    own = [state.call(each.call) for each in asked.calls]
    own += [call] if isinstance(call, Call) else []
    decisions = decisions_of(backend.store, snapshot)
    facts = facts_of(backend.store, snapshot, state)
    denied = (each for each in decisions if each.decision == "not_happened")
    return WaitDetail(
        waiting=as_asked(state, wait_id),
        open=is_open,
        since=_opened_at(snapshot).get(wait_id),
        decisions=[each for each in decisions if each.waiting_id == wait_id],
        crew=run.crew,
        status=run.status,
        facts=facts,
        later=told.waits[0].message.removeprefix(asked.message).strip(),
        role=task.spec.name if task and task.body.agent else None,
        earlier=[_view(each) for each in earlier[-_CALLS_SHOWN:]],
        earlier_count=len(earlier),
        made=[_view(each) for each in made[-_CALLS_SHOWN:]],
        made_count=len(made),
        routine=all(_is_routine(each, asked) for each in made),
        denials=[each for each in denied if _same_call(state.waits.asked[each.waiting_id], asked)],
        refusal=if_refused(state, asked, call, bool(facts.stopping)) if is_open else None,
        afterwards=afterwards(state, snapshot.entries, wait_id, run.reason),
        related=await related_runs(backend, state, own) if related and is_open else None,
        frozen=run.crew in await backend.store.alerts.frozen(),
        **about,
    )


def _same_call(one: Waiting, other: Waiting) -> bool:
    return (one.tool, one.args) == (other.tool, other.args)


def _is_routine(made: Call, asked: Waiting) -> bool:
    tools = [asked.tool, *(each.tool for each in asked.calls)]
    pays = made.spec and made.subject(made.spec).money
    return made.phase == "returned" and made.tool not in tools and not pays


def _origin(state: State, run: Snapshot, wait_id: str) -> tuple[Invocation | None, e.Event | None]:
    """The call that a wait belongs to, and what had last happened to that."""
    last: dict[object, e.Event] = {}
    for event in (each.event for each in run.entries):
        if isinstance(event, e.CallEvent) and not isinstance(event, e.KeyUnused):
            last[event.call] = event
        elif isinstance(event, e.WaitOpened) and event.waiting.id == wait_id:
            call = state.invocation(event.owner) if isinstance(event.owner, int) else None
            return call, last.get(event.owner)
    return None, None


def _bears_on(state: State, other: Call, call: Invocation | None) -> bool:
    """Not the other items of a `for_each`, whose lookups could be taken for this one's."""
    if not call or other.id < 0:
        return True
    items = {each for each in state.tasks[other.task].lineage() if each.assignment.kind == "item"}
    return other.id < call.id and items <= set(state.tasks[call.task].lineage())


def _stands(state: State, call: Call) -> bool:
    happened = call.phase in ("returned", "unknown") and call.id not in state.nodes.undos.calls
    return happened and call.acts and not call.only_looks


def _about(state: State, call: Invocation, cause: e.Event | None) -> JsonObject:
    if not (isinstance(call, Call) and call.spec):
        return {"call": _view(call)}
    specs = state.specs_of(call.spec)
    rules = Rules(
        for_key=isinstance(cause, e.KeyAlike),
        impact=specs[-1].impact,
        approval_when=next(
            (each.approval_when for each in specs[::-1] if each.approval_when), None
        ),
        escalated=getattr(cause, "escalated", call.permit.escalated),
        let=specs[-1].let,
        passed=list(dict.fromkeys(rule for each in specs for rule in each.requires)),
    )
    told = call.spec.model_dump(include={"description", "returns"})
    return told | {"rules": rules, "call": _view(call)}


def _view(call: Invocation) -> CallView:
    shown = without_secrets({"args": call.args, "result": call.result}, masker())
    if len(text := as_text(shown["result"])) > _RESULT_CHARS:
        shown["result"] = shorten(text, _RESULT_CHARS)
    return CallView(
        tool=call.tool, phase=call.phase, writes=call.changes_things, problem=call.problem, **shown
    )
