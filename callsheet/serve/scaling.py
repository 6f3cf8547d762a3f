"""How many actors a pool should have."""

from dataclasses import dataclass

from callsheet.roles.settings import Range

GROW_AFTER = 5.0
SHRINK_AFTER = 120.0
_BUSY = 0.75
_IDLE = 0.35


@dataclass
class Scaler:
    """`demand` is in actors' worth: the sum of each one's share of a core, or of its capacity."""

    limits: Range
    size: int
    _trend: int = 0
    _since: float = 0

    def observe(self, demand: float, ready: int, now: float) -> int:
        grow = ready == self.size < self.limits.max and demand > _BUSY * self.size
        shrink = self.size > self.limits.min and demand < _IDLE * (self.size - 1)
        trend = grow - shrink
        if trend != self._trend:
            self._trend, self._since = trend, now
        elif trend and now - self._since >= (GROW_AFTER if grow else SHRINK_AFTER):
            # A saturated actor cannot show how much more is wanted, so growth is by half.
            self.size = min(self.limits.max, self.size + (max(1, self.size // 2) if grow else -1))
            self._since = now
        return self.size
