"""A run's waits, by id: which are open, whose they are, and what has been decided."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting

Owner = int | str | None
"""A call's number, a task's name, or None for the run. A wait ends when its owner moves on."""


class Note(NamedTuple):
    """What staff wrote with a decision, for the model."""

    task: str
    text: str


@dataclass(slots=True, eq=False)
class Waits:
    asked: dict[str, Waiting] = field(default_factory=dict)  # All that were ever open.
    decisions: dict[str, list[e.Decided]] = field(default_factory=dict)
    open: dict[str, e.WaitOpened] = field(default_factory=dict)
    decided: set[str] = field(default_factory=set)  # Open, until their owners act on the decision.
    owned: dict[Owner, list[str]] = field(default_factory=dict)
    timers: list[tuple[float, str]] = field(default_factory=list)  # A heap.
    fired: set[str] = field(default_factory=set)  # Open, and no longer in it.
    parked: dict[str, Callable[[], None]] = field(default_factory=dict)  # How to wake each task.
    for_people: set[str] = field(default_factory=set)  # Those that a person can decide now.
    kinds: Counter[str] = field(default_factory=Counter)  # Of those.
    version: int = 0  # Rises with each change to those.
    notes: dict[Owner, list[Note]] = field(default_factory=dict)
    ended_at: int = 0  # The number of the event that last ended a wait.

    @property
    def shown(self) -> list[Waiting]:
        """Writes in doubt first, since they hold up the rest, then the user's, and timers last."""
        found = (each.waiting for name, each in self.open.items() if name not in self.decided)
        return sorted(
            found, key=lambda w: (w.kind != "in_doubt", not w.for_the_user, not w.for_a_person)
        )

    @property
    def first(self) -> Waiting | None:
        """The first of `shown`, without sorting what may be thousands of timers and events."""
        if self.for_people:
            return self.shown[0]
        return next((x.waiting for name, x in self.open.items() if name not in self.decided), None)

    @property
    def wake_at(self) -> float | None:
        while self.timers:
            at, name = self.timers[0]
            if name in self.open and self.open[name].wake_at == at:
                return at
            heapq.heappop(self.timers)
        return None

    def is_open(self, opened: e.WaitOpened, now: float) -> bool:
        """Not if its timer has fired by a clock that was ahead of this one. It needs another."""
        name = opened.waiting.id
        early = name in self.fired and (opened.wake_at or 0) > now
        return not early and name not in self.decided and self.open.get(name) == opened

    def add(self, opened: e.WaitOpened) -> None:
        name = opened.waiting.id
        if name in self.open:
            self.owned[self.open[name].owner].remove(name)
        self.asked[name], self.open[name] = opened.waiting, opened
        self.owned.setdefault(opened.owner, []).append(name)
        self.decided.discard(name)
        self.fired.discard(name)
        if opened.wake_at is not None:
            heapq.heappush(self.timers, (opened.wake_at, name))
        if opened.waiting.for_a_person:
            self.kinds[opened.waiting.kind] += name not in self.for_people
            self.for_people.add(name)
            self.version += 1

    def decide(self, event: e.Decided) -> None:
        self.decisions.setdefault(event.waiting_id, []).append(event)
        self.decided.add(event.waiting_id)
        self._withdraw(event.waiting_id)

    def close(self, owner: Owner) -> list[Waiting]:
        closed = [self.open.pop(name).waiting for name in self.owned.pop(owner, ())]
        for each in closed:
            self.decided.discard(each.id)
            self.fired.discard(each.id)
            self._withdraw(each.id)
        return closed

    def due(self, now: float) -> list[Waiting]:
        """The waits whose time has come. Each is given once."""
        found = []
        while (at := self.wake_at) is not None and at <= now:
            found.append(self.open[heapq.heappop(self.timers)[1]].waiting)
            self.fired.add(found[-1].id)
        return found

    def _withdraw(self, name: str) -> None:
        if name in self.for_people:
            self.for_people.remove(name)
            self.kinds[self.asked[name].kind] -= 1
            self.version += 1
