"""Runs its children one after another."""

from callsheet.engine.node import Node, Step, build, kind
from callsheet.engine.nodes.task import Task
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("sequence")
class Sequence(Node):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self._left = [build(state, each, task) for each in spec.children][::-1]

    @property
    def finished(self) -> bool:
        while self._left and self._left[-1].finished:
            self._left.pop()
        return not self._left

    def step(self, state: State) -> Step:
        return [] if self.finished else self._left[-1].step(state)
