"""Events that only a run whose caller asked for a stream has."""

from typing import Literal

from callsheet.base.values import Frozen

ToolStatus = Literal["started", "done", "failed"]


class Delta(Frozen):
    """Text that is released to the user, masked. A run's deltas, joined, are its output.

    `reply` numbers the model's unfinished reply that it is from. Without one, it is the rest of the
    verified output, which is JSON if it is `structured`.
    """

    type: Literal["delta"] = "delta"
    text: str
    reply: int | None = None
    structured: bool = False


class ToolProgress(Frozen):
    type: Literal["tool_progress"] = "tool_progress"
    call: int
    tool: str
    status: ToolStatus


AnyStreamEvent = Delta | ToolProgress
