"""The next step of one call, from its proposal to the release of its keys."""

from callsheet.contracts import events as e
from callsheet.contracts.built_in import ASK_USER, DELEGATION, READ_RESULT
from callsheet.contracts.errors import Problem
from callsheet.engine import budget, calls, commands as c, context, delegation, people
from callsheet.engine.branches import Step
from callsheet.engine.state import Call, State, Task
from callsheet.engine.transitions import CLOSED


def side_by_side(state: State, task: Task, call: Call) -> bool:
    """Whether it neither changes anything nor depends on the calls before it in its reply."""
    if not (spec := call.spec):
        return True
    if spec.name in DELEGATION:
        return delegation.only_reads(state, task, call)
    return not (call.changes_things or spec.requires or spec.approval_when or spec is ASK_USER)


def advance_call(state: State, task: Task, call: Call) -> Step:
    if call.phase == "proposed" or not (spec := call.spec):
        if call.writes and state.writing:
            return []
        # A tool whose result no model would get to see is not started.
        return budget.spent(state, task) or calls.decide(state, task, call)
    if call.phase in CLOSED:
        key = call.keys[-1]
        done = key.once and call.phase in ("returned", "unknown")
        return [c.SettleKey(call.id, key.name, done)]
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
    if spec is READ_RESULT:
        return context.read_result(task, call)
    if spec.name in DELEGATION:
        return delegation.delegate(state, task, call)
    for key in call.keys:
        if key.state != "reserved":
            return [c.ReserveKey(call.id, key.name, wait=key.state == "busy")]
    if call.stale:
        return calls.recheck(state, task, call, spec)
    return e.WriteIntended(call=call.id) if call.writes else [c.RunTool(call.id)]


def wind_down(state: State, call: Call) -> Step:
    """See through what may be changing things, and refuse what has not begun."""
    begun = call.phase == "allowed" and not (call.approvals or call.stale)
    if call.phase in ("proposed", "allowed", "held") and not (
        begun and call.changes_things and not call.writes
    ):
        problem = Problem(code="stopped", message="The run was stopped before this call was made.")
        return e.CallRefused(call=call.id, problem=problem)
    return advance_call(state, state.tasks[call.task], call)
