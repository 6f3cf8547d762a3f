"""What a planner needs of a model, wherever it runs."""

from collections.abc import AsyncGenerator
from typing import Protocol, runtime_checkable

from callsheet.base.errors import Problem
from callsheet.base.values import JsonObject
from callsheet.contracts.scheduling import BUSY, GONE, Capacity


class ModelError(Exception):
    """`retry_after` is None if another try cannot help, and else the least pause before one."""

    def __init__(
        self, code: str, message: str, retry_after: float | None = None, detail: str = ""
    ) -> None:
        super().__init__(code, message, retry_after, detail)
        self.problem = Problem(code=code, message=message)
        self.retry_after, self.detail = retry_after, detail


class ModelClient(Protocol):
    async def ready(self) -> bool:
        """Whether a request would be served now. Raises ModelError if it never will be."""

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        """One chat completion, as OpenAI's JSON. Cancelling this stops the generation."""

    async def close(self) -> None: ...


@runtime_checkable
class HostedClient(Protocol):
    async def traits(self) -> JsonObject | None:
        """What its engine knows of its tool format and reasoning. Ask once it is ready."""


@runtime_checkable
class StreamingClient(Protocol):
    """Any other client's replies are released whole."""

    def stream(
        self, body: JsonObject, run_id: str, traceparent: str = ""
    ) -> AsyncGenerator[JsonObject, None]:
        """As `complete`, in OpenAI's chunks. Closing it stops the generation."""


@runtime_checkable
class ReplicatedClient(Protocol):
    """Any other client is one replica, whose limits are learnt."""

    async def replicas(self, wanted: float) -> list[Capacity] | None:
        """Those that are running, or None if that is not known. There is work for `wanted`."""

    def at(self, replica: str) -> ModelClient:
        """A client for that replica alone."""


def status_error(status: int, retry_after: float, detail: str) -> ModelError:
    if status == 402 or (status == 429 and "insufficient_quota" in detail):
        return ModelError(GONE, "Its quota is used up.", None, detail)
    if status in (429, 529):
        return ModelError(BUSY, f"Its server answered HTTP {status}.", retry_after, detail)
    transient = status in (408, 409) or status >= 500
    message = f"Its server answered HTTP {status}."
    return ModelError("model_error", message, retry_after if transient else None, detail)
