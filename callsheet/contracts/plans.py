"""A plan: steps that prepare a task, and the limits that it has to keep."""

import graphlib
from collections.abc import Mapping, Sequence

from callsheet.base.schemas import object_of
from callsheet.base.values import Frozen, JsonObject, shorten
from callsheet.contracts.fields import Count, Name, Names, Seconds, Text


class PlanStep(Frozen):
    """Without `tools`, it has all of its role's."""

    name: Name
    agent: Name
    description: Text
    tools: Names | None = None
    after: Names = []


class Planning(Frozen):
    llm: Name | None = None
    seconds: Seconds = 60
    max_steps: Count = 8
    max_depth: Count = 4
    fallback: list[PlanStep] = []


def plan_schema(roles: Sequence[str], planning: Planning) -> JsonObject:
    name = {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,40}$"}
    fields: JsonObject = {
        "name": name,
        "agent": {"enum": list(roles)},
        "description": {"type": "string", "minLength": 1},
        "tools": {"type": "array", "items": {"type": "string", "minLength": 1}},
        "after": {"type": "array", "items": name},
    }
    step = object_of(fields, ["name", "agent", "description", "after"])
    return {"type": "array", "items": step, "maxItems": planning.max_steps}


def plan_flaw(
    steps: Sequence[PlanStep], tools: Mapping[str, Sequence[str]], planning: Planning, calls: int
) -> str | None:
    """`tools` holds each role's, and `calls` is how many model calls the steps may take."""
    named = {step.name: step for step in steps}
    if len(named) < len(steps):
        return "two steps have one name"
    if len(steps) > planning.max_steps:
        return f"it has more than {planning.max_steps} steps"
    for step in steps:
        if step.agent not in tools:
            return f"the role {shorten(step.agent, 60)!r} is not in the crew"
        if unknown := [each for each in step.tools or () if each not in tools[step.agent]]:
            return f"'{step.agent}' has no tool {shorten(unknown[0], 60)!r}"
        if unknown := [each for each in step.after if each not in named]:
            return f"there is no step {shorten(unknown[0], 60)!r}"
    depths: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter({s.name: s.after for s in steps}).static_order():
            depths[name] = 1 + max((depths[each] for each in named[name].after), default=0)
    except graphlib.CycleError:
        return "its steps wait for each other in a circle"
    if max(depths.values(), default=0) > planning.max_depth:
        return f"it is more than {planning.max_depth} steps deep"
    cost = sum(1 + len(s.tools if s.tools is not None else tools[s.agent][:1]) for s in steps)
    return f"it needs about {cost} model calls, and {calls} are left" if cost > calls else None
