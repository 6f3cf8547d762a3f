"""Recent tries of requests that have no idempotency key, so that a marked retry finds its own."""

import hashlib
import secrets

from callsheet.base.values import digest
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

RECENT_SECONDS = 15 * 60  # OpenAI's clients wait ten minutes for an answer.
_REFUSED_SECONDS = 10


def request_digest(key_id: str, user: str | None, conversation: str | None, body: bytes) -> str:
    return digest(key_id, user, conversation, hashlib.sha256(body).hexdigest())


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

    async def refuse_early(self, request: str, retry: int) -> bool:
        """As `refused`, before it has a key. False if the try before it may have made a run."""
        arguments = (secrets.token_hex(16), retry, _REFUSED_SECONDS * 1000)
        key = self._keys.tagged("attempts", request)
        return bool(await self._redis.script("refuse_early", key, *arguments))
