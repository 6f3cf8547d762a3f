"""Dropping the connections of clients that do not read what they asked for, on any route."""

import asyncio
from collections import Counter
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LOOK_SECONDS = 1.0
MOST_LOOKS = 30  # In a row, at which a client has read nothing.
MOST_STALLED, MOST_SLOW = 8, 32  # A tenant's connections that lag: with no progress, and with any.
MOST_IN_ALL = 128  # Past this, only a tenant's first may lag.


class BoundedProtocol(HttpToolsProtocol):
    """A connection lags while its buffers are full, and so holds what its route would send next."""

    def __init__(self, lagging: Counter[str], **options: Any) -> None:
        super().__init__(**options)
        self._lagging = lagging  # By tenant, for the whole server.
        self._counted_for: str | None = None
        self._look: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._look_later(0)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._forget()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._forget()

    def _look_later(self, idle_looks: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._look = self.loop.call_later(LOOK_SECONDS, self._judge, unsent, idle_looks)

    def _judge(self, unsent: int, idle_looks: int) -> None:
        if self._counted_for is None:
            context: Any = dict(self.scope or {}).get("context")
            self._counted_for = context.key.tenant if context else ""
            self._lagging[self._counted_for] += 1
        idle_looks = 0 if self.transport.get_write_buffer_size() < unsent else idle_looks + 1
        crowded = self._lagging.total() > MOST_IN_ALL
        most = 1 if crowded else MOST_STALLED if idle_looks else MOST_SLOW
        if idle_looks >= MOST_LOOKS or self._lagging[self._counted_for] > most:
            self._forget()
            self.transport.abort()  # Closing would wait for the buffer to drain.
        else:
            self._look_later(idle_looks)

    def _forget(self) -> None:
        if self._look:
            self._look.cancel()
        if self._counted_for is not None:
            self._lagging -= Counter([self._counted_for])
            self._counted_for = None
