"""Which writes an undo stands for, and which are left.

A role chooses its own calls, so its task's undo is run for each write that its arguments name.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, follow
from callsheet.contracts import events as e, rules
from callsheet.engine.state import State
from callsheet.roles.agents import changing_tools

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


def subtree(tasks: Iterable[Task]) -> Iterator[Task]:
    """The tasks and all below them, without undos, which go on whatever else stops."""
    for task in tasks:
        if task.assignment.kind != "undo":
            yield task
            yield from subtree(task.subtasks)


def work_of(task: Task) -> list[Task]:
    """The task and its subtasks, without its undos and its `on_error` handler."""
    return [task, *subtree(each for each in task.subtasks if each is not task.handler)]


def undoable(tasks: Iterable[Task], has_acted: Callable[[Task], object]) -> Iterator[Task]:
    """A task's own undo stands for those of the tasks inside it, and not for its handler's."""
    for task in tasks:
        if task.tree.undo and has_acted(task):
            yield task
            yield from undoable(filter(None, [task.handler]), has_acted)
        else:
            yield from undoable(task.subtasks, has_acted)


def undoers(task: Task) -> list[Task]:
    return [each for each in task.subtasks if each.assignment.kind == "undo"]


def writes_of(task: Task) -> list[Call]:
    """The task's writes that happened, in their order."""
    work = {each.name for each in work_of(task)}
    made = (call for call in task.calls.changes if call.task in work)
    return [call for call in made if call.phase == "returned" and not call.only_looks]


def untried(state: State, task: Task) -> list[Call]:
    """Its writes for which no undo has been started."""
    return [call for call in writes_of(task) if call.id not in state.nodes.undos.tried]


def in_effect(state: State, calls: Iterable[Call]) -> list[Call]:
    """Those that were made or may have been, and have not been undone."""
    undone = state.nodes.undos.calls
    return [c for c in calls if c.phase in ("returned", "unknown") and c.id not in undone]


def standing(state: State, tasks: Iterable[Task]) -> list[Call]:
    """The tasks' own writes that are in effect or may be, in their order. No undo's are listed."""
    made = (c for task in tasks if task.assignment.kind != "undo" for c in task.calls.own)
    found = [call for call in in_effect(state, made) if call.acts and not call.only_looks]
    return sorted(found, key=lambda call: call.attempt.closed_at)


def is_message(call: Call) -> bool:
    return call.spec is not None and call.spec.profile.only_tells(call.subject(call.spec))


def matters(call: Call) -> bool:
    """Whether it may be wrong to undo the work before this write, while the write stands."""
    return call.spec is not None and call.spec.impact != "low" and not is_message(call)


def is_waived(state: State, undoer: Task) -> bool:
    """Whether it is a skipped undo that was due only to a stop, which a resume has since ended."""
    ended = state.nodes.undos.ended.get(undoer.name)
    if not ended or ended.undone or state.lifecycle.stop:
        return False
    return not any(
        task.parent and task.parent.phase == "failed" and task is not task.parent.handler
        for task in undoer.lineage()
    )


def read_by_undo(task: Task) -> list[list[str]]:
    undo = task.spec.contract.undo
    return [path for each in (undo.args.values() if undo else ()) for path in rules.paths(each)]


def _named(task: Task) -> dict[str, bool]:
    """The role's writes that its undo reads, and whether it reads all calls of each at once."""
    named: dict[str, bool] = {}
    sources = [pair for o in task.spec.contract.endings.values() for pair in o.sources.items()]
    for name, *rest in read_by_undo(task):
        found = [(rest[0], name == "calls")] if rest and name in ("results", "calls") else []
        if name == "output":
            found = [(each.tool, each.every) for key, each in sources if rest[:1] in ([], [key])]
        for tool, every in found:
            named[tool] = every or named.get(tool, False)
    own = changing_tools(task.definition, task.assignment.task)
    return {tool: every for tool, every in named.items() if tool in own}


def next_for_a_role(state: State, task: Task) -> e.UndoStarted | None:
    """The last write first. Those that the undo cannot be pointed at are a person's to see to."""
    named, first, left = _named(task), not undoers(task), untried(state, task)
    # A message cannot be taken back, so it alone is no reason to ask anyone.
    sent = [c for c in left if c.tool not in named and is_message(c)]
    owed = [call for call in left if call not in sent]
    if not (owed or (first and sent and not named)):
        return None
    last = {call.tool: call for call in owed if call.tool in named}
    calls = [c for c in owed if c.tool in last and (named[c.tool] or _is_one(c, last[c.tool]))]
    if not named and all(_is_one(call, owed[-1]) for call in owed):
        calls = owed
    reads_output = any(path[0] == "output" for path in read_by_undo(task))
    if (named and not calls) or (not first and (reads_output or not named)):
        return e.UndoStarted(task=task.name, calls=[c.id for c in owed + sent], by_hand=True)
    answer = task.accepted or task.review.verified
    # With no write of its own, it is run once, and a person says whether that was all.
    ids = [call.id for call in calls + sent * bool(calls or not owed)]
    output = answer.output if answer else _evidence(task, calls) or None
    return e.UndoStarted(task=task.name, output=output, calls=ids)


def _is_one(call: Call, other: Call) -> bool:
    """An idempotent change is one, however often it was made."""
    return call is other or (not call.writes and call.fingerprint == other.fingerprint)


def _evidence(task: Task, calls: list[Call]) -> JsonObject:
    """The fields that any answer would have had to hold."""
    fields: JsonObject = {}
    for outcome in task.spec.contract.endings.values():
        for name, source in outcome.sources.items():
            with contextlib.suppress(LookupError):
                if found := [follow(c.result, source.path) for c in calls if c.tool == source.tool]:
                    fields[name] = found if source.every else found[-1]
    return fields


def narrowed(state: State, undoer: Task, scope: JsonObject) -> JsonObject:
    """Of the writes that it names, a role's undo sees only those that it is for."""
    numbers = state.nodes.undos.started[undoer.name].calls
    if numbers is None or not undoer.parent:
        return scope
    results, listed = dict(scope["results"]), dict(scope["calls"])
    for tool in _named(undoer.parent):
        calls = [call for call in map(state.call, numbers) if call.tool == tool]
        results.pop(tool, None)
        results |= {tool: calls[-1].result} if calls else {}
        listed[tool] = [{"args": call.args, "result": call.result} for call in calls]
    return scope | {"results": results, "calls": listed}
