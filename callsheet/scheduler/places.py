"""A task's place on a replica, and the queue for one."""

from __future__ import annotations

import heapq
import itertools
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from callsheet.scheduler.forecast import Forecast

if TYPE_CHECKING:
    from callsheet.scheduler.replica import Replica

_OLDEST_EVERY = 10


class Owner(NamedTuple):
    """Whose place it is. A lower `priority` goes first. `chat` names a chat turn's conversation."""

    tenant: str
    priority: int
    began: float
    chat: str | None = None


@dataclass(slots=True, eq=False)
class Place:
    """It is held while `calling` and `away`. `replica` stays afterwards, as its prefix may."""

    owner: Owner
    role: Forecast
    phase: Literal["out", "queued", "calling", "away"] = "out"
    since: float = 0
    replica: Replica | None = None
    failed_on: Replica | None = None
    tokens: int = 0  # Of its prompt, without the role's prefix.
    calls: int = 0  # With the one under way.
    known: int = 0  # Those of its last prompt, which its replica should have cached.
    replied_at: float | None = None
    absent: float = 0  # Seconds without a place or a wish for one, which do not count as age.
    ticket: int = 0


@dataclass(slots=True)
class _Line:
    """One tenant's. Entries whose place has another ticket by now are skipped."""

    by_priority: list[tuple[tuple[float, ...], int, Place]] = field(default_factory=list)
    by_age: list[tuple[tuple[float, ...], int, Place]] = field(default_factory=list)
    size: int = 0
    tokens: int = 0
    turns: int = 0


class Queue:
    """Tenants take turns. Each goes by priority and age, but every tenth turn by age alone."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, _Line] = OrderedDict()
        self._tickets = itertools.count(1)
        self.size = 0

    def add(self, place: Place) -> None:
        owner, place.ticket = place.owner, next(self._tickets)
        line = self._lines.get(owner.tenant) or self._lines.setdefault(owner.tenant, _Line())
        began = owner.began + place.absent
        heapq.heappush(line.by_priority, ((owner.priority, began), place.ticket, place))
        heapq.heappush(line.by_age, ((began,), place.ticket, place))
        line.size, line.tokens, self.size = line.size + 1, line.tokens + place.tokens, self.size + 1

    def first(self) -> Place:
        line = next(iter(self._lines.values()))
        for heap in (line.by_priority, line.by_age):
            while heap[0][1] != heap[0][2].ticket:
                heapq.heappop(heap)
        return (line.by_priority if (line.turns + 1) % _OLDEST_EVERY else line.by_age)[0][2]

    def remove(self, place: Place, had_turn: bool = False) -> None:
        line, place.ticket = self._lines[tenant := place.owner.tenant], 0
        line.size, line.tokens, self.size = line.size - 1, line.tokens - place.tokens, self.size - 1
        if not line.size:
            del self._lines[tenant]
        elif had_turn:
            line.turns += 1
            self._lines.move_to_end(tenant)

    def lines(self) -> list[tuple[str, int, int]]:
        """Each tenant, with its places and their tokens."""
        return [(tenant, line.size, line.tokens) for tenant, line in self._lines.items()]
