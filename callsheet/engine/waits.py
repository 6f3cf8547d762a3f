"""The one way to wait, and what follows from each kind of decision."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject, dumps
from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting
from callsheet.engine.commands import Await, ReconcileWrite
from callsheet.engine.node import Failure, Step, owner_of
from callsheet.engine.open_waits import Note, Owner
from callsheet.engine.policy import budget
from callsheet.engine.policy.calls.consent import is_assent
from callsheet.engine.policy.conversation import receipts
from callsheet.engine.policy.writes import ordering
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.invocation import Invocation
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_RECONCILE_PAUSES = (5, 15, 60, 300, 1800, 3600, 6 * 3600)
# What can happen to a wait's owner without making the wait needless.
_DURING_A_WAIT = frozenset(
    {
        e.RunClaimed,
        e.LedgerRecalled,
        e.CallsRecalled,
        e.RunWaiting,
        e.WaitOpened,
        e.TimeReached,
        e.Decided,
    }
    | {e.StopRequested, e.WriteInDoubt, e.ReconcileUnsure, e.Listening}
)


def wait(state: State, owner: Owner, waiting: Waiting, wake_at: float | None) -> Step:
    """Open the wait, unless it is open already. Its owner's next step comes by `wake_at`."""
    opened = e.WaitOpened(waiting=waiting, owner=owner, wake_at=wake_at)
    return [Await()] if state.waits.is_open(opened, state.now) else opened


def apply(state: State, event: e.WaitOpened | e.RunWaiting | e.Decided) -> None:
    waits = state.waits
    if isinstance(event, e.WaitOpened):
        waits.add(event)
        if (call := state.writes.under_way) and call.id == event.owner:
            ordering.stand_aside(state, call)
    elif isinstance(event, e.Decided):
        _keep_note(state, event)
        waits.decide(event)
        _wake(state, asked := waits.asked[event.waiting_id])
        if asked.for_the_user and event.by:
            _apply_user_reply(state, asked, event)
    elif event.waiting.id in waits.decided or event.waiting.id not in waits.open:
        waits.close(None)  # Format 1 had one wait at a time, and no event that opened it.
        waits.add(e.WaitOpened(waiting=event.waiting))


def _keep_note(state: State, decided: e.Decided) -> None:
    """The text of a rejection is already in its problem, and an answer is passed on as one."""
    opened, text = state.waits.open.get(decided.waiting_id), (decided.text or "").strip()
    if not (opened and text) or opened.waiting.for_the_user:
        return
    if decided.decision not in ("reject", "answer"):
        state.waits.notes.setdefault(opened.owner, []).append(Note(opened.waiting.task or "", text))


def _apply_user_reply(state: State, asked: Waiting, decided: e.Decided) -> None:
    """A plain yes says nothing new. In a conversation, each message has a budget of its own."""
    text, task = decided.text or "", state.tasks.get(asked.task or "")
    if asked.kind == "question":
        # A rejection's words reach the task too, so they have to pass the screen as well.
        news = decided.decision == "answer" or bool(text and task)
    else:
        news = bool(text) and decided.decision != "approve" and not is_assent(text, asked.calls)
    if news:
        state.memory.answers[state.lifecycle.length] = text
    if task and state.accepted.conversation:
        budget.renew(state)
        task.payer.allowance.spent = 0
        if agent := task.body.agent:
            agent.retry.steps_before = agent.steps
            agent.retry.warned.pop(budget.WRAP_UP, None)
        for each in task.lineage() if news else ():
            each.calls.withdrawn.clear()


def follow(state: State, event: e.Event) -> None:
    """After any event: end the waits that it has settled, and wake the tasks that are due."""
    owners: list[Owner] = []
    if isinstance(event, e.RunEnded):
        owners = list(state.waits.owned)
    elif isinstance(event, e.StopRequested):  # A call's wait ends as the call is wound down.
        owners = [each for each in state.waits.owned if isinstance(each, str)]
    elif type(event) not in _DURING_A_WAIT:
        owners = [None, owner_of(event)]
    for owner in owners:
        close(state, owner)
    for each in state.waits.due(state.now):
        _wake(state, each)


def close(state: State, owner: Owner) -> None:
    for each in state.waits.close(owner):
        state.waits.ended_at = state.lifecycle.length
        _wake(state, each)


def _wake(state: State, waiting: Waiting) -> None:
    for task in state.tasks[waiting.task].lineage() if waiting.task in state.tasks else ():
        if wake := state.waits.parked.pop(task.name, None):
            wake()


def ask(state: State, owner: Owner, wait_id: str, **facts: Json) -> Step:
    """Wait for a person. A wait keeps the expiry that it was first given."""
    task = state.tasks.get(facts.get("task") or "")
    limit = (task and task.definition.crew.wait_seconds) or state.definition.crew.wait_seconds
    expires = state.now + limit if limit else None
    if wait_id in state.waits.open:
        expires = state.waits.asked[wait_id].expires
    if expires is not None and expires <= state.now:
        return e.Decided(waiting_id=wait_id, decision="expired", by=None)
    return wait(state, owner, Waiting(id=wait_id, expires=expires, **facts), expires)


def decision_on(state: State, wait_id: str) -> e.Decided | None:
    return state.waits.decisions.get(wait_id, [None])[0]


def _about(state: State, call: Invocation) -> JsonObject:
    tool = state.definition.function_names.get(call.tool, call.tool)
    return {"task": call.task, "tool": tool, "args": call.args}


def _no(decided: e.Decided, what: str) -> Problem:
    if decided.decision == "expired":
        return Problem(code="expired", message=f"Nobody decided on {what} in time.")
    return Problem(
        code="rejected", message=f"A person rejected {what}. {decided.text or ''}".strip()
    )


def approval(state: State, call: Call) -> Step:
    """Wait for a call's approval, which covers this one call with exactly these arguments."""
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
    given = (each for each in state.waits.decisions.get(wait_id, ()) if each.text)
    notes = "".join(f" {each.by} approved it with the note {dumps(each.text)}." for each in given)
    return ask(
        state,
        call.id,
        wait_id,
        kind="approval",
        message=f"{call.tool} needs the approval of {who}{why}.{notes}",
        decisions=["approve", "reject"],
        approved_by=approvers,
        **_about(state, call),
    )


def letter_case(state: State, call: Call) -> Step:
    """Some identifiers are case-sensitive, so only a person can say whether it is another one."""
    wait_id = f"approval-key-{call.id}"
    if not (decided := decision_on(state, wait_id)):
        message = (
            f"{call.tool} has already run with a key that differs from this one only in letter "
            "case. Approve only if this is about something else."
        )
        facts = {"message": message, "decisions": ["approve", "reject"], **_about(state, call)}
        return ask(state, call.id, wait_id, kind="approval", **facts)
    if decided.decision == "approve":
        return e.CallConfirmed(call=call.id, by=decided.by)
    return e.CallRefused(call=call.id, problem=_no(decided, f"this call of {call.tool}"))


def question(state: State, call: Call) -> Step:
    wait_id = f"question-{call.id}"
    if not (decided := decision_on(state, wait_id)):
        text = call.args["question"]
        done = receipts.missing_from(state, text)
        facts = {"message": f"{done}\n{text}" if done else text, "decisions": ["answer", "reject"]}
        return ask(state, call.id, wait_id, kind="question", task=call.task, **facts)
    if decided.decision == "answer":
        whose = {"from": "staff, for the user"} if decided.staff else {}
        return e.ToolReturned(
            call=call.id, result={"answer": decided.text} | whose, source="person"
        )
    return e.CallRefused(call=call.id, problem=_no(decided, "the question"))


def clarification(state: State, asked: e.RouteUnclear, number: int) -> Step:
    """For a question that has no answer yet."""
    wait_id = f"question-route-{number}-{state.lifecycle.stop_at}"
    if decided := decision_on(state, wait_id):
        unscreened = {"text": None}  # The next turn's model is told why this run ended.
        return Failure(None, _no(decided.model_copy(update=unscreened), "the question"))
    facts = {"message": asked.question, "choices": asked.choices}
    return ask(state, None, wait_id, kind="question", decisions=["answer", "reject"], **facts)


def review(state: State, task: Task, verified: e.Verified) -> Step | None:
    """None once it is approved."""
    before = agent.retry.steps_before if (agent := task.body.agent) else 0
    wait_id = f"review-{task.number}-{task.turn}-{before}"
    if state.lifecycle.stop_at:  # A resumed run asks afresh.
        wait_id += f"-{state.lifecycle.stop_at}"
    if not (decided := decision_on(state, wait_id)):
        return ask(
            state,
            task.name,
            wait_id,
            kind="review",
            message=f"The answer to '{task.name}' has passed its contract and awaits review.",
            decisions=["approve", "answer", "reject"] if agent else ["approve", "reject"],
            task=task.name,
            output=verified.output,
        )
    if decided.decision == "approve":
        return None
    if decided.decision == "answer":
        feedback = Problem(code="review", message=decided.text or "")
        return e.AnswerRejected(task=task.name, problems=[feedback])
    return Failure(task.name, _no(decided, f"the answer to '{task.name}'"))


def doubt(state: State, call: Invocation) -> Step:
    """In doubt: ask `reconcile`, and else a person. This wait never expires."""
    wait_id = f"doubt-{call.id}"
    if decided := decision_on(state, wait_id):
        if decided.decision == "happened":
            return e.ToolReturned(call=call.id, result=decided.result, source="person")
        return did_not_happen(call.id, _about(state, call)["tool"], by_person=True)
    attempt, again_at = call.attempt, None
    if 0 < attempt.unsure <= len(_RECONCILE_PAUSES):
        again_at = attempt.unsure_at + _RECONCILE_PAUSES[attempt.unsure - 1]
    due = not attempt.reconciled or (again_at is not None and again_at <= state.now)
    if call.spec and call.spec.reconcile and due:
        return [ReconcileWrite(call.id, call.attempt.ended)]
    raised = call.attempt.ended and call.problem and call.problem.code != "executor_lost"
    # An answer has to account for a tied write, which it cannot while the outcome is unknown.
    tied = any(call.tool in t.spec.contract.tied_tools for t in state.tasks[call.task].lineage())
    tied = tied or (state.definition.undoes and call.tool in state.definition.tools)  # So has undo.
    if raised and call.spec and call.spec.on_error == "report" and not tied:
        return e.WriteUnknown(call=call.id)
    cancelled = state.lifecycle.stop and state.lifecycle.stop.status == "cancelled"
    if attempt.given_up and cancelled and not state.definition.undoes:
        return e.WriteUnknown(call=call.id)
    cause = call.problem.message if call.problem else ""
    waiting = Waiting(
        id=wait_id,
        kind="in_doubt",
        message=f"{cause} It may have happened, so it will not be tried again.",
        decisions=["happened", "not_happened"],
        **_about(state, call),
    )
    return wait(state, call.id, waiting, again_at if call.spec and call.spec.reconcile else None)


def is_denied(state: State, call: Invocation) -> bool:
    """Whether a person has said that it did not happen."""
    decided = decision_on(state, f"doubt-{call.id}")
    return bool(decided and decided.decision == "not_happened")


def did_not_happen(call: int, tool: str, by_person: bool = False) -> e.ToolFailed:
    message = f"{tool} was interrupted and{', a person says,' * by_person} changed nothing."
    problem = Problem(code="not_happened", message=message, advice="It can be called again.")
    return e.ToolFailed(call=call, problem=problem)


def held_call(state: State, call: Invocation) -> Step:
    wait_id = f"held-{call.attempt.held_at}"
    if not (decided := decision_on(state, wait_id)):
        facts = {"message": call.problem and call.problem.message, **_about(state, call)}
        return ask(state, call.id, wait_id, kind="review", decisions=["retry", "reject"], **facts)
    if decided.decision == "retry":
        return e.CallReleased(call=call.id)
    tool = _about(state, call)["tool"]
    return e.CallRefused(call=call.id, problem=_no(decided, f"this call of {tool}"))


def escalation(state: State, task: Task, failure: Failure) -> Step:
    """A person can have the task try again. They cannot wave an answer past its contract."""
    wait_id = f"held-{task.number}-{task.allowance.resumed_at}"
    if not (decided := decision_on(state, wait_id)):
        choices = ["retry", "answer", "reject"] if task.body.agent else ["retry", "reject"]
        facts = {"message": failure.problem.message, "decisions": choices}
        return ask(state, task.name, wait_id, kind="review", task=task.name, **facts)
    if decided.decision in ("retry", "answer"):
        return e.TaskResumed(task=task.name, by=decided.by, text=decided.text)
    return Failure(task.name, failure.problem)


def held_run(state: State, problem: Problem) -> Step:
    """A run that cannot go on by itself waits for a person to retry or reject it."""
    wait_id = f"held-{state.lifecycle.held_at}"
    task = next((each for each in state.nodes.crew_tasks if not each.finished), None)
    if not (decided := decision_on(state, wait_id)):
        return ask(
            state,
            None,
            wait_id,
            kind="review",
            message=problem.message,
            decisions=["retry", "answer", "reject"],
            task=task and task.name,
        )
    if decided.decision in ("retry", "answer") or state.lifecycle.stop:
        return e.RunResumed(by=decided.by, text=decided.text)
    return e.StopRequested(reason=problem)
