"""Tool choice: when a role is shown only some of its tools, and finds the rest by asking."""

from collections.abc import Sequence

from callsheet.base.values import dumps
from callsheet.contracts.tools import ToolSpec
from callsheet.roles.settings import Budget, CrewSpec, ToolChoice

FOUND_AT_ONCE = 3
_CHARS_PER_TOKEN = 4


def offered(crew: CrewSpec, on_request: bool = False) -> int:
    """Where tools are held back for want of room, a search adds only a few."""
    if crew.tool_choice:
        return crew.tool_choice.offer
    return FOUND_AT_ONCE if on_request else ToolChoice().offer


def may_hold_back(crew: CrewSpec, count: int) -> bool:
    """Whether a role with this many tools is ever shown fewer."""
    return count > (crew.tool_choice.above if crew.tool_choice else offered(crew))


def from_the_start(crew: CrewSpec, tools: Sequence[ToolSpec]) -> bool:
    """Every step pays for them again. Whether they fit the window is found out at each step."""
    if not may_hold_back(crew, len(tools)):
        return False
    if crew.tool_choice:
        return True
    size = len(dumps([[each.name, each.description, each.parameters] for each in tools]))
    return size / _CHARS_PER_TOKEN * min(crew.budget.steps, Budget().steps) > crew.budget.tokens
