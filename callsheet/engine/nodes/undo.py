"""Ending work that has failed or was cancelled: settle what is under way, then undo, last first."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from callsheet.base.values import dumps, shorten
from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting
from callsheet.engine import commands as c, waits
from callsheet.engine.codes import REJECTED
from callsheet.engine.narration import invocation, quoted
from callsheet.engine.node import Failure, Step, together
from callsheet.engine.policy.writes import reversal
from callsheet.engine.policy.writes.reversal import subtree, undoers
from callsheet.engine.state import State
from callsheet.roles.agents import changing_tools
from callsheet.roles.tree import UNDO

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

SLOT = "(undo)"
_AT_ONCE = 64


class Unwinding:
    """Settles and undoes some tasks. Each method gives None once it has nothing left to do.

    Its lists are caches, and are built again from the state where they are out of date.
    """

    def __init__(self, tasks: list[Task], name: str) -> None:
        self._tasks, self._name = tasks, name
        self._busy: deque[Task] | None = None
        self._due: list[Task] = []
        self._lasting: list[Call] = []  # The writes that matter, and that no undo is for.
        self._held: dict[Task, int] = {}  # The due tasks before the last of those, and when.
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
        if self._found_in != state.lifecycle.epoch:
            found = list(_done(state, self._tasks))
            found.sort(key=lambda each: (_progress(state, each[1]), each[0]))
            self._due, self._found_in = [task for _, task in found], state.lifecycle.epoch
            self._lasting = _lasting(state, self._tasks, self._due) if found else []
            last = self._lasting[-1].attempt.closed_at if self._lasting else 0
            self._held = {task: at for at, task in found if last and at < last}
        while self._due and _is_over(state, self._due[-1]):
            self._due.pop()
        return self._due[-1] if self._due else None

    def undo(self, state: State) -> Step | None:
        if not (task := self.next_due(state)):
            return None
        if not (undoer := _at_work(state, task)):
            return _next(state, task)
        if undoer.accepted:
            return _ended(state, undoer, e.UndoEnded(task=undoer.name, undone=True))
        if state.nodes.undos.started[undoer.name].by_hand:
            return _ask(state, task, undoer, None)
        if undoer.phase == "new" and task in self._held and (asked := self._hold(state, undoer)):
            return asked
        step = undoer.step(state)
        return _ask(state, task, undoer, step) if isinstance(step, Failure) else step

    def _hold(self, state: State, undoer: Task) -> Step | None:
        """A write with no undo is a point of no return, so a person decides on the undos before it.

        One decision is for all of them. None once it is to go ahead. The wait never expires.
        """
        # An inner task's unwinding may have asked already, and this one then took over.
        opened = state.waits.owned.get(undoer.name)
        wait_id = opened[0] if opened else f"undo-{self._name}-before-{self._lasting[-1].id}"
        if decided := waits.decision_on(state, wait_id):
            skipped = e.UndoEnded(task=undoer.name, undone=False, by=decided.by)
            return None if decided.decision == "approve" else skipped
        if opened:
            return [c.Await()]
        held = [task for task in self._due[::-1] if task in self._held]
        held = [task for task in held if not _is_over(state, task)]
        since = min(self._held[task] for task in held)
        later = (call for call in self._lasting if call.attempt.closed_at > since)
        writes = shorten("; ".join(invocation(call.tool, call.args) for call in later), 2000)
        message = (
            f"This was done, has no undo and stays in effect: {writes}. Undo the earlier work all "
            f"the same? Reject to leave it in effect too, or approve to undo "
            f"{quoted((task.name for task in held), 2000)}."
        )
        waiting = Waiting(
            id=wait_id,
            kind="review",
            message=message,
            decisions=["approve", "reject"],
            task=undoer.name,
        )
        return waits.wait(state, undoer.name, waiting, None)


def _lasting(state: State, tasks: list[Task], undoable: list[Task]) -> list[Call]:
    covered = {each for task in undoable for each in reversal.work_of(task)}
    bare = (task for task in subtree(tasks) if task not in covered)
    return list(filter(reversal.matters, reversal.standing(state, bare)))


def _at_work(state: State, task: Task) -> Task | None:
    return next((t for t in undoers(task)[-1:] if t.name not in state.nodes.undos.ended), None)


def _next(state: State, task: Task) -> e.UndoStarted | None:
    if not task.spec.contract.performer and changing_tools(task.definition, task.assignment.task):
        return reversal.next_for_a_role(state, task)
    done = None if undoers(task) else task.body.done(state, task)
    return e.UndoStarted(task=task.name, output=done[1]) if done else None


def _is_over(state: State, task: Task) -> bool:
    return not (_at_work(state, task) or _next(state, task))


def is_undone(state: State, task: Task) -> bool:
    """Whether all of its work is: by its own undo, or by those of its items, rounds or crew."""
    undos, work = state.nodes.undos, reversal.work_of(task)
    ended = [undos.ended.get(undoer.name) for each in work for undoer in undoers(each)]
    if not (ended and all(each and each.undone for each in ended)):
        return False
    if undoers(task):
        return _is_over(state, task)
    inside = _done(state, (each for each in task.subtasks if each is not task.handler))
    whole = bool(task.accepted and undos.begun) and not reversal.untried(state, task)
    return whole and all(_is_over(state, each) for _, each in inside)


def _progress(state: State, task: Task) -> int:
    """Several branches' undos can have begun. The further one is, the more the rest wait for it."""
    if not (begun := undoers(task)):
        return 0
    calls = begun[-1].calls.own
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
    """The tasks that have something to undo, each with when it was done."""
    for task in reversal.undoable(tasks, lambda each: each.body.done(state, each)):
        if done := task.body.done(state, task):
            yield done[0], task


def _ask(state: State, task: Task, undoer: Task, failure: Failure | None) -> Step:
    """It waits for a person, and never expires. With no `failure`, there is no undo to try."""
    wait_id = f"undo-{undoer.number}-{undoer.allowance.resumed_at}"
    decided, last = waits.decision_on(state, wait_id), undoer.calls.own[-1:]
    if failure and failure.problem.code == REJECTED and last and last[0].permit.approvals:
        return e.UndoEnded(task=undoer.name, undone=False)
    if not decided:
        why = failure.problem.message if failure else "Its undo may not cover all of its writes."
        if calls := [state.call(n) for n in state.nodes.undos.started[undoer.name].calls or ()]:
            told = (f"{invocation(each.tool, each.args)}: {dumps(each.result)}" for each in calls)
            why += f" To undo: {shorten('; '.join(told), 2000)}"
        waiting = Waiting(
            id=wait_id,
            kind="review",
            message=f"'{task.name}' could not be undone. {why}",
            decisions=["retry", "happened", "reject"] if failure else ["happened", "reject"],
            task=undoer.name,
            tool=undoer.spec.contract.tool if failure else None,
            args=last[0].args if last else None,
        )
        return waits.wait(state, undoer.name, waiting, None)
    if decided.decision == "retry":
        return e.TaskResumed(task=undoer.name, by=decided.by)
    undone = decided.decision == "happened"
    return _ended(state, undoer, e.UndoEnded(task=undoer.name, undone=undone, by=decided.by))


def _made(state: State, undoer: Task) -> list[int]:
    """The calls that it stands for."""
    started = state.nodes.undos.started[undoer.name]
    if started.calls is not None:
        return started.calls
    return [c.id for each in reversal.work_of(state.tasks[started.task]) for c in each.calls.own]


def _ended(state: State, undoer: Task, event: e.UndoEnded) -> Step:
    taken = state.nodes.undos.keys
    keys = tuple((n, key) for n in _made(state, undoer) if event.undone for key in taken.get(n, ()))
    return [c.FreeKeys(keys, event)] if keys else event


def apply(state: State, task: Task, event: e.UndoStarted | e.UndoEnded) -> None:
    undos = state.nodes.undos
    if isinstance(event, e.UndoStarted):
        count = len(undoers(task))
        unanswered = event.output is None and event.calls is not None
        brief = {} if unanswered else {"output": event.output}
        suffix = f"/{SLOT}#{count + 1}" if count else f"/{SLOT}"
        undoer = task.add_subtask(state, suffix, brief, UNDO, kind="undo")
        undos.started[undoer.name] = event
        undos.tried.update(_made(state, undoer))
    else:
        undos.ended[task.name] = event
        undos.final |= undos.begun and event.undone
        undos.calls.update(_made(state, task) if event.undone else ())
