"""The states of long runs that wait, so that a run which is woken often folds each event once."""

import asyncio
from typing import NamedTuple

from callsheet.engine.state import State
from callsheet.store.runs.journal import JournalWriter

LONG = 256  # Events. A shorter journal is folded again in a few milliseconds.
_MOST_EVENTS = 300_000
_SECONDS = 600


class Kept(NamedTuple):
    writer: JournalWriter
    state: State
    expiry: asyncio.TimerHandle


class KeptStates:
    def __init__(self) -> None:
        self._kept: dict[str, Kept] = {}  # The oldest first.
        self._events = 0

    def keep(self, writer: JournalWriter, state: State) -> None:
        if writer.length < LONG:
            return
        self.take(run_id := writer.lease.run_id)
        while self._kept and self._events + writer.length > _MOST_EVENTS:
            self.take(next(iter(self._kept)))
        expiry = asyncio.get_running_loop().call_later(_SECONDS, self.take, run_id)
        self._kept[run_id] = Kept(writer, state, expiry)
        self._events += writer.length

    def take(self, run_id: str) -> Kept | None:
        if kept := self._kept.pop(run_id, None):
            kept.expiry.cancel()
            self._events -= kept.writer.length
        return kept
