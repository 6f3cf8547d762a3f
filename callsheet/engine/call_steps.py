"""The next step of one call, from its proposal to the release of its keys."""

from callsheet.base.errors import Problem
from callsheet.contracts import events as e
from callsheet.contracts.built_in import ASK_USER, BUILT_IN, DELEGATION, READ_RESULT, STOP
from callsheet.engine import commands as c, people
from callsheet.engine.branches import Step
from callsheet.engine.policy import budget, calls, context, delegation
from callsheet.engine.state import Call, State, Task
from callsheet.engine.transitions import CLOSED


def side_by_side(state: State, task: Task, call: Call) -> bool:
    """Whether it neither changes anything nor depends on the calls before it in its reply."""
    if not (spec := call.spec):
        return True
    if spec.name in DELEGATION:
        return delegation.only_reads(state, task, call)
    gated = any(each.rules for each in state.specs_of(spec))
    return not (call.changes_things or gated or spec is ASK_USER or spec is STOP)


def advance_call(state: State, task: Task, call: Call) -> Step:
    if call.phase == "proposed" or not (spec := call.spec):
        if call.exclusive and state.writing not in (None, call):
            return []
        if task.stopping:
            return _refuse(call, "stopped", "You have chosen to stop without acting.")
        # A tool whose result no model would get to see is not started.
        return budget.spent(state, task) or calls.decide(state, task, call)
    if call.phase in CLOSED:
        key = max(call.keys[::-1], key=lambda each: each.once)  # A lock is let go of last.
        done = key.once and call.phase in ("returned", "unknown")
        return [c.SettleKey(call.id, key.name, done, key.spellings)]
    match call.phase:
        case "in_doubt":
            return people.doubt(state, call, spec)
        case "held":
            return people.held_call(state, call)
        case "intended":
            return [c.RunTool(call.id)]
    if call.again and not call.confirmed:
        return people.repetition(state, call)
    if call.approvals:
        return people.approval(state, call)
    if spec.name in BUILT_IN and (step := _built_in(state, task, call)):
        return step
    for key in call.keys:
        if key.alike:
            return people.letter_case(state, call)
        if key.state != "reserved":
            return [c.ReserveKey(call.id, key.name, key.state == "busy", key.spellings)]
    if rechecked := calls.recheck(state, task, call, spec):
        return rechecked
    return e.WriteIntended(call=call.id) if call.writes else [c.RunTool(call.id)]


def _built_in(state: State, task: Task, call: Call) -> e.Event | None:
    """For those that need no actor."""
    if call.spec is ASK_USER:
        return people.question(state, call)
    if call.spec is READ_RESULT:
        return context.read_result(task, call)
    if call.spec is STOP and task.has_acted:
        return _refuse(call, "already_acted", "You have already acted. Report it in your answer.")
    if call.spec is STOP:
        return e.ToolReturned(call=call.id, result="Stopped.", source="runtime")
    return delegation.delegate(state, task, call) if call.tool in DELEGATION else None


def _refuse(call: Call, code: str, message: str) -> e.CallRefused:
    return e.CallRefused(call=call.id, problem=Problem(code=code, message=message))


def wind_down(state: State, call: Call) -> Step:
    """See through what may be changing things, and refuse what has not begun."""
    begun = call.phase == "allowed" and not (call.approvals or call.stale)
    if call.phase in ("proposed", "allowed", "held") and not (
        begun and call.changes_things and not call.writes
    ):
        return _refuse(call, "stopped", "The run was stopped before this call was made.")
    return advance_call(state, state.tasks[call.task], call)
