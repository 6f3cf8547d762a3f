"""API keys. Redis holds only their hashes, each with its tenant and rights."""

import hashlib
import hmac
import os
import secrets
from functools import partial

from callsheet.base.errors import Conflict, NotFound, Unavailable
from callsheet.base.values import digest
from callsheet.contracts.access import EVERY_SCOPE, RIGHTS, ApiKey, Grant, NewKey
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired
from callsheet.store.runs.chain import Chain

ADMIN = Grant(name="admin", rights=list(RIGHTS), scopes=[EVERY_SCOPE])
_NAMING_MILLISECONDS = 30_000


def new_secret() -> str:
    return f"cs_{secrets.token_urlsafe(32)}"


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def admin_secret() -> str | None:
    secret = os.environ.get("CALLSHEET_API_KEY", "").strip()
    if secret and not (secret.isascii() and secret.isprintable()):
        raise Unavailable("CALLSHEET_API_KEY must be printable ASCII, as it goes in a header.")
    return secret or None


class ApiKeys:
    def __init__(self, connection: Connection, keys: Keys, chain: Chain) -> None:
        self._redis, self._key, self._chain = connection, keys.tagged("api-keys"), chain

    async def find(self, secret: str) -> ApiKey | None:
        name = hashed(secret)
        if (admin := admin_secret()) and hmac.compare_digest(name, hashed(admin)):
            return ApiKey(id=name[:12], **dict(ADMIN))
        return self._opened(name, await self._redis.command("HGET", self._key, name))

    def _opened(self, name: str, stored: bytes | None) -> ApiKey | None:
        body = stored and self._chain.unsigned(f"key:{name}", stored)
        return ApiKey.model_validate_json(body) if body else None

    async def _all(self) -> dict[str, ApiKey]:
        stored = paired(await self._redis.command("HGETALL", self._key))
        found = {name.decode(): self._opened(name.decode(), each) for name, each in stored.items()}
        return {name: key for name, key in found.items() if key}

    async def list_keys(self) -> list[ApiKey]:
        return sorted((await self._all()).values(), key=lambda key: (key.tenant, key.name))

    async def add(self, name: str, grant: Grant) -> ApiKey:
        key = ApiKey(id=name[:12], **dict(grant))
        signed = self._chain.signed(f"key:{name}", key.model_dump_json().encode())
        await self._redis.command("HSET", self._key, name, signed)
        return key

    async def create_key(self, grant: Grant) -> NewKey:
        """A name is a person in a journal, so two keys must not share one."""
        secret, named = new_secret(), (grant.tenant, grant.name)
        taken = Conflict(f"The tenant already has a key named '{grant.name}'.", "name")
        hold = partial(self._redis.script, "hold", f"{self._key}:{digest(*named)}", hashed(secret))
        if not await hold(_NAMING_MILLISECONDS, 0):
            raise taken
        try:
            if any((key.tenant, key.name) == named for key in await self.list_keys()):
                raise taken
            return NewKey(secret=secret, **dict(await self.add(hashed(secret), grant)))
        finally:
            await hold(0, 0)

    async def ensure_admin(self, name: str) -> bool:
        """Make the key with this hash an operator's, if there is none yet. Says if it did."""
        if admin_secret() or any(key.is_operator for key in await self.list_keys()):
            return False
        await self.add(name, ADMIN)
        return True

    async def revoke_key(self, key_id: str) -> None:
        names = [name for name, key in (await self._all()).items() if key.id == key_id]
        if not names:
            raise NotFound(f"There is no key {key_id[:40]!r}.")
        await self._redis.command("HDEL", self._key, *names)
