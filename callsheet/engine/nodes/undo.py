"""Ending work that has failed or was cancelled: settle what is under way, then undo, last first."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting
from callsheet.engine import commands as c, waits
from callsheet.engine.codes import NOT_APPROVED
from callsheet.engine.node import Failure, Step, together
from callsheet.engine.state import State
from callsheet.roles.tree import UNDO

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task

SLOT = "(undo)"
_AT_ONCE = 64


def subtree(tasks: Iterable[Task]) -> Iterator[Task]:
    """Without their undos, which are seen through whatever else stops."""
    for task in tasks:
        if task.assignment.kind != "undo":
            yield task
            yield from subtree(task.subtasks)


class Unwinding:
    """Each method gives None once it has nothing left. Its lists only save looking."""

    def __init__(self, tasks: list[Task]) -> None:
        self._tasks = tasks
        self._busy: deque[Task] | None = None
        self._due: list[Task] = []
        self._found_in = -1  # An epoch. Another runner may have gone on in another order.

    def settle(self, state: State) -> Step | None:
        if self._busy is None:
            self._busy = deque(each for each in subtree(self._tasks) if _is_busy(state, each))
        while self._busy and not _is_busy(state, self._busy[0]):
            self._busy.popleft()
        if not self._busy:
            return None
        return together(s for task in islice(self._busy, _AT_ONCE) for s in _wind_down(state, task))

    def next_due(self, state: State) -> Task | None:
        """Those whose undos have begun come before all others."""
        if self._found_in != state.life.epoch:
            found = list(_done(state, self._tasks))
            found.sort(key=lambda each: (_progress(state, each[1]), each[0]))
            self._due, self._found_in = [task for _, task in found], state.life.epoch
        while self._due and self._due[-1].name in state.nodes.undos.ended:
            self._due.pop()
        return self._due[-1] if self._due else None

    def undo(self, state: State) -> Step | None:
        if not (task := self.next_due(state)):
            return None
        if not (undoer := task.subtask(state, SLOT)):
            done = task.body.done(state, task)
            return e.UndoStarted(task=task.name, output=done and done[1])
        if undoer.accepted:
            return _ended(state, task, e.UndoEnded(task=undoer.name, undone=True))
        step = undoer.step(state)
        return _failed(state, task, undoer, step) if isinstance(step, Failure) else step


def _progress(state: State, task: Task) -> int:
    """Several branches' undos can have begun. The further one is, the more the rest wait for it."""
    if not (undoer := task.subtask(state, SLOT)):
        return 0
    calls = undoer.calls.own
    return (
        1 + any(each.phase == "allowed" for each in calls) + 2 * (state.writes.under_way in calls)
    )


def _is_busy(state: State, task: Task) -> bool:
    calls = task.calls.invoked
    return bool(task.body.wind_down(state)) or any(each.id in state.calls.open for each in calls)


def _wind_down(state: State, task: Task) -> Iterator[Step]:
    yield task.body.wind_down(state)
    yield from (c.wind_down(state) for c in task.calls.invoked if c.id in state.calls.open)


def _done(state: State, tasks: Iterable[Task]) -> Iterator[tuple[int, Task]]:
    """A task's own undo stands for those of the tasks inside it, and not for its handler's."""
    for task in tasks:
        if task.tree.undo and (done := task.body.done(state, task)):
            yield done[0], task
            yield from _done(state, filter(None, [task.handler]))
        else:
            yield from _done(state, task.subtasks)


def _failed(state: State, task: Task, undoer: Task, failure: Failure) -> Step:
    """It waits for a person, and never expires."""
    wait_id = f"undo-{undoer.number}-{undoer.allowance.resumed_at}"
    decided, last = waits.decision_on(state, wait_id), undoer.calls.own[-1:]
    if failure.problem.code == NOT_APPROVED[0] and last and last[0].permit.approvals:
        return e.UndoEnded(task=undoer.name, undone=False)
    if not decided:
        waiting = Waiting(
            id=wait_id,
            kind="review",
            message=f"'{task.name}' could not be undone. {failure.problem.message}",
            decisions=["retry", "happened", "reject"],
            task=undoer.name,
            tool=undoer.spec.contract.tool,
            args=last[0].args if last else None,
        )
        return waits.wait(state, undoer.name, waiting, None)
    if decided.decision == "retry":
        return e.TaskResumed(task=undoer.name, by=decided.by)
    undone = decided.decision == "happened"
    return _ended(state, task, e.UndoEnded(task=undoer.name, undone=undone, by=decided.by))


def _made(task: Task) -> list[int]:
    return [call.id for each in subtree([task]) for call in each.calls.own]


def _ended(state: State, task: Task, event: e.UndoEnded) -> Step:
    taken = state.nodes.undos.keys
    keys = tuple((n, key) for n in _made(task) if event.undone for key in taken.get(n, ()))
    return [c.FreeKeys(keys, event)] if keys else event


def apply(state: State, task: Task, event: e.UndoStarted | e.UndoEnded) -> None:
    undos = state.nodes.undos
    if isinstance(event, e.UndoStarted):
        task.add_subtask(state, f"/{SLOT}", {"output": event.output}, UNDO, kind="undo")
    elif task.parent:
        undos.ended[task.parent.name] = event
        undos.calls.update(_made(task.parent) if event.undone else ())
