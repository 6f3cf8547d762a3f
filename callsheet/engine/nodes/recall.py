"""Recalls what is known of the user, for a crew that has memory."""

from typing import ClassVar

from callsheet.contracts import events as e
from callsheet.engine.commands import RecallFacts
from callsheet.engine.node import Moves, Node, Step, kind
from callsheet.engine.nodes.task import Task
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("recall")
class Recall(Node):
    MOVES: ClassVar[Moves] = {"new": {e.FactsRecalled: "finished"}}
    RUN_EVENTS = (e.FactsRecalled,)

    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        wanted = any(each.remembers(state.caller.user) for each in state.definition.family)
        self.phase = "new" if wanted else "finished"

    def step(self, state: State) -> Step:
        return [RecallFacts()]

    def apply(self, state: State, event: e.Event) -> None:
        super().apply(state, event)
        if isinstance(event, e.FactsRecalled):
            state.memory.facts = event.facts
