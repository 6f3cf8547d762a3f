"""The one way to wait for a person, and what follows from each kind of decision."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject, dumps, shorten
from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting
from callsheet.engine.codes import NOT_AGAIN
from callsheet.engine.commands import Command, ReconcileWrite
from callsheet.engine.narration import invocation
from callsheet.engine.node import Failure
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.invocation import Invocation
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_RECONCILE_PAUSES = (5, 15, 60, 300, 1800, 3600, 6 * 3600)
_YES = (
    "y|yes|yeah|yep|ok|okay|sure|go ahead|do it|ja|oui|s[ií]|sim|да|はい|네|是的?|好的?|可以|确认"
)
_ASSENT = re.compile(rf"(?:{_YES})(?: (?:{_YES}|please|thanks|again|once more|send it))*")


def is_assent(text: str) -> bool:
    """Only a plain yes. One with anything more to it is for the model to read."""
    return len(text) < 100 and bool(
        _ASSENT.fullmatch(" ".join(re.findall(r"[\w?]+", text.casefold())))
    )


def _ask(state: State, wait_id: str, **facts: Json) -> e.RunWaiting | e.Decided:
    """Wait. A wait keeps the expiry that it was first given, however often the run wakes."""
    limit = state.definition.crew.wait_seconds
    expires = state.now + limit if limit else None
    if state.waiting and state.waiting.id == wait_id:
        expires = state.waiting.expires
    if expires is not None and expires <= state.now:
        return e.Decided(waiting_id=wait_id, decision="expired", by=None)
    return e.RunWaiting(waiting=Waiting(id=wait_id, expires=expires, **facts), wake_at=expires)


def _decided(state: State, wait_id: str) -> e.Decided | None:
    return state.waits.decisions.get(wait_id, [None])[0]


def _about(call: Invocation) -> JsonObject:
    return {"task": call.task, "tool": call.tool, "args": call.args}


def _no(decided: e.Decided, what: str) -> Problem:
    if decided.decision == "expired":
        return Problem(code="expired", message=f"Nobody decided on {what} in time.")
    return Problem(
        code="rejected", message=f"A person rejected {what}. {decided.text or ''}".strip()
    )


def approval(state: State, call: Call) -> e.Event:
    """It covers this one call, with exactly these arguments."""
    wait_id, approvers = f"approval-{call.id}", list[str]()
    for decided in state.waits.decisions.get(wait_id, ()):
        if decided.decision != "approve":
            return e.CallRefused(call=call.id, problem=_no(decided, f"this call of {call.tool}"))
        if decided.by and decided.by not in approvers:
            approvers.append(decided.by)
        if len(approvers) == call.permit.approvals:
            return e.CallApproved(call=call.id, by=approvers)
    who = "a person" if call.permit.approvals == 1 else f"{call.permit.approvals} different people"
    why = f", since {call.permit.escalated}" if call.permit.escalated else ""
    return _ask(
        state,
        wait_id,
        kind="approval",
        message=f"{call.tool} needs the approval of {who}{why}.",
        decisions=["approve", "reject"],
        approved_by=approvers,
        **_about(call),
    )


def repetition(state: State, call: Call) -> e.Event:
    """The user says whether a write of an earlier turn is to be made once more."""
    wait_id = f"question-again-{call.id}"
    if not (decided := _decided(state, wait_id)):
        shown = shorten(invocation(call.tool, call.args), 500)
        message = f"This has already been done: {shown}. Do it again?"
        facts = {"message": message, "decisions": ["approve", "reject", "answer"], **_about(call)}
        return _ask(state, wait_id, kind="question", **facts)
    if decided.decision == "approve" or (
        decided.decision == "answer" and is_assent(decided.text or "")
    ):
        return e.CallConfirmed(call=call.id, by=decided.by)
    said = f" They said: {dumps(decided.text)}" if decided.decision == "answer" else ""
    message = f"This was already done, and the user has not agreed to have it done again.{said}"
    return e.CallRefused(call=call.id, problem=Problem(code=NOT_AGAIN, message=message))


def letter_case(state: State, call: Call) -> e.Event:
    """Some identifiers are case-sensitive, so only a person can say whether it is another one."""
    wait_id = f"approval-key-{call.id}"
    if not (decided := _decided(state, wait_id)):
        message = (
            f"{call.tool} has already run with a key that differs from this one only in letter "
            "case. Approve only if this is about something else."
        )
        facts = {"message": message, "decisions": ["approve", "reject"], **_about(call)}
        return _ask(state, wait_id, kind="approval", **facts)
    if decided.decision == "approve":
        return e.CallConfirmed(call=call.id, by=decided.by)
    return e.CallRefused(call=call.id, problem=_no(decided, f"this call of {call.tool}"))


def question(state: State, call: Call) -> e.Event:
    wait_id = f"question-{call.id}"
    if not (decided := _decided(state, wait_id)):
        facts = {"message": call.args["question"], "decisions": ["answer", "reject"]}
        return _ask(state, wait_id, kind="question", task=call.task, **facts)
    if decided.decision == "answer":
        return e.ToolReturned(call=call.id, result={"answer": decided.text}, source="person")
    return e.CallRefused(call=call.id, problem=_no(decided, "the question"))


def clarification(state: State, asked: e.RouteUnclear, number: int) -> e.Event | Failure:
    """For a question that has no answer yet."""
    wait_id = f"question-route-{number}-{state.life.stop_at}"
    if decided := _decided(state, wait_id):
        return Failure(None, _no(decided, "the question"))
    facts = {"message": asked.question, "choices": asked.choices}
    return _ask(state, wait_id, kind="question", decisions=["answer", "reject"], **facts)


def review(state: State, task: Task, verified: e.Verified) -> e.Event | Failure | None:
    """None once it is approved."""
    number, agent = list(state.tasks).index(task.name), task.agent
    wait_id = f"review-{number}-{agent.steps}-{agent.setbacks.steps_before}"
    wait_id += f"-{state.life.stop_at}" if state.life.stop_at else ""  # A resumed run asks afresh.
    if not (decided := _decided(state, wait_id)):
        return _ask(
            state,
            wait_id,
            kind="review",
            message=f"The answer to '{task.name}' has passed its contract and awaits review.",
            decisions=["approve", "answer", "reject"],
            task=task.name,
            output=verified.output,
        )
    if decided.decision == "approve":
        return None
    if decided.decision == "answer":
        feedback = Problem(code="review", message=decided.text or "")
        return e.AnswerRejected(task=task.name, problems=[feedback])
    return Failure(task.name, _no(decided, f"the answer to '{task.name}'"))


def doubt(state: State, call: Invocation) -> e.Event | list[Command]:
    """In doubt: ask `reconcile`, and else a person. This wait never expires."""
    wait_id = f"doubt-{call.id}"
    if decided := _decided(state, wait_id):
        if decided.decision == "happened":
            return e.ToolReturned(call=call.id, result=decided.result, source="person")
        return did_not_happen(call.id, call.tool)
    if call.spec and call.spec.reconcile and not call.attempt.reconciled:
        return [ReconcileWrite(call.id, call.attempt.ended)]
    raised = call.attempt.ended and call.problem and call.problem.code != "executor_lost"
    # An answer has to account for a tied write, which it cannot while the outcome is unknown.
    tied = any(call.tool in t.spec.contract.tied_tools for t in state.tasks[call.task].lineage())
    if raised and call.spec and call.spec.on_error == "report" and not tied:
        return e.WriteUnknown(call=call.id)
    cause = call.problem.message if call.problem else ""
    waiting = Waiting(
        id=wait_id,
        kind="in_doubt",
        message=f"{cause} It may have happened, so it will not be tried again.",
        decisions=["happened", "not_happened"],
        **_about(call),
    )
    again = 0 < call.attempt.unsure <= len(_RECONCILE_PAUSES)
    wake_at = state.now + _RECONCILE_PAUSES[call.attempt.unsure - 1] if again else None
    return e.RunWaiting(waiting=waiting, wake_at=wake_at)


def did_not_happen(call: int, tool: str) -> e.ToolFailed:
    message = f"{tool} was interrupted and changed nothing. It can be called again."
    return e.ToolFailed(call=call, problem=Problem(code="not_happened", message=message))


def held_call(state: State, call: Invocation) -> e.Event:
    wait_id = f"held-{call.attempt.held_at}"
    if not (decided := _decided(state, wait_id)):
        facts = {"message": call.problem and call.problem.message, **_about(call)}
        return _ask(state, wait_id, kind="review", decisions=["retry", "reject"], **facts)
    if decided.decision == "retry":
        return e.CallReleased(call=call.id)
    return e.CallRefused(call=call.id, problem=_no(decided, f"this call of {call.tool}"))


def held_run(state: State, problem: Problem) -> e.Event:
    """A person can have the run try again. They cannot wave an answer past its contract."""
    wait_id = f"held-{state.life.held_at}"
    task = next((each for each in state.nodes.crew_tasks if not each.finished), None)
    if not (decided := _decided(state, wait_id)):
        return _ask(
            state,
            wait_id,
            kind="review",
            message=problem.message,
            decisions=["retry", "answer", "reject"],
            task=task and task.name,
        )
    if decided.decision in ("retry", "answer") or state.life.stop:
        return e.RunResumed(by=decided.by, text=decided.text)
    return e.StopRequested(reason=problem)
