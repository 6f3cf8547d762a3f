"""What is behind a task that gets no further, in words that an operator can act on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.values import shorten

if TYPE_CHECKING:
    from callsheet.engine.nodes.agent import Agent
    from callsheet.engine.state import State

_MOST = 3
_KEYS = {"once": "once_per key", "lock": "lock"}


def busy_keys(state: State) -> list[str]:
    return [
        f"{call.tool} waits for its {_KEYS[key.kind]}. {key.holder}"
        for call in state.calls
        if call.phase == "allowed"
        for key in call.permit.keys
        if key.state == "busy"
    ][:_MOST]


def with_cause(agent: Agent, message: str) -> str:
    """First come the errors of the task's tools that have not worked since."""
    ran = (c for c in agent.task.calls.below if c.phase in ("returned", "failed", "unknown"))
    last = {call.tool: call.problem for call in ran}
    causes = [
        f"The tool {tool} failed as {why.code}: {shorten(why.message, 300).rstrip('.')}."
        for tool, why in last.items()
        if why and why.code != "invalid_arguments"
    ]
    causes += [f"The tool {tool} is down." for tool in agent.view.down if not last.get(tool)]
    return " ".join([*causes[:_MOST], message])
