"""`next_step(state)`: a decision to record, or else the commands that should be under way."""

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem
from callsheet.contracts.runs import Waiting
from callsheet.engine import budget, calls, commands as c, loops, replies
from callsheet.engine.state import Call, State, Task
from callsheet.engine.transitions import CLOSED

Step = e.Event | list[c.Command]


def next_step(state: State) -> Step:
    if state.phase != "running":
        return []
    task = next((each for each in state.tasks.values() if each.phase != "completed"), None)
    if task is None:
        return _completion(state)
    if state.stop:
        return _wind_down(state, state.stop, task)
    if state.facts is None and state.definition.remembers(state.caller.user):
        step: Step = [c.RecallFacts()]
    else:
        step = _advance_task(state, task)
    if isinstance(step, list) and state.deadline is not None:
        return [*step, c.Expire(state.deadline)]
    return step


def _advance_task(state: State, task: Task) -> Step:
    match task.phase:
        case "pending":
            return e.TaskStarted(task=task.name, role=state.definition.tasks[task.name].agent)
        case "loading":
            return [c.AwaitModel(task.name)]
        case "auditing":
            return [c.AuditAnswer(task.name, task.steps)]
        case "calling":
            call = task.open[0]
            # A tool whose result no model would get to see is not started.
            spent = budget.spent(state, task) if call.phase == "proposed" else None
            return spent or _advance_call(state, task, call)
    return (
        replies.too_many_rejections(task)
        or loops.looping(task)
        or replies.model_gives_out(state, task)
        or budget.spent(state, task)
        or budget.wrap_up(state, task)
        or [c.AskModel(task.name, task.steps, len(task.failures), replies.pause(task))]
    )


def _advance_call(state: State, task: Task, call: Call) -> Step:
    if call.phase == "proposed":
        return calls.decide(state, task, call)
    if call.phase in CLOSED:
        return [c.SettleKey(call.id, done=call.phase == "returned")]
    if call.phase in ("in_doubt", "blocked"):
        return e.RunWaiting(waiting=_waiting_on(call))
    if call.key in ("wanted", "busy"):
        return [c.ReserveKey(call.id, wait=call.key == "busy")]
    if call.phase == "allowed" and call.writes:
        return e.WriteIntended(call=call.id)
    return [c.RunTool(call.id)]


def _waiting_on(call: Call) -> Waiting:
    doubt = call.problem
    return Waiting(
        id=f"{call.phase}-{call.id}",
        kind="in_doubt" if doubt else "review",
        message=f"{doubt.message} It may have happened, so it will not be tried again."
        if doubt
        else f"{call.tool} has changed its arguments or effect since this run began.",
        task=call.task,
        tool=call.tool,
        args=call.args,
    )


def _wind_down(state: State, stop: e.StopRequested, task: Task) -> Step:
    """See through what may be changing things, refuse what has not begun, and then end."""
    if not task.open:
        unavailable = stop.reason.code == replies.MODEL_UNAVAILABLE
        output = state.definition.crew.unavailable_reply if unavailable else None
        return e.RunEnded(status=stop.status, reason=stop.reason, output=output)
    call = task.open[0]
    under_way = call.phase == "allowed" and call.changes_things and not call.writes
    if call.phase in ("proposed", "allowed", "blocked") and not under_way:
        problem = Problem(code="stopped", message="The run was stopped.")
        return e.CallRefused(call=call.id, problem=problem)
    return _advance_call(state, task, call)


def _completion(state: State) -> e.RunEnded:
    last = state.tasks[state.definition.crew.tasks[-1]].accepted
    output = last.output if last else None
    if not state.fallbacks:
        return e.RunEnded(status="completed", output=output)
    message = f"The contracts hold, but {' and '.join(dict.fromkeys(state.fallbacks))}."
    return e.RunEnded(
        status="degraded", reason=Problem(code="fallback", message=message), output=output
    )
