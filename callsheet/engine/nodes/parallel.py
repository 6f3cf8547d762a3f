"""Runs tasks side by side: a crew's `parallel` at a time, each after those that it needs."""

from collections.abc import Iterable, Iterator
from itertools import islice

from callsheet.engine.node import Node, Step, kind, together
from callsheet.engine.nodes.task import Task
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


class Group:
    """The same for tasks that are added on the way."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = list(tasks)
        self._left = self.tasks[::-1]

    def _unfinished(self) -> Iterator[Task]:
        """Those that have finished are dropped as they are met, so a step's cost stays flat."""
        for index in range(len(self._left) - 1, -1, -1):
            if self._left[index].finished:
                del self._left[index]
            else:
                yield self._left[index]

    @property
    def finished(self) -> bool:
        return next(self._unfinished(), None) is None

    def step(self, state: State) -> Step:
        ready = (task for task in self._unfinished() if task.is_ready(state))
        return together(task.step(state) for task in islice(ready, state.definition.crew.parallel))


@kind("parallel")
class Parallel(Group, Node):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        super().__init__(Task(state, each, None) for each in spec.children)
