"""What a task's rules can see: its own calls, its subtasks' and its context's. No sibling's.

All tasks see the calls that were recalled from earlier turns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, texts_in
from callsheet.contracts.built_in import BUILT_IN, RUN_PYTHON, SEARCH_KNOWLEDGE
from callsheet.contracts.flows import ERROR, PREVIOUS, SCHEDULED_AT
from callsheet.contracts.history import CallRecord, History, ToolHistory
from callsheet.contracts.memory import Origin
from callsheet.contracts.messages import Records
from callsheet.contracts.rules import paths
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.conversation import thread
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


def context_of(state: State, task: Task) -> list[Task]:
    """The tasks in this one's `context`, and any that have handled their failures."""
    names, prefix = task.definition.context_of(task.assignment.task), task.scope.prefix
    tasks = [state.tasks[prefix + name] for name in names]
    if not state.nodes.failures:
        return tasks
    return [each for first in tasks for each in first.with_handlers()]


def _outputs(tasks: Sequence[Task]) -> JsonObject:
    return {
        t.given.brief.get("name", t.assignment.task): t.accepted.output for t in tasks if t.accepted
    }


def told_outputs(state: State, task: Task) -> JsonObject:
    """The outputs that go into a task's prompt. A delegate or a judge has only its brief."""
    if task.assignment.kind in ("delegate", "judge", "summary", "claim"):
        return {}
    context, contract = context_of(state, task), task.definition.tasks[task.assignment.task]
    if task.assignment.kind == "item" and contract.context is None:
        # Each item would otherwise be told the whole list.
        read = [path[1:2] for path in paths(contract.for_each or "") if path[0] == "context"]
        context = [each for each in context if [each.assignment.task] not in read]
    steps = [] if contract.for_each else task.given.after or task.body.parts
    added = {k: v for k in (PREVIOUS, ERROR) if (v := task.given.item.get(k)) is not None}
    return _outputs(context) | _outputs(steps) | added


def visible(state: State, task: Task) -> list[Call]:
    above = [call for each in task.lineage() for call in each.calls.own]
    earlier = [
        call for each in context_of(state, task) + task.given.after for call in each.calls.below
    ]
    return sorted({*task.calls.below, *above, *earlier}, key=lambda call: call.id)


def all_said(state: State) -> list[str]:
    segments = thread.view_of(state).back(thread.span_of(state), 0) if state.memory.cuts else ()
    return [*(text for each in list(segments)[::-1] for text in each.dialogue.said), *state.said]


def said_for_rules(state: State) -> list[str] | None:
    """All of it or nothing, since a rule that something was never said would hold on a part."""
    if not (recalled := state.memory.conversation):
        return state.said
    earlier = [turn.said for turn in recalled.turns] if recalled.said is None else recalled.said
    return None if recalled.lost else [*earlier, *state.said]


def origins_of(state: State, task: Task) -> list[Origin]:
    """Where a fact may come from, the most trusted first. No model's words and no error count."""
    run_id, turns = state.caller.run_id, thread.recent(state)[0]
    said = [(run_id, 0, state.said[0]), *((run_id, *each) for each in state.memory.answers.items())]
    said += [(turn.run_id, 0, turn.said) for turn in reversed(turns)]
    origins = [Origin(source="user", run_id=run, event=at, texts=[text]) for run, at, text in said]
    for call in reversed(visible(state, task)):
        own = call.tool in (*BUILT_IN, RUN_PYTHON.name) and call.tool != SEARCH_KNOWLEDGE.name
        error = isinstance(call.result, dict) and call.result.get("error")
        if call.phase == "returned" and not (own or error or call.fallback):
            texts = list(texts_in(call.result))
            origins.append(
                Origin(source="tool", run_id=run_id, event=call.attempt.closed_at, texts=texts)
            )
    return origins


class TaskHistory:
    """A task's history, brought up to date with the calls that have closed since it was read."""

    def __init__(self, state: State, task: Task, calls: list[Call] | None = None) -> None:
        self._task, self._earlier = task, {*context_of(state, task), *task.given.after}
        self._read = len(state.calls.closed)
        self._recalled = 0
        self._records: dict[tuple[float, int], CallRecord] = {}
        self._history = History()
        calls = visible(state, task) if calls is None else calls
        self._add(state, [*self._newly_recalled(state), *calls])

    def current(self, state: State) -> History:
        closed, self._read = state.calls.closed[self._read :], len(state.calls.closed)
        seen = (call for call in closed if self._sees(state.tasks[call.task]))
        self._add(state, [*self._newly_recalled(state), *sorted(seen, key=lambda call: call.id)])
        return self._history

    def _newly_recalled(self, state: State) -> list[Call]:
        known, self._recalled = self._recalled, len(recalled := state.calls.recalled)
        return list(recalled.values())[known:] if known < self._recalled else []

    def _sees(self, owner: Task) -> bool:
        above = set(owner.lineage())
        related = self._task in above or owner in self._task.lineage()
        return related or not above.isdisjoint(self._earlier)

    def _add(self, state: State, calls: list[Call]) -> None:
        records, appended = self._records, True
        for call in (each for each in calls if each.succeeded or each.refusal or each.id < 0):
            # A repeated write is still one write, and a fresh read takes the old one's place.
            number = call.first or call.renews or call.id
            earlier = state.memory.calls[number].earlier if number < 0 else None
            place = (earlier.at, earlier.call) if earlier else (math.inf, number)
            appended = appended and place > next(reversed(records), (0, 0))
            records[place] = state.memory.calls.get(call.id) or self._record(state, call)
            if appended:
                self._history.add(records[place])
        if not appended:
            self._records = dict(sorted(records.items()))
            self._history = History(self._records.values())

    def _record(self, state: State, call: Call) -> CallRecord:
        made = state.call(call.first) if call.first else call
        call.record = call.record or CallRecord(
            id=made.id,
            task=made.task,
            tool=call.tool,
            args=call.args,
            result=call.result,
            refusal=call.problem,
            lacks=made.lacks,
            fallback=call.fallback,
        )
        name = self._task.name
        for_a_subtask = made.task != name and self._is_above(state.tasks[made.task])
        return call.record.model_copy(update={"task": name}) if for_a_subtask else call.record

    def _is_above(self, task: Task) -> bool:
        return task.parent is not None and self._task in task.parent.lineage()


def _history_of(state: State, task: Task) -> History:
    task.calls.history = task.calls.history or TaskHistory(state, task)
    return task.calls.history.current(state)


def records_of(state: State, task: Task, only: TaskHistory | None = None) -> Records:
    """Valid until the next event. `frozen_records_of` gives a copy that stays as it is."""
    history = only.current(state) if only else _history_of(state, task)
    records = frozen_records_of(state, task, with_calls=False)
    vars(records).update(calls=history.calls, history=history)
    return records


def frozen_records_of(state: State, task: Task, with_calls: bool = True) -> Records:
    return Records(
        input=(given := state.input_of(task)),
        scheduled_at=given.get(SCHEDULED_AT) if task.definition.crew.schedule else None,
        user=state.caller.user,
        now=state.now,
        context=_outputs(context_of(state, task)),
        calls=_history_of(state, task).calls if with_calls else [],
        said=said_for_rules(state) if state.definition.reads_said else [],
    )


def scope_for(state: State, task: Task) -> JsonObject:
    return scope_of(records_of(state, task), state.definition.tools)


def scope_of(
    records: Records,
    tools: dict[str, ToolSpec],
    whole_only: bool = False,
    is_other: Callable[[CallRecord], object] | None = None,
    every_turn: bool = False,
) -> JsonObject:
    """With `whole_only`, as for a write, a partial result or a fallback is no result.

    `is_other` picks out the calls about something else, which only `calls` shows. A tool's rules
    see `every_turn`. A task's see, of earlier turns, only the `results` that still stand.
    """

    def latest(calls: list[CallRecord]) -> CallRecord | None:
        seen = (c for c in reversed(calls) if every_turn or not c.earlier or c.earlier.stands)
        return next((c for c in seen if not (is_other and is_other(c))), None)

    results: JsonObject = {}
    refusals: JsonObject = {}
    calls: dict[str, list[JsonObject]] = {name: [] for name in tools}
    for name, history in records.history.tools.items():
        calls[name] = history.listed_whole if whole_only else history.listed
        if records.history.earlier and not every_turn:
            own = ToolHistory(each for each in history.calls if not each.earlier)
            calls[name] = own.listed_whole if whole_only else own.listed
        if (call := latest(history.made)) and (call.whole or not whole_only):
            results[name] = call.result
        if (call := latest(history.refused)) and call.refusal:
            refusals[name] = call.refusal.model_dump() | {"args": call.args}
    return {
        "input": records.input,
        "user": records.user,
        "now": records.now,
        **({} if records.said is None else {"said": records.said}),
        **({SCHEDULED_AT: records.scheduled_at} if records.scheduled_at else {}),
        "context": records.context,
        "results": results,
        "calls": calls,
        "refusals": refusals,
    }
