"""One server of a model: what it holds, and whether it has room for more."""

import math
from collections import Counter
from dataclasses import dataclass, field

from callsheet.contracts.scheduling import Capacity, Share
from callsheet.scheduler.forecast import HORIZON, Forecast
from callsheet.scheduler.learning import Backoff, CacheLimit, CallLimit
from callsheet.scheduler.places import Place

BESIDE_CHATS = 0.25
"""The fraction of a replica that a batch gets beside chats, since each of its tokens slows every
reply on that GPU. Chats never take this much from it."""

FILL, KEEP = 0.87, 1.08
"""The fraction of a cache that runs are admitted to, and by how much they may then outgrow it. In
the rest, the prefix of a run that is away at a tool outlives what is read meanwhile."""

_PREFIX_WEIGHT = 4
_NO_ONE = Share()


@dataclass(slots=True)
class Holding:
    """Places, summed by their role and the number of their call."""

    count: int = 0
    tokens: int = 0
    groups: dict[tuple[Forecast, int], list[int]] = field(default_factory=dict)

    def add(self, place: Place, sign: int) -> None:
        self.count += sign
        self.tokens += sign * place.tokens
        group = self.groups.setdefault(key := (place.role, place.calls), [0, 0])
        group[0] += sign
        group[1] += sign * place.tokens
        if not group[0]:
            del self.groups[key]

    def peak(self, joining: Place | None, from_call: int) -> float:
        """The most tokens that they are expected to hold over their next few calls."""
        load = [0.0] * (HORIZON + 1)
        for (role, call), (count, tokens) in self.groups.items():
            if call >= from_call:
                role.project(load, call, count, tokens)
        if joining:
            joining.role.project(load, joining.calls + 1, 1, joining.tokens)
        return max(load)


@dataclass(slots=True, eq=False)
class Replica:
    """Its fullness is a fraction of its cache or of its places, whichever is fuller."""

    stated: Capacity
    batch: Holding = field(default_factory=Holding)
    chats: Holding = field(default_factory=Holding)
    roles: Counter[Forecast] = field(default_factory=Counter)
    calling: int = 0
    others: Share = _NO_ONE  # What other runners hold.
    chatting_until: float = 0
    call_limit: CallLimit = field(default_factory=CallLimit)
    cache_limit: CacheLimit = field(default_factory=CacheLimit)
    down: Backoff = field(default_factory=Backoff)

    @property
    def cache(self) -> float:
        return self.stated.tokens or self.cache_limit.tokens / FILL

    @property
    def count(self) -> int:
        return self.batch.count + self.chats.count

    @property
    def tokens(self) -> int:
        return self.batch.tokens + self.chats.tokens

    def hold(self, place: Place, sign: int) -> None:
        (self.chats if place.owner.chat else self.batch).add(place, sign)
        self.roles[place.role] += sign
        if not self.roles[place.role]:
            del self.roles[place.role]

    def cost(self, role: Forecast) -> float:
        """For choosing among replicas. Reading a role's prefix again counts for several runs."""
        unread = 0 if role in self.roles else _PREFIX_WEIGHT * role.prefix
        tokens, theirs = self.tokens + self.count + unread, self.others.batch + self.others.chats
        if self.stated.tokens:
            return tokens / (FILL * self.stated.tokens) + theirs
        return self.count / self.stated.runs + theirs if self.stated.runs else tokens

    def fullness(self, held: Holding, joining: Place | None = None, from_call: int = 0) -> float:
        places = (held.count + bool(joining)) / (self.stated.runs or math.inf)
        if self.cache == math.inf or not (held.count or joining):
            return places
        roles = self.roles.keys() | ({joining.role} if joining else set())
        # A learnt limit is of the places' own tokens.
        prefixes = sum(role.prefix for role in roles) if self.stated.tokens else 0
        return max(places, held.peak(joining, from_call) / max(1, FILL * self.cache - prefixes))

    def batch_room(self, now: float) -> float:
        if self.stated.tokens and (now < self.chatting_until or self.others.chatting):
            return BESIDE_CHATS
        return max(1 - self.fullness(self.chats) - self.others.chats, BESIDE_CHATS)

    def takes_a_call(self, now: float) -> bool:
        return self.calling + 1 <= self.call_limit.calls and now >= self.call_limit.backoff.until

    def has_room(self, place: Place, now: float, staying: bool, owed: float = 1) -> bool:
        """A place that is `staying` gives way only to those that are at least as far on.

        A runner's first goes in if the share that it is `owed` is free, however large it is.
        """
        if self.cache == math.inf and (staying or not self.stated.runs):
            return True
        if place.owner.chat:
            room = 1 - min(self.fullness(self.batch) + self.others.batch, BESIDE_CHATS)
            own, taken = self.chats, self.others.chats
        else:
            own, room, taken = self.batch, self.batch_room(now), self.others.batch
        needed = self.fullness(own, place, place.calls + 1 if staying else 0)
        if not own.count:
            return staying or taken + min(needed, owed * room) <= room
        return taken + needed <= room * (KEEP if staying else 1)
