"""The part of the fold that applies a call's events."""

from callsheet.base.errors import Problem
from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.built_in import FIND_TOOLS, READ_RESULT, STOP
from callsheet.contracts.messages import Called, Responded
from callsheet.engine.fold_tasks import add_call, add_subtask
from callsheet.engine.state import Call, Key, State, Task
from callsheet.engine.transitions import CALL, CLOSED

ALREADY_DONE = "already_done"
OUTCOME_UNKNOWN = "outcome_unknown"
DUPLICATE = "duplicate_write"
UNCLEAR_REPEAT = "unclear_repeat"
NOT_AGAIN = "not_again"
WITHDRAWN = "tool_withdrawn"
# Refusals that are no fault of the reply, so they do not use up the model's corrections.
_BLAMELESS = (ALREADY_DONE, NOT_AGAIN, "stopped", "rejected", "expired")
_EVIDENCE = (ALREADY_DONE, "rejected", "expired")  # The runtime's own that an outcome can rest on.


def apply_to_call(state: State, call: Call, event: e.CallEvent) -> None:
    before, call.phase = call.phase, CALL[call.phase][type(event)]
    task = state.tasks[call.task]
    _note(state, task, call, event)
    if isinstance(event, e.ToolEnded) and before not in ("in_doubt", "delegated"):
        state.tool_calls += not call.hook
    if call.phase not in CLOSED or call.keys:
        return
    state.open.pop(call.id, None)
    if state.writing is call:
        state.writing = None
    if call in task.open:
        task.open.remove(call)
        if not task.open:
            task.phase = "thinking"
            _close_turn(task)


def _note(state: State, task: Task, call: Call, event: e.CallEvent) -> None:
    match event:
        case e.CallAllowed():
            _allow(state, call, event)
        case e.CallApproved():
            call.approvals, call.approved = 0, len(event.by)
            call.allowed_at = state.length
            _note_wait(state, call)
        case e.CallConfirmed():
            for key in call.keys:
                key.alike = False
            call.confirmed = True
        case e.RulesChanged():
            known = state.current.setdefault(call.tool, [])
            known += [event.spec] * all(each.guards != event.spec.guards for each in known)
        case e.CallDelegated():
            depth = task.assignment.depth + 1
            call.delegate = add_subtask(
                state, task, f"/{call.id}", kind="delegate", role=event.role, depth=depth
            )
            call.delegate.brief = call.args
            del state.open[call.id]  # A stopped run can end here, and be resumed here.
        case e.ReadsRepeated():
            call.rereads = [_reread(state, task, state.call(number)) for number in event.reads]
            call.stale = True
            state.writing = call if call.exclusive else state.writing
        case e.CallRechecked():
            call.stale, call.judged_at, call.approvals = False, state.length, event.approvals
        case e.CallRepeated():
            first = state.call(event.first)
            call.first, call.args, call.result = first.id, first.args, first.result
        case e.CallRefused():
            call.problem, call.refusal = event.problem, event.problem.code in _EVIDENCE
            if event.problem.code == ALREADY_DONE:
                call.keys = [key for key in call.keys if not key.once or key.state == "reserved"]
            if call.approvals and event.problem.code in ("rejected", "expired"):
                state.rejected.add(call.tool)
        case e.KeyBusy() | e.KeyReserved() | e.KeyAlike():
            key = next(each for each in call.keys if each.name == event.key)
            if key.state == "busy" or not key.once:  # Another run's write may have come between.
                _note_wait(state, call)
            key.state = "busy" if isinstance(event, e.KeyBusy) else "reserved"
            key.alike = isinstance(event, e.KeyAlike)
        case e.KeySettled():
            call.keys = [key for key in call.keys if key.name != event.key]
        case e.ToolReturned():
            call.result, call.problem, call.lacks = event.result, None, event.lacks
            call.returned_at = state.length
            state.returned[call.tool] += 1
            if call.spec is FIND_TOOLS:
                task.found += [
                    each["tool"] for each in event.result if each["tool"] not in task.found
                ]
            if label := event.label:
                call.fallback = label
                state.fallbacks.append(label)
            if call.spec is STOP:
                task.stopping = call
            _note_change(state, call)
        case e.ToolFailed():
            call.problem, call.refusal = event.problem, event.refusal
            if call.acts and not event.refusal:  # It may have got part of the way.
                state.changed_at = state.length
        case e.CallHeld():
            call.problem, call.held_at = event.problem, state.length
        case e.CallReleased():
            call.problem, call.rereads = None, []
            _note_wait(state, call)
        case e.WriteInDoubt():
            call.problem, call.ended, call.reconciled = event.problem, event.ended, False
        case e.WriteUnknown():
            cause = call.problem.message if call.problem else ""
            message = f"{cause} Its outcome is unknown, so do not repeat it."
            call.problem = Problem(code=OUTCOME_UNKNOWN, message=message)
            call.returned_at = state.length
            _note_change(state, call)
        case e.ReconcileUnsure():
            call.unsure, call.reconciled = call.unsure + 1, True


def _allow(state: State, call: Call, event: e.CallAllowed) -> None:
    """A call is allowed a second time if its tool's guards have changed. It keeps its keys."""
    if not call.checked:
        state.allowed[call.tool] += 1
        call.nth = state.returned[call.tool]
    call.checked = [each.guards for each in state.specs_of(call.spec)] if call.spec else []
    call.args, call.escalated, call.again = event.args, event.escalated, event.again
    call.approvals = event.approvals if event.approvals > call.approved else 0
    call.stale, call.allowed_at, call.judged_at = False, state.length, state.length
    for name, once in ((event.lock_key, False), (event.once_key, True)):
        if name and all(key.name != name for key in call.keys):
            call.keys.append(Key(name, once, spellings=event.spellings if once else None))
    state.writing = call if call.exclusive else state.writing


def _note_wait(state: State, call: Call) -> None:
    call.waited_at = state.length
    call.stale = bool(call.spec and any(each.rules for each in state.specs_of(call.spec)))


def _note_change(state: State, call: Call) -> None:
    if call.acts:
        state.changes.append(call)
        state.changed_at = state.length


def _reread(state: State, task: Task, earlier: Call) -> Call:
    call = Call(len(state.calls) + 1, task.name, earlier.tool, earlier.args, earlier.spec)
    call.phase, call.renews = "allowed", earlier.renews or earlier.id
    call.allowed_at, call.checked = state.length, list(earlier.checked)
    task.rereads.append(add_call(state, task, call))
    task.open.appendleft(call)
    return call


def _close_turn(task: Task) -> None:
    """The model hears of a reply's calls in the order that it made them, however they ended."""
    size = next(len(turn.calls) for turn in reversed(task.turns) if isinstance(turn, Called))
    calls = task.calls[-size:]
    for call in calls:
        paged = call.spec is READ_RESULT or call.spec is FIND_TOOLS
        task.turns.append(
            Responded(call=call.id, tool=call.tool, response=_response(call), paged=paged)
        )
        if call.succeeded and call.spec and call.spec.result_as_answer:
            task.answering = call
    # A reply counts as rejected when all of its calls were refused.
    problems = [call.problem for call in calls if call.problem and call.phase == "refused"]
    if any(call.phase in ("returned", "failed", "unknown") for call in calls):
        task.rejections = []
    elif len(problems) == size and all(each.code not in _BLAMELESS for each in problems):
        task.rejections.append(problems)


def _without(value: Json, path: list[str]) -> Json:
    """A path goes through lists, into each of their items."""
    if isinstance(value, list):
        return [_without(each, path) for each in value]
    if not isinstance(value, dict) or path[0] not in value:
        return value
    if path[1:]:
        return value | {path[0]: _without(value[path[0]], path[1:])}
    return {key: each for key, each in value.items() if key != path[0]}


def _response(call: Call) -> Json:
    if call.problem:
        return {"error": call.problem.model_dump()}
    result = call.result
    for path in call.spec.noise if call.spec else ():
        result = _without(result, path.split("."))
    if call.first is not None:
        return {"repeated": "Not run again. This is the first result.", "result": result}
    if call.fallback:
        lacks = {"partial": call.lacks} if call.lacks else {}
        return {"fallback": call.fallback, **lacks, "result": result}
    if call.lacks is not None:
        return {"partial": call.lacks, "result": result}
    if result in (None, "", [], {}) and not call.changes_things:
        return {
            "empty": "Nothing was found, and asking again will not help.",
            "result": result,
        }
    return result
