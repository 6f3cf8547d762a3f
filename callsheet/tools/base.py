"""What an executor needs of a tool, whatever its kind."""

import abc
from collections.abc import Awaitable, Callable

from callsheet.base.values import Json, JsonObject
from callsheet.contracts.tools import ToolContext, ToolSpec

SANDBOX_BYTES = 256 * 2**20
Work = Callable[[], Awaitable[Json]]


class BadArguments(Exception):
    """The tool's own checks refused the arguments, so it has not started."""

    code = "invalid_arguments"


class BadResult(Exception):
    """The tool ran, and returned something that no journal can hold."""


class Tool(abc.ABC):
    spec: ToolSpec

    @abc.abstractmethod
    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        """Raises BadArguments. Nothing starts until the work is called."""

    async def reconcile(self, args: JsonObject, context: ToolContext) -> Json:
        """The write's result if it happened, and None if it did not."""
        raise LookupError("the tool no longer has a reconcile function")

    async def close(self) -> None:  # noqa: B027
        """Let go of any connection."""
