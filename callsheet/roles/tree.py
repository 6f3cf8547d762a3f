"""A crew compiled to a tree of nodes. This is a stored format, with a version of its own."""

from itertools import groupby
from typing import Literal

from callsheet.base.values import Frozen
from callsheet.contracts.fields import HOOK
from callsheet.contracts.tasks import HookKind, TaskContract
from callsheet.roles.functions import function_key
from callsheet.roles.settings import CrewSpec, Screen


class Function(Frozen):
    """One of the project's functions: its `name` as written, and its `key` in the definition."""

    name: str
    key: str


class NodeSpec(Frozen):
    """`kind` names the module in `engine/nodes` that runs it. A text is a rule or a sentence."""

    kind: str
    task: str = ""
    condition: Function | str | None = None
    checks: list[Function | str] = []
    functions: list[Function] = []
    children: list["NodeSpec"] = []


class Tree(Frozen):
    version: Literal[1] = 1
    root: NodeSpec


AGENT = NodeSpec(kind="agent")
SUBTASK = NodeSpec(kind="task", children=[AGENT])


def compile_crew(
    crew: CrewSpec, tasks: dict[str, TaskContract], screen: Screen, routes: bool
) -> Tree:
    classifier = _functions("screen", [screen.classifier] if screen.classifier else [])
    last = crew.tasks[-1] if crew.process == "planned" else None
    compiled = [_task(name, tasks[name], name == last) for name in crew.tasks if name in tasks]
    if routes:
        children = [NodeSpec(kind="route", children=compiled)]
    else:
        children = [
            NodeSpec(kind="prepare", functions=_functions("before", crew.before_kickoff)),
            NodeSpec(kind="recall"),
            *_in_groups(compiled, tasks),
            NodeSpec(kind="finish", functions=_functions("after", crew.after_kickoff)),
        ]
    sequence = NodeSpec(kind="sequence", children=children)
    return Tree(root=NodeSpec(kind="intake", functions=classifier, children=[sequence]))


def _function(kind: HookKind, text: str) -> Function:
    return Function(name=text.removeprefix(HOOK), key=function_key(kind, text))


def _functions(kind: HookKind, texts: list[str]) -> list[Function]:
    return [_function(kind, each) for each in texts]


def _text_or_function(kind: HookKind, text: str) -> Function | str:
    return _function(kind, text) if text.startswith(HOOK) else text


def _task(name: str, contract: TaskContract, planned: bool) -> NodeSpec:
    checks = [_text_or_function(kind, text) for kind, text in contract.checks]
    body = NodeSpec(kind="plan") if planned else AGENT
    if contract.for_each:  # Each item is checked, and the task as a whole has the callbacks.
        item = SUBTASK.model_copy(update={"checks": checks})
        body, checks = NodeSpec(kind="map", children=[item]), []
    return NodeSpec(
        kind="task",
        task=name,
        condition=contract.condition and _text_or_function("condition", contract.condition),
        checks=checks,
        functions=_functions("callback", contract.callback),
        children=[body],
    )


def _in_groups(nodes: list[NodeSpec], tasks: dict[str, TaskContract]) -> list[NodeSpec]:
    """Neighbouring async tasks run side by side. One with a condition waits for all before it."""
    groups: list[NodeSpec] = []
    for side_by_side, run in groupby(nodes, lambda node: tasks[node.task].async_execution):
        for index, node in enumerate(run):
            if not side_by_side:
                groups.append(node)
            elif not index or node.condition:
                groups.append(NodeSpec(kind="parallel", children=[node]))
            else:
                groups[-1].children.append(node)
    return groups
