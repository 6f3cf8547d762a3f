"""A kind of node is one class, and the engine needs to know nothing else of it."""

from typing import ClassVar

from callsheet.base.errors import Problem
from callsheet.contracts import events as e
from callsheet.engine import node
from callsheet.engine.node import Failure, Node, build
from callsheet.roles import definition
from callsheet.roles.tree import NodeSpec, Tree, compile_crew
from tests.desk import one_task


def under(monkeypatch, kind):
    """Have every crew's tree start with a node of this class."""

    def compiled(*crew):
        return Tree(root=NodeSpec(kind="new", children=[compile_crew(*crew).root]))

    monkeypatch.setattr(node, "_KINDS", dict(node._KINDS))
    node.kind("new")(kind)
    monkeypatch.setattr(definition, "compile_crew", compiled)


class Parent(Node):
    def __init__(self, state, spec, task):
        self.child = build(state, spec.children[0])


def test_a_new_kind_folds_its_own_events_and_runs_its_child(start, monkeypatch):
    class First(Parent):
        MOVES: ClassVar = {"new": {e.Screened: "ready"}}
        RUN_EVENTS = (e.Screened,)

        def step(self, state):
            return e.Screened() if self.phase == "new" else self.child.step(state)

    under(monkeypatch, First)
    runtime = start(one_task(), "Hello.")
    run = runtime.run()
    assert run.output == "Hello."
    assert [each.event.type for each in runtime.trace(run.id)][2:4] == ["screened", "task_started"]


def test_a_parent_decides_what_follows_a_failure(start, monkeypatch):
    class Renaming(Parent):
        def step(self, state):
            if isinstance(step := self.child.step(state), Failure):
                return Failure(None, Problem(code="handled", message=step.problem.code))
            return step

    under(monkeypatch, Renaming)
    reason = start(one_task(), "", repeat_last=True).run().reason
    assert (reason.code, reason.message) == ("handled", "empty_reply")
