"""What a task's rules can see: its own calls, its subtasks' and its context's. No sibling's."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, texts_in
from callsheet.contracts.built_in import BUILT_IN, RUN_PYTHON, SEARCH_KNOWLEDGE
from callsheet.contracts.memory import Origin
from callsheet.contracts.messages import CallRecord, Records
from callsheet.contracts.rules import paths
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


def context_of(state: State, task: Task) -> list[Task]:
    return [state.tasks[name] for name in state.definition.context_of(task.assignment.task)]


def _outputs(tasks: Sequence[Task]) -> JsonObject:
    return {t.given.brief.get("name", t.name): t.accepted.output for t in tasks if t.accepted}


def told_outputs(state: State, task: Task) -> JsonObject:
    """The outputs that go into a task's prompt. A delegate or a judge has only its brief."""
    if task.assignment.kind in ("delegate", "judge", "summary", "claim"):
        return {}
    context, contract = context_of(state, task), state.definition.tasks[task.assignment.task]
    if task.assignment.kind == "item" and contract.context is None:
        # Each item would otherwise be told the whole list.
        read = [path[1:2] for path in paths(contract.for_each or "") if path[0] == "context"]
        context = [each for each in context if [each.name] not in read]
    steps = [] if contract.for_each else task.given.after or task.body.parts
    return _outputs(context) | _outputs(steps)


def visible(state: State, task: Task) -> list[Call]:
    above = [call for each in task.lineage() for call in each.calls.own]
    earlier = [
        call for each in context_of(state, task) + task.given.after for call in each.calls.below
    ]
    return sorted({*task.calls.below, *above, *earlier}, key=lambda call: call.id)


def all_said(state: State) -> list[str]:
    if not (talk := state.memory.conversation):
        return state.said
    return [*([turn.said for turn in talk.turns] if talk.said is None else talk.said), *state.said]


def said_for_rules(state: State) -> list[str] | None:
    """All of it or nothing, since a rule that something was never said would hold on a part."""
    return None if state.memory.conversation and state.memory.conversation.lost else all_said(state)


def origins_of(state: State, task: Task) -> list[Origin]:
    """Where a fact may come from, the most trusted first. No model's words and no error count."""
    run_id, turns = (
        state.caller.run_id,
        state.memory.conversation.turns if state.memory.conversation else [],
    )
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


def records_of(state: State, task: Task, with_calls: bool = True) -> Records:
    calls: dict[int, CallRecord] = {}
    own = set(task.calls.below) if with_calls else set()
    for call in visible(state, task) if with_calls else ():
        if call.succeeded or call.refusal:
            # A repeated write is still one write, and a fresh read takes the old one's place.
            made = state.call(call.first) if call.first else call
            calls[call.first or call.renews or call.id] = CallRecord(
                id=made.id,
                task=task.name if made in own else made.task,  # It answers for its subtasks.
                tool=call.tool,
                args=call.args,
                result=call.result,
                refusal=call.problem,
                lacks=made.lacks,
                fallback=call.fallback,
            )
    return Records(
        input=state.input_of(task),
        user=state.caller.user,
        now=state.now,
        context=_outputs(context_of(state, task)),
        calls=list(calls.values()),
        said=said_for_rules(state) if state.definition.reads_said else [],
    )


def scope_for(state: State, task: Task, whole_only: bool = False) -> JsonObject:
    return scope_of(records_of(state, task), state.definition.tools, whole_only)


def scope_of(
    records: Records,
    tools: dict[str, ToolSpec],
    whole_only: bool = False,
    others: Container[int] = (),
) -> JsonObject:
    """With `whole_only`, as for a write, a partial result or a fallback is no result.

    `others` are the calls about something else, which only `calls` shows.
    """
    results: JsonObject = {}
    refusals: JsonObject = {}
    calls: dict[str, list[JsonObject]] = {name: [] for name in tools}
    for call in records.calls:
        unsound = whole_only and (call.lacks is not None or call.fallback)
        if not (call.refusal or unsound):
            calls.setdefault(call.tool, []).append({"args": call.args, "result": call.result})
        if call.id in others:
            continue
        if call.refusal:
            refusals[call.tool] = call.refusal.model_dump() | {"args": call.args}
        elif unsound:
            results.pop(call.tool, None)
        else:
            results[call.tool] = call.result
    return {
        "input": records.input,
        "user": records.user,
        "now": records.now,
        **({} if records.said is None else {"said": records.said}),
        "context": records.context,
        "results": results,
        "calls": calls,
        "refusals": refusals,
    }
