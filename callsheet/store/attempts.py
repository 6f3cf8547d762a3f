"""Recent tries of requests that have no idempotency key, so that a marked retry finds its own."""

import secrets

from callsheet.store.connection import Connection
from callsheet.store.keys import Keys

RECENT_SECONDS = 15 * 60  # OpenAI's clients wait ten minutes for an answer.
_REFUSED_SECONDS = 10


class Attempts:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def key_for(self, request: str, retry: int) -> str | None:
        """The idempotency key for this try of a request, or None if it could be one of several."""
        arguments = (secrets.token_hex(16), retry, RECENT_SECONDS * 1000)
        key = await self._redis.script(
            "attempt", self._keys.tagged("attempts", request), *arguments
        )
        return key.decode() if key else None

    async def refused(self, request: str, retry: int, key: str) -> None:
        """This try has made no run, so the retry that is about to follow needs none found."""
        arguments = (key, retry + 1, _REFUSED_SECONDS * 1000)
        await self._redis.script("refused", self._keys.tagged("attempts", request), *arguments)
