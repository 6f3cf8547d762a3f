"""`next_step(state)`: a decision to record, or else the commands that should be under way."""

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem
from callsheet.contracts.tools import ASK_USER
from callsheet.engine import budget, calls, commands as c, loops, people, replies
from callsheet.engine.state import Call, State, Task
from callsheet.engine.transitions import CLOSED

Step = e.Event | list[c.Command]


def next_step(state: State) -> Step:
    if state.phase != "running":
        return []
    if not (task := state.current):
        return _completion(state)
    if state.stop and not (state.held and state.stop_at < state.held_at):
        return _wind_down(state, state.stop, task)
    if state.held:
        return people.held_run(state, state.held)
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
        case "in_review" if task.verified:
            return people.review(state, task, task.verified)
        case "calling":
            call = task.open[0]
            # A tool whose result no model would get to see is not started.
            spent = budget.spent(state, task) if call.phase == "proposed" else None
            return spent or _advance_call(state, task, call)
    trouble = (
        replies.too_many_rejections(task)
        or loops.looping(task)
        or replies.model_gives_out(state, task)
    )
    if isinstance(trouble, e.StopRequested) and state.definition.tasks[task.name].escalate:
        return e.RunHeld(problem=trouble.reason)
    return (
        trouble
        or budget.spent(state, task)
        or budget.wrap_up(state, task)
        or [c.AskModel(task.name, task.steps, len(task.failures), replies.pause(task))]
    )


def _advance_call(state: State, task: Task, call: Call) -> Step:
    if call.phase == "proposed" or not (spec := call.spec):
        return calls.decide(state, task, call)
    if call.phase in CLOSED:
        key = call.keys[-1]
        return [c.SettleKey(call.id, key.name, done=key.once and call.phase == "returned")]
    match call.phase:
        case "in_doubt":
            return people.doubt(state, call, spec)
        case "held":
            return people.held_call(state, call)
        case "intended":
            return [c.RunTool(call.id)]
    if call.approvals:
        return people.approval(state, call)
    if spec is ASK_USER:
        return people.question(state, call)
    for key in call.keys:
        if key.state != "reserved":
            return [c.ReserveKey(call.id, key.name, wait=key.state == "busy")]
    if call.stale:
        return calls.recheck(state, task, call, spec)
    return e.WriteIntended(call=call.id) if call.writes else [c.RunTool(call.id)]


def _wind_down(state: State, stop: e.StopRequested, task: Task) -> Step:
    """See through what may be changing things, refuse what has not begun, and then end."""
    if not task.open:
        unavailable = stop.reason.code == replies.MODEL_UNAVAILABLE
        output = state.definition.crew.unavailable_reply if unavailable else None
        return e.RunEnded(status=stop.status, reason=stop.reason, output=output)
    call = task.open[0]
    begun = call.phase == "allowed" and not (call.approvals or call.stale)
    if call.phase in ("proposed", "allowed", "held") and not (
        begun and call.changes_things and not call.writes
    ):
        problem = Problem(code="stopped", message="The run was stopped before this call was made.")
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
