"""Accepting a submission: as a new run, or as the answer that a conversation's run waits for."""

import asyncio
import time
from typing import TYPE_CHECKING

from callsheet.actors.state import state_of
from callsheet.base.errors import Conflict, CrewFrozen, InvalidInput, PermissionDenied
from callsheet.base.heavy import off_loop, size_of
from callsheet.base.tracing import accepted_parent
from callsheet.base.values import same
from callsheet.contracts import events as e
from callsheet.contracts.access import Grant, holds
from callsheet.contracts.runs import ChatTurn, Decision, Submission
from callsheet.engine.state import State
from callsheet.roles.admission import admit
from callsheet.service.chat import conversations, edits
from callsheet.service.limits import refusal
from callsheet.store.alerts import is_frozen
from callsheet.store.keys import new_run_id
from callsheet.store.runs.queue import request_of
from callsheet.store.runs.snapshot import Snapshot
from callsheet.telemetry.measures import series
from callsheet.tools.caller import CALLER

if TYPE_CHECKING:
    from callsheet.service.local import LocalBackend

_ROOM_SECONDS = 10


async def submit(
    backend: "LocalBackend",
    wanted: Submission,
    key: str | None,
    traceparent: str | None,
    in_turn: bool,
) -> str:
    """A message that is not `in_turn` was sent before the one ahead of it had its reply."""
    store, grant, compiled = backend.store, backend.grant, backend.compiled
    assert compiled, "A backend needs the project in order to start its runs."
    try:
        admission = await off_loop(size_of(wanted) if grant else 0, admit, compiled, wanted, grant)
    except (InvalidInput, PermissionDenied) as error:
        await store.maintenance.count(series("refused_runs", error.code))
        raise
    if (definition := admission.definition).routes and not store.catalog.knows(definition):
        await store.catalog.publish(definition)
    accepted = e.RunAccepted(
        run_id=new_run_id(),
        crew=definition.name,
        definition=definition.digest,
        version=compiled.version,
        tenant=backend.tenant,
        user=wanted.user,
        conversation=wanted.conversation,
        input=admission.input,
        scopes=admission.scopes,
        crews=grant.crews if grant else None,
        stripped=admission.stripped,
        traceparent=accepted_parent(traceparent),
        **await conversations.turn_of(backend, wanted, admission),
        stream=wanted.stream,
        priority=wanted.priority,
        chat=isinstance(wanted, ChatTurn),
    )
    hold = backend.runners is not None
    limits = None if hold else compiled.settings.service
    marks = {"started_by": backend.person} if grant else {}
    marks |= {"deps": "1"} if CALLER.get().has_deps else {}
    marks |= store.secrets.fields(accepted.run_id, wanted.secrets)
    history = conversations.imported(accepted, definition)
    if wanted.replaces and (joined := await edits.withdraw_replaced(backend, accepted, key)):
        return joined
    answers = in_turn and bool((accepted.message or "").strip()) and not wanted.replaces
    patience = time.monotonic() + _ROOM_SECONDS
    while True:
        verdict, run_id = await store.queue.submit(
            accepted, limits, wanted.priority, key, hold, marks, history, answers, admission.files
        )
        if verdict == "busy":
            answers = False
            await asyncio.sleep(0.05)
        elif verdict == "memory" and hold and store.archive and time.monotonic() < patience:
            await asyncio.sleep(0.2)  # Its own auditor is making room, and ends when it does.
        elif verdict == "working":
            answers = False
            if isinstance(wanted, ChatTurn):
                own = await edits.beside_an_answer(backend, run_id, accepted, key, wanted.follows)
                if not own:
                    return run_id
                accepted = own
        elif verdict != "waiting":
            break
        elif (taken := await _answer(backend, run_id, accepted, wanted, key)) is None:
            continue  # The run has changed meanwhile, perhaps by this same request.
        elif taken:
            return run_id
        else:
            answers = False
    if verdict == "conflict":
        raise Conflict("That key was used for another request.", "Idempotency-Key")
    if verdict == "newer":
        raise Conflict("A newer Callsheet has this conversation. Upgrade.", "conversation")
    if verdict not in ("accepted", "repeated"):
        await store.maintenance.count(series("refused_runs", verdict))
        if verdict == "frozen":
            raise CrewFrozen(is_frozen(definition.name), "crew")
        raise refusal(verdict)
    if verdict == "repeated" and grant:
        await _require_own(backend, grant, run_id)
    return run_id


async def _require_own(backend: "LocalBackend", grant: Grant, run_id: str) -> None:
    """An idempotency key can find a run that another API key has started."""
    first = await backend.store.queue.note_starter(run_id, backend.person)
    first = first or (await backend.snapshot(run_id)).fields.get("started_by")
    if not grant.sees_content(first):
        message = f"Another key has started this request as run {run_id}."
        raise Conflict(f"{message} This one lacks the right 'read'.", "Idempotency-Key")


async def _answer(
    backend: "LocalBackend", run_id: str, new: e.RunAccepted, wanted: Submission, key: str | None
) -> bool | None:
    """Give the message to the conversation's last run. False if it is not that run's to have."""
    seen = await backend.store.journal.snapshot(run_id)
    if seen.status != "waiting":
        return None
    state = await state_of(backend.store, seen)
    asked = state.waits.shown[0]
    if not (asked.for_the_user and _may_go_on(backend, seen, state, new)):
        return False
    changed = any(
        not same(state.input.get(name, value), value) for name, value in wanted.input.items()
    )
    if changed or wanted.crew not in (None, state.definition.name, *state.definition.routes):
        return False
    decision = Decision(
        waiting_id=asked.id, decision="answer", text=wanted.message, secrets=wanted.secrets or None
    )
    request, follows = request_of(new, key), isinstance(wanted, ChatTurn) and wanted.follows
    try:
        if not await backend.post_decision(seen, state, decision, request, implicit=not follows):
            return None
    except Conflict:  # It has expired.
        return False
    if backend.runners:  # As a new run is, so that the next message waits for it.
        await backend.store.queue.take(run_id, CALLER.get().has_deps)
    return True


def _may_go_on(backend: "LocalBackend", run: Snapshot, state: State, new: e.RunAccepted) -> bool:
    """A message gives its sender nothing that a run of their own would not have."""
    if lacks_deps(run) or not all(holds(new.scopes, each) for each in usable_scopes(state)):
        return False
    grant = backend.grant
    return not grant or (
        grant.has_crews(run.accepted.crews) and grant.sees_content(run.fields.get("started_by"))
    )


def lacks_deps(run: Snapshot) -> bool:
    return "deps" in run.fields and not CALLER.get().has_deps


def usable_scopes(state: State) -> list[str]:
    """Those of a run's scopes that a tool asks for, in its crew or any that it may be routed to."""
    crews = [state.definition, *state.definition.destinations.values()]
    asked = {tool.scope for crew in crews for tool in crew.tools.values() if tool.scope}
    return sorted(each for each in asked if holds(state.accepted.scopes, each))
