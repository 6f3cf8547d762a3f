"""What a role's tasks have done so far, as a guide to what those under way will need."""

from collections import Counter
from dataclasses import dataclass, field

HORIZON = 3  # Calls.
_MEMORY = 64  # Samples, after which a mean follows the recent ones.
_PRIOR_CALLS = 4
_PASSING = 0.6


@dataclass(slots=True)
class Mean:
    value: float = 0
    count: int = 0

    def add(self, sample: float) -> None:
        self.count += 1
        self.value += (sample - self.value) / min(self.count, _MEMORY)


@dataclass(slots=True, eq=False)
class Forecast:
    prefix: int  # Tokens that all of the role's prompts begin with, at most.
    told: Mean = field(default_factory=Mean)  # The part of a task's data that its prompt shows.
    growth: Mean = field(default_factory=Mean)  # Tokens that a prompt gains from call to call.
    reply: Mean = field(default_factory=Mean)
    absence: Mean = field(default_factory=Mean)  # Seconds from a reply to the next call.
    returns: bool = True  # Whether that is soon enough to keep a place for.
    _last: Mean = field(default_factory=Mean)
    _made: Counter[int] = field(default_factory=Counter)
    _ended: Counter[int] = field(default_factory=Counter)

    def note_call(self, number: int, generated: int, last: bool) -> None:
        self.reply.add(generated)
        self._last.add(last)
        self._made[number] += 1
        self._ended[number] += last
        if self._made[number] > 2 * _MEMORY:
            self._made[number] //= 2
            self._ended[number] //= 2

    def note_end(self, number: int) -> None:
        """A call that was not noted as its task's last has turned out to be."""
        self._last.add(True)
        self._ended[number] = min(self._ended[number] + 1, self._made[number])

    def _goes_on(self, number: int) -> float:
        """The chance that a task's call of this number is followed by another."""
        ended = self._ended.get(number, 0) + _PRIOR_CALLS * self._last.value
        return 1 - ended / (self._made.get(number, 0) + _PRIOR_CALLS)

    def project(self, load: list[float], number: int, count: int, tokens: float) -> None:
        """Add to `load` what `count` tasks at this call will hold, now and at each of the next."""
        tokens, alive = tokens + count * self.reply.value, 1.0
        if not self.returns:  # With no prefix to lose, they may as well wait in the server.
            load[0] += _PASSING * tokens
            return
        for ahead in range(len(load)):
            load[ahead] += alive * (tokens + ahead * count * self.growth.value)
            alive *= self._goes_on(number + ahead)
