"""The transport for actors in this process: a request is a method call."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Mapping
from copy import deepcopy
from typing import Any, Self

from pydantic import BaseModel

from callsheet.actors.mailbox import Handler, Link, Pool, failure_of
from callsheet.actors.start import KINDS, Build, Host
from callsheet.contracts.messages import Caller, Request
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store

# Messages are frozen, but the JSON in them is not. Our actors leave it alone. A project's code,
# which gets the executor's requests and the runner's replies, may not.
_NEXT_TO_USER_CODE = ("executor", "runner")
_UNCHANGING = (str, int, float, type(None), Caller)


def _copy(message: BaseModel) -> Any:
    parts = vars(message).items()
    return message.model_copy(
        update={name: deepcopy(each) for name, each in parts if not isinstance(each, _UNCHANGING)}
    )


class DirectLink:
    load, pace, failed_at = 0, 0.0, 0.0

    def __init__(self, kind: str, handler: Handler) -> None:
        self._handler, self._copies = handler, kind in _NEXT_TO_USER_CODE

    async def ask(self, request: Request) -> Any:
        try:
            if self._copies:
                reply = await self._handler.handle(_copy(request))
                return _copy(reply)
            return await self._handler.handle(request)
        except Exception as error:
            raise failure_of(request, error).error() from None


class DirectTransport:
    """One actor of each kind, on the running loop. Leaving it stops them at once."""

    def __init__(self, store: Store, link: Callable[[str, Handler], Link] = DirectLink) -> None:
        self.pools = {kind: Pool([]) for kind in KINDS}
        self._host, self._link = Host(store, self.pools, contextlib.AsyncExitStack()), link
        self.actors: dict[str, Any] = {}

    async def start(self, builds: Mapping[str, Build]) -> None:
        for kind, build in builds.items():
            self.actors[kind] = build(self._host)
            self.pools[kind].links = [self._link(kind, self.actors[kind])]

    async def call(self, kind: str, method: str, *arguments: Any) -> None:
        if kind in self.actors:
            await getattr(self.actors[kind], method)(*arguments)

    async def drain(self, seconds: float) -> None:
        """Put the runs back in the queue, and let writes end, so that their results are kept."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.call("runner", "hand_over")
                await self.call("executor", "finish_writes", seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._host.exits.aclose()


@contextlib.asynccontextmanager
async def inline_transport(address: Address, drain: float) -> AsyncIterator[DirectTransport]:
    """As on Ray, its actors wait for Redis however long that is away."""
    async with Store(address, math.inf) as store, DirectTransport(store) as transport:
        yield transport
        await transport.drain(drain)
