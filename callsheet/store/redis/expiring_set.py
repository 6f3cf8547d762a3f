"""A few texts that expire, of which each process keeps a copy. Reading them costs no command."""

import asyncio
import contextlib
import time

from callsheet.base.errors import Unavailable
from callsheet.store.redis.connection import paired
from callsheet.store.redis.signals import wait_for_hint
from callsheet.store.store import Store

_REFRESH_SECONDS = 30


class ExpiringSet:
    def __init__(self, store: Store, *name: str) -> None:
        self._redis, self._signals = store.connection, store.signals
        self._key = store.keys.tagged(*name)
        self._until: dict[str, float] = {}

    def current(self) -> list[str]:
        return [text for text, until in self._until.items() if until > time.time()]

    def add(self, text: str, seconds: float) -> None:
        """It holds here at once, and elsewhere in a moment."""
        self._keep(text, time.time() + seconds)
        self._redis.script("expiring_set", self._key, text, int(seconds * 1000)).cancel()

    def _keep(self, text: str, until: float) -> None:
        self._until[text] = max(until, self._until.get(text, 0))

    async def read(self) -> list[str]:
        self._until = {text: self._until[text] for text in self.current()}
        for text, left in paired(await self._redis.script("expiring_set", self._key)).items():
            self._keep(text.decode(), time.time() + left / 1000)
        return self.current()

    async def follow(self) -> None:
        changed = asyncio.Event()
        async with self._signals.listen(self._key, lambda _: changed.set()):
            while True:
                with contextlib.suppress(Unavailable):
                    await self.read()
                await wait_for_hint(changed, at_most=_REFRESH_SECONDS)
