"""`state = fold(events)`. Folding applies recorded decisions and never makes one again."""

from collections.abc import Sequence

from callsheet.contracts import events as e
from callsheet.contracts.errors import CallsheetError, Problem
from callsheet.contracts.messages import Answered, Called, Caller, Corrected, Garbled, Responded
from callsheet.contracts.values import Json, digest
from callsheet.engine.state import Call, State, Task
from callsheet.engine.transitions import CALL, CLOSED, RUN, TASK
from callsheet.roles.definition import Definition

ALREADY_DONE = "already_done"
# Refusals that are no fault of the reply, so they do not use up the model's corrections.
_BLAMELESS = (ALREADY_DONE, "stopped")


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
            state.epoch, state.waiting = event.epoch, None
        case e.FactsRecalled():
            state.facts = event.facts
        case e.StopRequested():
            state.stop = event
        case e.RunWaiting():
            state.waiting = event.waiting
        case e.RunEnded():
            state.end = event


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
            task.rejections.append(event.problems)
            _withdraw_writes(task)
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
    match event:
        case e.CallAllowed():
            call.args, call.once_key = event.args, event.once_key
            call.key = "wanted" if event.once_key else "none"
        case e.CallRepeated():
            first = state.call(event.first)
            call.first, call.args, call.result = first.id, first.args, first.result
        case e.CallRefused():
            call.problem, call.refusal = event.problem, event.problem.code == ALREADY_DONE
            call.key = "settled" if call.refusal else call.key
        case e.KeyBusy():
            call.key = "busy"
        case e.KeyReserved():
            call.key = "reserved"
        case e.KeySettled():
            call.key = "settled"
        case e.ToolReturned():
            call.result, call.problem = event.result, None
            if call.writes:
                state.writes.append(call)
        case e.ToolFailed():
            call.problem, call.refusal = event.problem, event.refusal
        case e.WriteInDoubt():
            call.problem = event.problem
    if isinstance(event, e.ToolReturned | e.ToolFailed | e.WriteInDoubt) and before != "in_doubt":
        state.tool_calls += 1
    task = state.tasks[call.task]
    if call.phase in CLOSED and before not in CLOSED:
        _respond(task, call)
    if call.phase in CLOSED and call.key in ("none", "settled") and call in task.open:
        task.open.remove(call)
        if not task.open:
            task.phase = "thinking"
            _count_rejection(task)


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
