"""What follows a task's failure: its work is wound down and undone, and another task may act."""

from typing import cast

from callsheet.contracts import events as e
from callsheet.contracts.flows import ERROR
from callsheet.contracts.tasks import Assignment
from callsheet.engine import waits
from callsheet.engine.node import Failure, Node, Step, kind
from callsheet.engine.nodes.task import Task
from callsheet.engine.nodes.undo import Unwinding
from callsheet.engine.policy.writes.reversal import subtree
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("on_error")
class OnError(Node):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self._task, self._handlers = cast(Task, task), spec.children

    @property
    def finished(self) -> bool:
        handler = self._task.handler
        return self.phase == "handled" and (
            not handler or (handler.finished and handler.phase not in ("skipped", "blocked"))
        )

    def step(self, state: State) -> Step:
        task = self._task
        if self.phase == "unwinding":
            step = self._unwinding.settle(state)
            step = self._unwinding.undo(state) if step is None else step
            by = self._handlers[0].task if self._handlers else None
            return e.FailureHandled(task=task.name, by=by) if step is None else step
        if task.handler and not task.handler.finished:
            return task.handler.step(state)
        return Failure(task.name, self._failed.reason)  # It was not one for this handler.

    def accepts(self, event: e.Event) -> bool:
        return self.phase == ("new" if isinstance(event, e.TaskFailed) else "unwinding")

    def apply(self, state: State, event: e.Event) -> None:
        task = self._task
        if isinstance(event, e.TaskFailed):
            for each in subtree([task]):
                waits.close(state, each.name)
                state.clock.loading.discard(each.name)
                each.phase = each.phase if each.finished else "abandoned"
            self._failed, self._unwinding = event, Unwinding([task], str(task.number))
            self.phase, task.phase = "unwinding", "failed"
            state.nodes.failures.append(event)
            return
        self.phase = "handled"
        for spec in self._handlers:
            name, assignment = f"{task.name}/{spec.task}", Assignment(task=spec.task)
            while name in state.tasks:  # Its child crew has a task of that name too.
                name += "'"
            task.handler = Task(state, spec, task, name, assignment)
            task.handler.given.item = task.given.item | {ERROR: self._failed.reason.model_dump()}
