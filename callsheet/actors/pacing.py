"""A run and the clock: how often it may ask a model, and how long its machine has slept."""

import asyncio
import time
import weakref
from bisect import insort

_MINUTE = 60
_TICK_SECONDS = 1
_ASLEEP_AFTER = 5


class RequestRate:
    """`max_rpm`. A request counts from when it is sent, whatever becomes of it."""

    def __init__(self, earlier: list[float]) -> None:
        self._sent = sorted(earlier)

    async def take_turn(self, limit: int | None) -> float:
        while limit and len(self._sent) >= limit:
            if (wait := self._sent[-limit] + _MINUTE - time.time()) <= 0:
                break
            await asyncio.sleep(wait)
        insort(self._sent, now := time.time())
        return now

    def give_back(self, turn: float) -> None:
        """Nothing was sent after all."""
        self._sent.remove(turn)


class _SleepMeter:
    """A tick that comes seconds late shows that the machine, or the process, was suspended."""

    def __init__(self) -> None:
        self._slept, self._seen = 0.0, time.time()
        self._tick()

    def _tick(self) -> None:
        self.read()
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def read(self) -> float:
        before, self._seen = self._seen, time.time()
        if self._seen - before > _ASLEEP_AFTER:
            self._slept += self._seen - before
        return self._slept


_meters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _SleepMeter] = (
    weakref.WeakKeyDictionary()
)


class Sleep:
    """The seconds of sleep that one run's journal has yet to be told of."""

    def __init__(self) -> None:
        if (loop := asyncio.get_running_loop()) not in _meters:
            _meters[loop] = _SleepMeter()
        self._meter = _meters[loop]
        self._told = self._meter.read()

    def take(self) -> float | None:
        before, self._told = self._told, self._meter.read()
        return round(self._told - before, 3) or None

    async def until(self, deadline: float) -> None:
        """A deadline moves by as long as the machine sleeps before it."""
        while (left := deadline + self._meter.read() - self._told - time.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
