"""What the auditor is sent, beside the records, to check an answer's free text against."""

import re

from callsheet.contracts.messages import CallRecord, Grounds, Unmade
from callsheet.contracts.values import Json, as_text
from callsheet.engine.not_done import is_refusal, unaccounted
from callsheet.engine.records import all_said, visible
from callsheet.engine.state import Call, State, Task
from callsheet.roles.terms import claimable_tools

_MAY_NAME_SOMETHING = re.compile(r"\d|[A-Z]{5}")


def grounds_of(state: State, task: Task) -> Grounds | None:
    """None if there is nothing to check. What a coworker says is checked in its lead's answer."""
    if task.assignment.kind not in ("task", "item"):
        return None
    writes = claimable_tools(state.definition, task.assignment.task)
    if not (writes or _MAY_NAME_SOMETHING.search(as_text(task.answer))):
        return None
    calls = visible(state, task)
    return Grounds(
        said=all_said(state),
        texts=_texts(state, task, calls),
        earlier=[_record(each) for each in state.earlier if each.phase == "returned"],
        unmade=[Unmade(call=_record(c), refused=is_refusal(c)) for c in unaccounted(state, calls)],
    )


def _record(call: Call) -> CallRecord:
    fields = {"args": call.args, "result": call.result, "refusal": call.problem}
    return CallRecord(id=call.id, task=call.task, tool=call.tool, **fields)


def _texts(state: State, task: Task, calls: list[Call]) -> list[Json]:
    """The sources that the records lack."""
    talk, workers = state.conversation, {task, *(c.delegate for c in calls if c.delegate)}
    workers.update(task.parts or ())
    return [
        [talk.summary, talk.ids, *(turn.reply for turn in talk.turns)] if talk else [],
        [[fact.value, *(each.value for each in fact.conflicts)] for fact in state.facts or ()],
        [dict(p) for each in workers if each.briefing for p in each.briefing.passages],
        [each.text for decided in state.decisions.values() for each in decided if each.text],
        [call.problem.message for call in calls if call.problem],
        # A read that the runtime has made again is still what the model was shown.
        [state.call(call.renews).result for call in calls if call.renews],
        [call.result for call in task.hooks.values()],
    ]
