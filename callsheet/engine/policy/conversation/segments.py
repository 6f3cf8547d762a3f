"""What a run adds to its conversation: a segment of the thread, and the user's messages."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from callsheet.base.excerpts import brief
from callsheet.base.values import Json, as_text, dumps
from callsheet.contracts import events as e
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.chat.conversations import SUMMARY_CHARS, Conversation, Message
from callsheet.contracts.chat.segments import (
    Author,
    Carried,
    Dialogue,
    Mark,
    Opening,
    PastCall,
    Segment,
    Track,
)
from callsheet.contracts.memory import Summary, Write, WriteStatus
from callsheet.contracts.messages import Called, Responded, Turn
from callsheet.contracts.routes import MAX_MESSAGE
from callsheet.engine.codes import NOT_APPROVED
from callsheet.engine.narration import invocation
from callsheet.engine.policy import notices
from callsheet.engine.policy.conversation import thread
from callsheet.engine.policy.conversation.thread import TURN_CHARS
from callsheet.engine.policy.history.records import told_outputs
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.policy.model import context
from callsheet.engine.report import effects
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

TurnEvent = e.RunEnded | e.RunWaiting | e.WriteIntended


def messages(state: State) -> Conversation:
    """All that the user has said and been told in this run."""
    run, found = state.accepted, list[Message]()
    passed = len(state.said) if state.all_screened else state.memory.screened
    language = cache(lambda: notices.language_of(state))
    for number, (at, event) in enumerate(state.memory.dialogue):
        told: dict[str, Json] = {"role": "assistant"}
        match event:
            case e.ConversationRecalled():
                told = {"role": "user", "text": run.message or state.said[0]}
                told["replaces"] = run.replaces
            case e.Decided() if event.text and event.text in state.said[passed:]:
                continue
            case e.Decided():
                told = {"role": "staff", "by": event.by} if event.staff else {"role": "user"}
                told["text"] = event.text or notices.button_text(event.decision, language())
                told["decision"] = None if event.decision == "answer" else event.decision
            case e.RunWaiting(waiting=wait):
                text = notices.waiting_text(wait, language())
                text = masked_for(state, text) if wait.kind == "question" else text
                told |= {"text": text, "status": "waiting", "waiting_id": wait.id}
            case e.RunEnded():
                why = masked_for(state, event.reason.message) if event.reason else ""
                why = (
                    notices.stopped(state, event.status) if event.status in notices.STOPPED else why
                )
                told["text"] = why if event.output is None else as_text(event.output)
                told["status"] = event.status
        name = f"{run.run_id}-{number}" if number else run.run_id
        found.append(Message(id=name, run_id=run.run_id, crew=state.definition.name, at=at, **told))
    return Conversation(id=run.conversation or "", messages=found)


def segment(state: State, event: TurnEvent, mark: Mark, told: Conversation) -> Segment:
    """All since `mark`. `state` is as after the event.

    One is stored with a write's intent too, since after a crash the next turn may come first.
    """
    closed, own = state.calls.closed[mark.calls :], state.definition
    said = state.said if state.all_screened else state.said[: state.memory.screened]
    tasks = [t for t in state.nodes.crew_tasks if t.body.agent and thread.has_the_thread(state, t)]
    turns = {task.name: found for task in tasks if (found := _closed_turns(task))}
    under_way = [state.call(n) for n, call in state.calls.open.items() if call.tool in own.tools]
    undone = [state.call(n) for n in sorted(state.nodes.undos.calls)]
    return Segment(
        run_id=state.caller.run_id,
        at=state.now,
        author=Author(
            crew=own.name,
            definition=own.digest,
            scopes=_scopes(state),
            personal_data=own.crew.personal_data,
        ),
        dialogue=Dialogue(
            ids=[each.id for each in told.messages[mark.messages :] if each.role == "user"],
            said=[brief(each, MAX_MESSAGE) for each in said[mark.said :]],
            steps=[
                _step(state, call) for call in closed if call.tool in own.tools and not call.renews
            ],
            reply=brief(_reply(state, event), TURN_CHARS),
            cut=any(len(each) > MAX_MESSAGE for each in said[mark.said :]),
        ),
        tracks={
            name: _track(state, state.tasks[name], each, mark.turns.get(name, 0))
            for name, each in turns.items()
            if len(each) > mark.turns.get(name, 0)
        },
        calls=list(_records(closed)),
        writes=[_write(state, c) for c in dict.fromkeys([*closed, *under_way, *undone]) if c.acts],
        carried=_carried(state, tasks),
        mark=Mark(
            messages=len(told.messages),
            said=len(said),
            calls=len(state.calls.closed),
            turns={name: len(each) for name, each in turns.items()},
        ),
    )


def _scopes(state: State) -> list[str]:
    """Those of the tools that it has called, and of the earlier turns that it could repeat."""
    used = (state.definition.tools.get(name) for name in state.calls.allowed)
    scopes = {spec.scope for spec in used if spec and spec.scope}
    if (span := thread.span_of(state)).until:
        scopes |= {name for name, at in thread.view_of(state).scopes.items() if at >= span.start}
    return sorted(scopes)


def _reply(state: State, event: TurnEvent) -> Json:
    if isinstance(event, e.WriteIntended):
        return "(interrupted)"
    if isinstance(event, e.RunWaiting):
        return f"(waiting) {event.waiting.message}"
    if event.status in ("completed", "degraded") and event.output not in (None, ""):
        return event.output
    made = ", ".join(each.tool for each in effects(state))
    why = event.reason.message if event.reason else ""
    return f"({event.status}{made and f', after {made}'}) {why}".strip()


def _closed_turns(task: Task) -> list[Turn]:
    """Without a last reply whose calls have no results yet."""
    turns = task.agent.turns
    return turns[:-1] if turns and isinstance(turns[-1], Called) else turns


def _track(state: State, task: Task, turns: list[Turn], stored: int) -> Track:
    """A result that had to be cut stays so, and a later turn cannot read on in it."""
    turns = turns[stored:]
    if cut := task.agent.view.cut:
        turns = [
            each.model_copy(update={"response": brief(each.response, cut.result_chars)})
            if isinstance(each, Responded) and each.within(cut.result_chars) is not each
            else each
            for each in turns
        ]
    if stored:
        return Track(turns=turns)
    recalled = context.recalled_for(state, task.agent)
    opening = Opening(
        input=state.input_of(task), context=told_outputs(state, task), recalled=recalled
    )
    return Track(opening=opening, turns=turns)


def _step(state: State, call: Call) -> str:
    asked = brief(invocation(call.tool, call.args), TURN_CHARS // 4)
    return f"{asked} gave {brief(context.response_to(state, call), TURN_CHARS)}"


def _records(calls: list[Call]) -> Iterator[PastCall]:
    for call in calls:
        if call.spec and call.tool not in BUILT_IN and (call.phase == "returned" or call.refusal):
            yield PastCall(
                id=call.id,
                task=call.task,
                tool=call.tool,
                args=call.args,
                result=call.result,
                refusal=call.problem,
                lacks=call.lacks,
                fallback=call.fallback,
                ids=_ids(call),
            )


def _ids(call: Call) -> list[str]:
    target = call.spec.profile.subject(call.args).target if call.spec else {}
    return [value for values in target.values() for value in values]


def _write(state: State, call: Call) -> Write:
    """Arguments stay exact, to be compared."""
    result = (
        call.result if len(dumps(call.result)) <= TURN_CHARS else brief(call.result, TURN_CHARS)
    )
    changes = call.spec and call.spec.profile.action not in ("read", "send")
    return Write(
        call=call.id,
        tool=call.tool,
        args=call.args,
        status="not_made" if call.id in state.nodes.undos.calls else _status(call),
        result=result,
        changes=_ids(call) if changes else None,
    )


def _status(call: Call) -> WriteStatus:
    match call.phase:
        case "returned":
            return "returned"
        case "unknown" | "in_doubt" | "intended":
            return "unknown"
        case "allowed" | "held":
            return "asked" if call.permit.consent.is_due else "pending"
    turned_down = call.permit.approvals and call.problem and call.problem.code in NOT_APPROVED
    return "rejected" if turned_down else "not_made"


def _carried(state: State, tasks: list[Task]) -> Carried:
    """Only the run's first cut lasts, so that one long turn does not cost the rest its past."""
    cut = state.memory.cuts[:2][-1]
    text, said = thread.written_summary(state, cut.first), state.accepted.message
    return Carried(
        cut=cut if cut.first or cut.whole else None,
        summary=Summary(text=brief(text, SUMMARY_CHARS), covers=cut.first, at=state.now)
        if text
        else None,
        roles={task.name: task.assignment.role for task in tasks if task.assignment.role},
        message=next((k for k, v in state.input.items() if said and v == said), None),
        replaced=thread.span_of(state).replaced,
    )
