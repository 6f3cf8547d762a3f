"""`state = fold(events)`. Folding applies recorded decisions and never makes one again.

An event about a task or a call goes to that node, whose `MOVES` say whether it can happen.
"""

from collections.abc import Sequence

import callsheet.engine.nodes  # noqa: F401
from callsheet.base.errors import CallsheetError
from callsheet.base.values import JsonObject
from callsheet.contracts import events as e
from callsheet.engine import waits
from callsheet.engine.node import Moves, Node, build, owner_of
from callsheet.engine.nodes.invocation import Invocation
from callsheet.engine.nodes.undo import Unwinding
from callsheet.engine.policy import budget
from callsheet.engine.policy.calls import confirmation
from callsheet.engine.policy.conversation import earlier
from callsheet.engine.policy.conversation.streaming import StreamState
from callsheet.engine.state import Clock, Scope, State
from callsheet.roles.definition import Definition

_WHILE_RUNNING = (
    *(e.RunClaimed, e.ConversationRecalled, e.LedgerRecalled, e.CallsRecalled, e.Routed),
    *(e.StopRequested, e.RunHeld, e.Decided, e.RunResumed, e.WaitOpened, e.TimeReached),
    *(e.Delta, e.ToolProgress),
)
RUN: Moves = {
    "queued": {e.RunClaimed: "running"},
    "running": dict.fromkeys(_WHILE_RUNNING, "running")
    | {e.RunUndoing: "running", e.RunWaiting: "waiting", e.RunEnded: "ended"},
    "waiting": {e.RunClaimed: "running"},
    "ended": {e.RunResumed: "queued"},
}


class IllegalEvent(CallsheetError):
    """The journal holds an event that cannot follow the ones before it."""


def fold(definition: Definition, entries: Sequence[e.Entry]) -> State:
    first = entries[0].event
    if not isinstance(first, e.RunAccepted):
        raise IllegalEvent(f"A journal cannot begin with {first.type}.")
    state = State(definition, first, first.input, Clock(entries[0].at, entries[0].at))
    state.stream = StreamState() if first.stream else None
    _enter_crew(state, definition, first.input)
    for entry in entries[1:]:
        apply(state, entry)
    return state


def _enter_crew(state: State, definition: Definition, given: JsonObject) -> None:
    state.definition, state.input = definition, state.with_schedule(definition, given)
    state.clock.seconds_left, state.clock.deadline = definition.crew.budget.seconds, None
    state.nodes.scope, state.nodes.owners = Scope(definition), {}
    state.nodes.root = build(state, definition.tree.root)
    state.memory.view = None
    earlier.note_ledger(state)


def _node_for(state: State, event: e.Event) -> Node | Invocation | None:
    if state.lifecycle.phase != "running":
        return None
    if isinstance(owner := owner_of(event), str):
        return state.nodes.tasks.get(owner)
    if owner is not None:
        return state.invocation(owner) if 0 < owner < state.calls.next_id else None
    return state.nodes.owners.get(type(event))


def legal(state: State, event: e.Event) -> bool:
    lifecycle = state.lifecycle
    if type(event) not in RUN[lifecycle.phase]:
        return (node := _node_for(state, event)) is not None and node.accepts(event)
    match event:
        case e.StopRequested():
            return not lifecycle.stop
        case e.Decided():
            return event.waiting_id in state.waits.open
        case e.Delta():  # A sentence that has passed too late is no part of the next reply.
            return bool(state.stream and event.reply in (None, state.stream.reply))
        case e.RunResumed():
            return bool(
                lifecycle.held or (lifecycle.end and lifecycle.stop and not state.nodes.undos.final)
            )
        case e.RunEnded():  # Only with all of its calls closed, and their keys settled.
            return not state.calls.open
    return True


def apply(state: State, entry: e.Entry) -> None:
    """One step of the fold. It works in place, so a step's cost does not grow with the run."""
    event, lifecycle, clock = entry.event, state.lifecycle, state.clock
    phase = RUN[lifecycle.phase].get(type(event))
    node = None if phase else _node_for(state, event)
    if not (node.accepts(event) if node else phase and legal(state, event)):
        raise IllegalEvent(f"Event {entry.seq}, {event.type}, cannot follow the ones before it.")
    taken_over = type(event) is e.RunClaimed  # The gap before it was an outage.
    if entry.slept and clock.deadline is not None and not taken_over:
        clock.deadline += entry.slept
    stopped_at, clock.now = clock.now if taken_over else entry.at, entry.at
    if node:
        node.apply(state, event)
    elif phase:
        lifecycle.phase = phase
        _apply_to_run(state, event)
        if state.memory.conversation:
            earlier.note_dialogue(state, event)
    if state.stream:
        state.stream.apply(state, event)
    if state.waits.open:
        waits.follow(state, event)
    ticking = lifecycle.phase == "running" and not clock.loading
    if clock.deadline is not None and (taken_over or not ticking):
        clock.seconds_left, clock.deadline = clock.deadline - stopped_at, None
    if clock.deadline is None and ticking:
        clock.deadline = entry.at + clock.seconds_left
    lifecycle.length += 1


def _apply_to_run(state: State, event: e.Event) -> None:
    lifecycle = state.lifecycle
    match event:
        case e.RunClaimed():
            state.writes.changed_at = lifecycle.length if lifecycle.epoch else 0
            lifecycle.epoch, state.writes.recalled = event.epoch, None
            for call in state.calls.open.values():
                call.attempt.reconciled = False
        case e.RunEnded():
            lifecycle.end, lifecycle.held = event, None
        case e.RunHeld():
            lifecycle.held, lifecycle.held_at = event.problem, lifecycle.length
        case e.StopRequested():
            lifecycle.stop, lifecycle.stop_at = event, lifecycle.length
            roots = [task for task in state.tasks.values() if not task.parent]
            state.nodes.undos.run = Unwinding(roots, "run")
        case e.RunUndoing():
            state.nodes.undos.begun = True
        case e.RunResumed():
            _resume(state, event)
        case e.WaitOpened() | e.RunWaiting() | e.Decided():
            waits.apply(state, event)
            confirmation.apply(state, event)
        case e.ConversationRecalled() | e.LedgerRecalled() | e.CallsRecalled():
            earlier.apply(state, event)
        case e.Routed():
            _enter_crew(state, state.definition.destinations[event.crew], event.input)


def _resume(state: State, event: e.RunResumed) -> None:
    """The run gets a new budget. What it has written is not forgotten."""
    lifecycle = state.lifecycle
    if lifecycle.end:  # A run that was only held may still have a cancel to obey.
        lifecycle.stop = lifecycle.end = None
        state.nodes.undos.begun = False
        if state.has_screen:  # Whoever may start a run may retry it, so this is a user's text.
            state.memory.retry_text, event = event.text, e.RunResumed(by=event.by)
    lifecycle.held = None
    budget.renew(state)
    for call in list(state.calls.functions.values()):
        call.resume(state)
    for task in state.tasks.values():
        task.resume(state, event)
