"""`state = fold(events)`. Folding applies recorded decisions and never makes one again."""

from collections.abc import Sequence

from callsheet.base.errors import CallsheetError, Problem
from callsheet.base.tracing import trace_id
from callsheet.base.values import JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.messages import Caller, Corrected
from callsheet.contracts.tasks import Assignment
from callsheet.engine.fold_calls import apply_to_call
from callsheet.engine.fold_tasks import add_task, apply_to_task
from callsheet.engine.state import Call, State
from callsheet.engine.transitions import CALL, RUN, TASK
from callsheet.roles.definition import Definition
from callsheet.roles.router import task_for

# What can happen while a person's decision is outstanding, without making it needless.
_DURING_A_WAIT = (
    e.RunClaimed,
    e.LedgerRecalled,
    e.RunWaiting,
    e.Decided,
    e.StopRequested,
    e.WriteInDoubt,
    e.ReconcileUnsure,
)


class IllegalEvent(CallsheetError):
    """The journal holds an event that cannot follow the ones before it."""


def fold(definition: Definition, entries: Sequence[e.Entry]) -> State:
    first = entries[0].event
    if not isinstance(first, e.RunAccepted):
        raise IllegalEvent(f"A journal cannot begin with {first.type}.")
    trace = trace_id(first.run_id, first.traceparent)
    state = State(
        definition=definition,
        caller=Caller(run_id=first.run_id, tenant=first.tenant, user=first.user, trace_id=trace),
        accepted=first,
        input=first.input,
        began=entries[0].at,
        now=entries[0].at,
        seconds_left=0,
    )
    _take_up(state, definition, first.input)
    for entry in entries[1:]:
        apply(state, entry)
    return state


def _take_up(state: State, definition: Definition, given: JsonObject) -> None:
    state.definition, state.input = definition, given
    state.seconds_left, state.deadline = definition.crew.budget.seconds, None
    state.crew_tasks = [add_task(state, n, Assignment(task=n)) for n in definition.crew.tasks]
    _note_ledger(state, state.ledger)


def _note_ledger(state: State, ledger: e.LedgerRecalled | None) -> None:
    state.ledger, tools = ledger, state.definition.tools
    state.earlier = (
        [
            Call(0, "", w.tool, w.args, tools.get(w.tool), w.status, w.result, later=later)
            for later, writes in ((False, ledger.before), (True, ledger.after))
            for w in writes
        ]
        if ledger
        else []
    )


def legal(state: State, event: e.Event) -> bool:
    if isinstance(event, e.TaskEvent):
        task = state.tasks.get(event.task)
        return state.phase == "running" and task is not None and type(event) in TASK[task.phase]
    if isinstance(event, e.CallEvent):
        known = state.phase == "running" and 0 < event.call <= len(state.calls)
        if known and isinstance(event, e.RulesChanged):  # Its executor tells us twice.
            known = event.spec.guards not in state.call(event.call).checked
        return known and type(event) in CALL[state.call(event.call).phase]
    if isinstance(event, e.StopRequested) and state.stop:
        return False
    if isinstance(event, e.Decided) and event.waiting_id != (state.waiting and state.waiting.id):
        return False
    if isinstance(event, e.RunResumed) and not (state.held or (state.end and state.stop)):
        return False
    if isinstance(event, e.RunEnded) and state.open:
        return False
    return type(event) in RUN[state.phase]


def apply(state: State, entry: e.Entry) -> None:
    """One step of the fold. It works in place, so a step's cost does not grow with the run."""
    event = entry.event
    if not legal(state, event):
        raise IllegalEvent(f"Event {entry.seq}, {event.type}, cannot follow the ones before it.")
    if entry.slept and state.deadline is not None and not isinstance(event, e.RunClaimed):
        state.deadline += entry.slept
    if isinstance(event, e.TaskEvent):
        apply_to_task(state, state.tasks[event.task], event, entry.at)
    elif isinstance(event, e.CallEvent):
        apply_to_call(state, state.call(event.call), event)
    else:
        state.phase = RUN[state.phase][type(event)]
        _apply_to_run(state, event)
    if not isinstance(event, _DURING_A_WAIT):
        state.waiting = None
    _keep_time(state, entry)
    state.length += 1


def _keep_time(state: State, entry: e.Entry) -> None:
    """The budget's clock runs while a runner has the run and no model is loading."""
    ticking = state.phase == "running" and not state.loading
    taken_over = isinstance(entry.event, e.RunClaimed)  # The gap before it was an outage.
    if state.deadline is not None and (taken_over or not ticking):
        state.seconds_left = state.deadline - (state.now if taken_over else entry.at)
        state.deadline = None
    if state.deadline is None and ticking:
        state.deadline = entry.at + state.seconds_left
    state.now = entry.at


def _apply_to_run(state: State, event: e.Event) -> None:
    match event:
        case e.RunClaimed():
            state.changed_at = state.length if state.epoch else 0
            state.epoch, state.ledger = event.epoch, None
            for call in state.open.values():
                call.reconciled = False
        case e.InputReplaced():
            state.input, state.prepared = event.input, state.prepared + 1
        case e.RunHeld():
            state.held, state.held_at = event.problem, state.length
        case e.Decided():
            state.decisions.setdefault(event.waiting_id, []).append(event)
            if event.decision == "answer" and event.waiting_id.startswith("question-"):
                state.answers[state.length] = event.text or ""
        case e.ConversationRecalled():
            state.conversation = event
            _note_ledger(state, event.ledger)
        case e.LedgerRecalled():
            _note_ledger(state, event)
        case e.Screened():
            state.screened += 1
        case e.RouteAsked():
            task = add_task(state, event.task, Assignment(task=task_for(event.crew)))
            task.item = {"message": event.text}
        case e.RouteUnclear():
            state.unclear.append(event)
        case e.Routed():
            _take_up(state, state.definition.destinations[event.crew], event.input)
        case e.RunResumed():
            _resume(state, event)
        case e.FactsRecalled():
            state.facts = event.facts
        case e.StopRequested():
            state.stop, state.stop_at = event, state.length
        case e.RunWaiting():
            state.waiting = event.waiting
        case e.RunEnded():
            state.end, state.held = event, None


def _resume(state: State, event: e.RunResumed) -> None:
    """The counts that stopped the run start again. What it has written is not forgotten."""
    if state.end:  # A run that was only held may still have a cancel to obey.
        state.stop = state.end = None
    state.held, state.deadline = None, None
    state.seconds_left = state.definition.crew.budget.seconds
    state.tokens_before = state.prompt_tokens + state.completion_tokens
    for task in state.tasks.values():
        # A function that failed is called again, unless it may have changed something.
        task.hooks = {k: c for k, c in task.hooks.items() if c.phase not in ("failed", "refused")}
        for call in task.hooks.values():
            call.problem = None if call.phase == "unknown" else call.problem
        task.steps_before, task.failures, task.rejections = task.steps, [], []
        task.spent, task.guardrail_failures, task.seconds_at_start = 0, 0, state.seconds_left
        task.warned = {"loop": len(task.calls)} if "loop" in task.warned else {}
        if event.text and task.phase == "thinking":
            task.turns.append(Corrected(problems=[Problem(code="review", message=event.text)]))
