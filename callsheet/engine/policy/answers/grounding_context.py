"""What the auditor is sent, beside the records, to check an answer's free text against."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from callsheet.base.values import Json, as_text
from callsheet.contracts.built_in import CANCEL_WAITING
from callsheet.contracts.chat.segments import Segment
from callsheet.contracts.history import CallRecord
from callsheet.contracts.messages import Answered, GroundingContext, Unmade
from callsheet.engine.policy.conversation import thread, withdrawal
from callsheet.engine.policy.history.records import context_of, visible
from callsheet.engine.policy.writes.not_done import is_refusal, unaccounted
from callsheet.engine.state import State
from callsheet.roles.agents import changes_among, claimable_tools

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_RECENT_WRITES, _SEARCHED_WRITES = 10, 100
_DIGIT = re.compile(r"\d")
_ID = re.compile(r"(?<![\w$-])[A-Za-z]+[-_]?\d+(?![\w-]|[.,/]\d)")


def grounding_for(state: State, task: Task, draft: str = "") -> GroundingContext | None:
    """None if there is nothing to check. What a coworker says is checked in its lead's answer."""
    if task.assignment.kind not in ("task", "item"):
        return None
    outer = list(_before_its_crew(state, task))
    tools = state.definition.tools
    outer_tools = {n: tools[n] for t in outer for n in t.definition.tools_of(t.assignment.task)}
    writes = claimable_tools(task.definition, task.assignment.task) or changes_among(outer_tools)
    answer = draft or as_text(task.agent.answer)
    if not (writes or _names_something_new(state, answer)):
        return None
    calls, before = visible(state, task), thread.bearing_on(state, answer)
    known = [c.record for each in before for c in each.calls if not c.refusal]
    theirs = [call for each in outer for call in each.calls.below]
    made = [_record(call) for call in theirs if call.phase == "returned" and call.tool in tools]
    calls += theirs
    changes = changes_among(outer_tools)
    return GroundingContext(
        replaced=not draft
        and not any(
            isinstance(turn, Answered) and turn.answer == task.agent.answer
            for turn in task.agent.turns[-1:]
        ),
        said=[*(text for each in before for text in each.dialogue.said), *state.said],
        texts=[*_texts(state, task, calls), *map(_told, before)],
        earlier=[
            *map(_record, _spoken_of(_standing(state.writes.earlier), known)),
            *(c for c in made if c.tool in changes),
        ],
        known=[c for c in known if c.tool not in tools or tools[c.tool].effect == "read"]
        + [c for c in made if c.tool not in changes],
        unmade=[Unmade(call=_record(c), refused=is_refusal(c)) for c in unaccounted(state, calls)],
        tried=_tried(state, calls) if writes else [],
        withdrawable=CANCEL_WAITING.name in task.tools and bool(withdrawal.waiting(state, task)),
        outer_tools=outer_tools,
        outer_evidence=any(each.spec.contract.tied_tools for each in outer),
    )


def _before_its_crew(state: State, task: Task) -> Iterator[Task]:
    """The context of each task whose child crew it is in. Its answer can speak of their work."""
    for inner, parent in pairwise(task.lineage()):
        if inner.scope is not parent.scope:
            yield from context_of(state, parent)


def _tried(state: State, calls: list[Call]) -> list[CallRecord]:
    """Even one that was followed by a success about the same record can be claimed in its place."""
    found = [_record(c) for c in calls if c.acts and c.phase in ("refused", "failed", "unknown")]
    if not thread.span_of(state).until:
        return found
    lines = islice(reversed(thread.view_of(state).ledger.values()), _SEARCHED_WRITES)
    return found + [
        CallRecord(id=0, task="", tool=write.tool, args=write.args, result=None)
        for write in (each.write for each in lines)
        if write.status != "returned"
    ]


def _names_something_new(state: State, answer: str) -> bool:
    """Most answers have no digit, or only the ids that the request gave."""
    if not _DIGIT.search(answer):
        return False
    given = set(_ID.findall(state.said[0]))
    return bool(_DIGIT.search(_ID.sub(lambda id: "" if id[0] in given else id[0], answer)))


def _standing(writes: list[Call]) -> list[Call]:
    """Those that were made, without a setting that one in doubt may have replaced since."""
    made: list[Call] = []
    for call in writes:
        if call.phase == "returned":
            made.append(call)
        elif call.phase == "unknown" and (spec := call.spec) and spec.profile.action == "set":
            same = call.subject(spec).same_thing
            made = [c for c in made if not (c.tool == call.tool and same(c.subject(spec)))]
    return made


def _spoken_of(writes: list[Call], known: list[CallRecord]) -> list[Call]:
    """Each tool's last ones, and those of the turns that the answer bears on."""
    counts, kept = Counter[str](), list["Call"]()
    for call in reversed(writes):
        counts[call.tool] += 1
        recent = counts[call.tool] <= _RECENT_WRITES
        if recent or any(each.tool == call.tool and each.args == call.args for each in known):
            kept.append(call)
    return kept[::-1]


def _told(segment: Segment) -> Json:
    """Of history that is not on record, only the user's words, which they could send again."""
    told = segment.dialogue
    theirs = [each.text for each in told.history if each.role == "user"]
    return [told.reply, theirs, [] if segment.calls else told.steps]


def _record(call: Call) -> CallRecord:
    fields = {"args": call.args, "result": call.result, "refusal": call.problem}
    return CallRecord(id=call.id, task=call.task, tool=call.tool, **fields)


def _texts(state: State, task: Task, calls: list[Call]) -> list[Json]:
    """The sources that the records lack."""
    workers = {task, *(c.delegate for c in calls if c.delegate)}
    workers.update(task.body.parts)
    briefings = [each.agent.view.briefing for each in workers]
    return [
        [[fact.value, *(each.value for each in fact.conflicts)] for fact in state.memory.facts],
        [dict(p) for each in briefings if each for p in each.passages],
        [each.text for decided in state.waits.decisions.values() for each in decided if each.text],
        [call.problem.message for call in calls if call.problem],
        # A read that the runtime has made again is still what the model was shown.
        [state.call(call.renews).result for call in calls if call.renews],
        [call.result for call in state.calls.functions.values() if call.task == task.name],
    ]
