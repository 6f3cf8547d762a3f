"""How full Redis is. From half, ended runs are archived early. From 80%, new work is refused."""

from typing import NamedTuple

from callsheet.base.errors import Overloaded
from callsheet.contracts.storage import RedisHealth, StorageTrouble
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

ARCHIVE_DOWN = "archiving:down"  # A lock whose holder is the error.
FULL = "The service's Redis is nearly full, so it takes no new work until there is room."
_SHORT_FROM = 0.5
_LEAST_BYTES = 16_000_000
_TOO_SMALL = " Give it 16 MB at least, since the filters of what is archived take several."


class Usage(NamedTuple):
    used: int
    limit: int  # 0 if it is not known.
    full: bool
    evicts: bool

    @property
    def short(self) -> bool:
        return 0 < self.limit * _SHORT_FROM < self.used


class RedisMemory:
    def __init__(self, connection: Connection, keys: Keys, has_archive: bool) -> None:
        self._redis, self._shard, self._has_archive = connection, keys.shard(), has_archive

    async def usage(self) -> Usage:
        used, limit, full, evicts = await self._redis.script("memory", self._shard)
        return Usage(used, limit, bool(full), bool(evicts))

    async def require_room(self) -> None:
        if (await self.usage()).full:
            raise Overloaded(FULL)

    async def health(self, with_cause: bool) -> RedisHealth:
        """The cause is for the operator: it can name hosts and paths."""
        usage, troubles = await self.usage(), dict[StorageTrouble, str]()
        if usage.full:
            troubles["full"] = FULL + _TOO_SMALL * (usage.limit < _LEAST_BYTES)
        if usage.short and not self._has_archive:
            troubles["no_archive"] = "Redis is over half full, and no 'archive.url' is set."
        if cause := await self._redis.command("GET", self._shard + ARCHIVE_DOWN):
            troubles["archive_down"] = cause.decode() if with_cause else "The archive is down."
        if usage.evicts:
            troubles["evicts"] = "Redis can evict journals. Set `maxmemory-policy noeviction`."
        return RedisHealth(
            used_bytes=usage.used, limit_bytes=usage.limit or None, troubles=troubles
        )
