"""What a cancel or a refusal would lead to, and what a decision has led to."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf
from typing import Literal, NamedTuple

from callsheet.base.errors import Problem
from callsheet.base.secrecy import masker
from callsheet.base.values import Frozen
from callsheet.contracts import events as e
from callsheet.contracts.runs import Change, Waiting
from callsheet.engine.changes import changes_of
from callsheet.engine.nodes.invocation import Invocation
from callsheet.engine.nodes.step import CallStep
from callsheet.engine.nodes.task import Task
from callsheet.engine.nodes.tool import Call
from callsheet.engine.policy.writes.reversal import (
    matters,
    standing,
    subtree,
    undoable,
    undoers,
    work_of,
)
from callsheet.engine.state import State

_OPEN = ("intended", "in_doubt")
Asks = Literal["yes", "if_made", "no"]
Next = Literal["stopping", "skips", "retries", "fails", "may_fail", "goes_on"]


class PlannedUndo(Frozen):
    """It `reverses` writes of these tools. With `if_made`, they may yet prove not to be made.

    It `asks` a person first if a later write has no undo, or will if an open one was made.
    """

    tool: str
    reverses: list[str]
    if_made: bool
    asks: Asks
    times: int


class Standing(Frozen):
    tool: str
    if_made: bool


class Outlook(Frozen):
    """The undos that would start, and the writes that no undo would take back."""

    undos: list[PlannedUndo]
    stays: list[Standing]


class Refusal(Outlook):
    """What `follows` a rejection, or "it did not happen". The undos are those of a failure.

    `fails` names the task whose `on_error` would take that failure, and is None for the run.
    """

    follows: Next
    fails: str | None


class Afterwards(Frozen):
    """The writes that the run has come to since a decision, and why it has ended, if it has."""

    changes: list[Change]
    more_changes: int
    reason: Problem | None


class _Due(NamedTuple):
    task: Task
    writes: list[Call]
    done_at: float  # An event's number. It is infinite while the task's write is open.


def outlook(state: State, failed: Task | None = None, refused: Invocation | None = None) -> Outlook:
    """If this task failed, or else if the run were stopped. The `refused` call is not made."""
    tasks = [failed] if failed else [each for each in state.tasks.values() if not each.parent]
    writes = {c for c in _writes(state, subtree(tasks)) if c is not refused}
    due = list(_due(state, tasks, writes)) if state.definition.undoes else []
    due.sort(key=lambda each: -each.done_at)
    stays = sorted(writes.difference(*(each.writes for each in due)), key=lambda call: call.id)
    lasting = list(filter(matters, stays)) if due else []
    last = max((call.attempt.closed_at for call in lasting), default=0)
    unsettled = any(call.phase in _OPEN for call in lasting)
    undos = Counter[tuple[str, tuple[str, ...], bool, Asks]](
        (
            undo.tool,
            tuple(dict.fromkeys(call.tool for call in each.writes)),
            each.done_at == inf,
            "yes" if each.done_at < last else "if_made" if unsettled else "no",
        )
        for each in due
        if (undo := each.task.spec.contract.undo)
    )
    return Outlook(
        undos=[
            PlannedUndo(tool=tool, reverses=list(tools), if_made=if_made, asks=asks, times=times)
            for (tool, tools, if_made, asks), times in undos.items()
        ],
        stays=[
            Standing(tool=tool, if_made=if_made)
            for tool, if_made in dict.fromkeys((c.tool, c.phase != "returned") for c in stays)
        ],
    )


def _writes(state: State, tasks: Iterable[Task]) -> list[Call]:
    """Those that are in effect, may be, or are under way."""
    tasks = list(tasks)
    begun = (call for task in tasks for call in task.calls.own if call.phase in _OPEN)
    return standing(state, tasks) + [call for call in begun if call.acts and not call.only_looks]


def _due(state: State, tasks: Iterable[Task], writes: set[Call]) -> Iterator[_Due]:
    """As `Unwinding` finds them, and those that are due once an open write proves to be made."""
    undos = state.nodes.undos
    for task in undoable(
        tasks, lambda t: t.body.done(state, t) or writes.intersection(t.calls.own)
    ):
        begun, done = undoers(task), task.body.done(state, task)
        at_work = any(each.name not in undos.ended for each in begun)
        own = (call for each in work_of(task) for call in each.calls.own if call in writes)
        left = [call for call in own if at_work or call.id not in undos.tried]
        if left or at_work or not begun:
            yield _Due(task, left, done[0] if done else inf)


def if_refused(
    state: State, asked: Waiting, call: Invocation | None, stops: bool
) -> Refusal | None:
    """For an open wait. None if it is for the user, or is about one undo that is under way."""
    task = state.tasks.get(asked.task or "")
    of_an_undo = task is not None and task.assignment.kind == "undo"
    if asked.for_the_user or (of_an_undo and (call or "approve" not in asked.decisions)):
        return None
    of_the_run = stops or state.waits.open[asked.id].owner is None
    lineage = task.lineage() if task and not of_the_run else ()
    catchers = [each for each in lineage if each.on_error and not each.handler]
    # Work that is being wound down fails no further, and its undos follow any decision.
    unwinding = [each for each in catchers if each.phase == "failed"]
    scope = next(iter(unwinding[::-1] or catchers), None)
    if stops or unwinding:
        follows: Next = "skips" if of_an_undo else "stopping"
        foreseen = outlook(state, scope)
    else:
        follows, foreseen = _follows(asked, task, call), outlook(state, scope, call)
    return Refusal(follows=follows, fails=scope.name if scope else None, **dict(foreseen))


def _follows(asked: Waiting, task: Task | None, call: Invocation | None) -> Next:
    if not (task and call):
        return "fails"
    if not isinstance(task.body, CallStep) or task.body.call is not call:
        return "may_fail"
    if asked.kind == "in_doubt":
        return "retries" if task.body.may_retry else "fails"
    endings = task.spec.contract.outcomes.values()
    return "goes_on" if any(x.refusal == f"{call.tool}.rejected" for x in endings) else "fails"


def afterwards(
    state: State, entries: list[e.Entry], wait_id: str, reason: Problem | None
) -> Afterwards | None:
    """None until the run has read a decision."""
    begun: set[int] = set()
    for event in (each.event for each in entries):
        if isinstance(event, e.CallEvent):
            begun.add(event.call)
        elif isinstance(event, e.Decided) and event.waiting_id == wait_id:
            changes, more = changes_of(state, masker(), without=begun)
            return Afterwards(changes=changes, more_changes=more, reason=reason)
    return None
