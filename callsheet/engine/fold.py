"""`state = fold(events)`. Folding applies recorded decisions and never makes one again."""

from collections.abc import Sequence

from callsheet.contracts import events as e
from callsheet.contracts.errors import CallsheetError, Problem
from callsheet.contracts.messages import Answered, Called, Caller, Corrected, Garbled, Responded
from callsheet.contracts.values import Json, digest
from callsheet.engine.state import Call, Key, State, Task
from callsheet.engine.transitions import CALL, CLOSED, RUN, TASK
from callsheet.roles.definition import Definition

ALREADY_DONE = "already_done"
# Refusals that are no fault of the reply, so they do not use up the model's corrections.
_BLAMELESS = (ALREADY_DONE, "stopped", "rejected", "expired")
# What can happen while a person's decision is outstanding, without making it needless.
_DURING_A_WAIT = (
    e.RunClaimed,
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
    state = State(
        definition=definition,
        caller=Caller(run_id=first.run_id, tenant=first.tenant, user=first.user),
        input=first.input,
        began=entries[0].at,
        now=entries[0].at,
        seconds_left=definition.crew.budget.seconds,
        tasks={
            name: Task(name, definition.role_of(name).llm, definition.tools_of(name, first.user))
            for name in definition.crew.tasks
        },
    )
    for entry in entries[1:]:
        apply(state, entry)
    return state


def legal(state: State, event: e.Event) -> bool:
    if isinstance(event, e.TaskEvent):
        return state.phase == "running" and type(event) in TASK[state.tasks[event.task].phase]
    if isinstance(event, e.CallEvent):
        known = state.phase == "running" and 0 < event.call <= len(state.calls)
        return known and type(event) in CALL[state.call(event.call).phase]
    if isinstance(event, e.StopRequested) and state.stop:
        return False
    if isinstance(event, e.Decided) and event.waiting_id != (state.waiting and state.waiting.id):
        return False
    if isinstance(event, e.RunResumed) and not (state.held or (state.end and state.stop)):
        return False
    if isinstance(event, e.RunEnded) and any(task.open for task in state.tasks.values()):
        return False
    return type(event) in RUN[state.phase]


def apply(state: State, entry: e.Entry) -> None:
    """One step of the fold. It works in place, so a step's cost does not grow with the run."""
    event = entry.event
    if not legal(state, event):
        raise IllegalEvent(f"Event {entry.seq}, {event.type}, cannot follow the ones before it.")
    if isinstance(event, e.TaskEvent):
        task = state.tasks[event.task]
        task.phase = TASK[task.phase][type(event)]
        _apply_to_task(state, task, event)
    elif isinstance(event, e.CallEvent):
        _apply_to_call(state, state.call(event.call), event)
    else:
        state.phase = RUN[state.phase][type(event)]
        _apply_to_run(state, event)
    if not isinstance(event, _DURING_A_WAIT):
        state.waiting = None
    _keep_time(state, entry)
    state.length += 1


def _keep_time(state: State, entry: e.Entry) -> None:
    """The budget's clock runs while a runner has the run and no model is loading."""
    ticking = state.phase == "running" and all(t.phase != "loading" for t in state.tasks.values())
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
            state.epoch = event.epoch
            for task in state.tasks.values():
                for call in task.open:
                    call.reconciled = False
        case e.RunHeld():
            state.held, state.held_at = event.problem, state.length
        case e.Decided():
            state.decisions.setdefault(event.waiting_id, []).append(event)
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
    if task := state.current:
        task.steps_before, task.failures, task.rejections = task.steps, [], []
        task.warned = {"loop": len(task.calls)} if "loop" in task.warned else {}
        if event.text and task.phase == "thinking":
            task.turns.append(Corrected(problems=[Problem(code="review", message=event.text)]))


def _apply_to_task(state: State, task: Task, event: e.TaskEvent) -> None:
    if isinstance(event, e.ModelReplied):
        task.steps += 1
        task.failures = []
        state.model_calls += 1
        state.prompt_tokens += event.prompt_tokens
        state.completion_tokens += event.completion_tokens
    match event:
        case e.CallsProposed():
            numbered = dict(enumerate(event.calls, start=len(state.calls) + 1))
            for number, each in numbered.items():
                call = Call(number, task.name, each.tool, each.args, task.tools.get(each.tool))
                for calls in (state.calls, task.calls, task.open):
                    calls.append(call)
            task.turns.append(Called(calls=numbered))
        case e.AnswerProposed():
            task.answer = event.answer
            task.turns.append(Answered(answer=event.answer))
        case e.ReplyUnreadable():
            task.turns += [Garbled(text=event.text), Corrected(problems=[event.problem])]
            task.rejections.append([event.problem])
            if event.problem.code != "invalid_call":  # Anything else may have been an answer.
                _withdraw_writes(task)
        case e.AnswerRejected():
            task.turns.append(Corrected(problems=event.problems))
            # A reviewer may send an answer back as often as the budget allows.
            task.rejections = [] if task.verified else [*task.rejections, event.problems]
            task.verified = None
            _withdraw_writes(task)
        case e.AnswerHeld():
            task.verified = event
        case e.AnswerAccepted():
            task.accepted = event
        case e.ModelWarned():
            task.turns.append(Corrected(problems=[event.problem]))
            task.warned[event.problem.code] = len(task.calls)
        case e.ModelFailed():
            task.failures.append(event)
        case e.ModelSwitched():
            state.fallbacks.append(f"the model '{event.model}' stood in for '{task.model}'")
            task.model, task.failures = event.model, []


def _withdraw_writes(task: Task) -> None:
    task.withdrawn |= {call.tool for call in task.calls if call.writes and call.succeeded}


def _apply_to_call(state: State, call: Call, event: e.CallEvent) -> None:
    before, call.phase = call.phase, CALL[call.phase][type(event)]
    task = state.tasks[call.task]
    _note(state, call, event)
    if isinstance(event, e.ToolReturned | e.ToolFailed | e.WriteInDoubt) and before != "in_doubt":
        state.tool_calls += 1
    if call.phase in CLOSED and before not in CLOSED and call.renews is None:
        _respond(task, call)
    if call.phase in CLOSED and not call.keys and call in task.open:
        task.open.remove(call)
        if not task.open:
            task.phase = "thinking"
            _count_rejection(task)


def _note(state: State, call: Call, event: e.CallEvent) -> None:
    match event:
        case e.CallAllowed():
            call.args, call.approvals = event.args, event.approvals
            wanted = ((event.lock_key, False), (event.once_key, True))
            call.keys = [Key(name, once) for name, once in wanted if name]
            call.stale = bool(event.rules and (event.approvals or event.lock_key))
        case e.CallApproved():
            call.approvals = 0
        case e.ReadsRepeated():
            call.rereads = [_reread(state, call, state.call(number)) for number in event.reads]
        case e.CallRechecked():
            call.stale = False
        case e.CallRepeated():
            first = state.call(event.first)
            call.first, call.args, call.result = first.id, first.args, first.result
        case e.CallRefused():
            call.problem, call.refusal = event.problem, event.problem.code == ALREADY_DONE
            call.keys = [key for key in call.keys if not (key.once and call.refusal)]
        case e.KeyBusy() | e.KeyReserved():
            key = next(each for each in call.keys if each.name == event.key)
            key.state = "busy" if isinstance(event, e.KeyBusy) else "reserved"
        case e.KeySettled():
            call.keys = [key for key in call.keys if key.name != event.key]
        case e.ToolReturned():
            call.result, call.problem = event.result, None
            if call.writes:
                state.writes.append(call)
        case e.ToolFailed():
            call.problem, call.refusal = event.problem, event.refusal
        case e.CallHeld():
            call.problem, call.held_at = event.problem, state.length
        case e.CallReleased():
            call.problem, call.rereads = None, None
            call.stale = bool(call.spec and call.spec.requires)
        case e.WriteInDoubt():
            call.problem, call.ended, call.reconciled = event.problem, event.ended, False
        case e.ReconcileUnsure():
            call.unsure, call.reconciled = call.unsure + 1, True


def _reread(state: State, cause: Call, earlier: Call) -> Call:
    call = Call(len(state.calls) + 1, cause.task, earlier.tool, earlier.args, earlier.spec)
    call.phase, call.renews = "allowed", earlier.renews or earlier.id
    state.calls.append(call)
    state.tasks[cause.task].rereads.append(call)
    state.tasks[cause.task].open.appendleft(call)
    return call


def _respond(task: Task, call: Call) -> None:
    response: Json = {"error": call.problem.model_dump()} if call.problem else call.result
    call.fingerprint = digest(call.tool, call.args, response)
    if call.first is not None:
        response = {"repeated": "Not run again. This is the first result.", "result": response}
    task.turns.append(Responded(call=call.id, tool=call.tool, response=response))


def _count_rejection(task: Task) -> None:
    """A reply counts as rejected when all of its calls were refused."""
    size = next(len(turn.calls) for turn in reversed(task.turns) if isinstance(turn, Called))
    calls = task.calls[-size:]
    problems: list[Problem] = [c.problem for c in calls if c.problem and c.phase == "refused"]
    if any(call.phase in ("returned", "failed") for call in calls):
        task.rejections = []
    elif len(problems) == size and all(each.code not in _BLAMELESS for each in problems):
        task.rejections.append(problems)
