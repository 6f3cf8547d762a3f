"""An archive that is unmounted or replaced must not make a used key look free.

So when keys of a kind first go to it, both it and Redis get a mark. Redis's alone is an error.
"""

import asyncio

from callsheet.base.errors import Unavailable
from callsheet.store.archive.archive import Archive
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection


class Mark:
    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None, kind: str):
        self._redis, self._archive, self._kind = connection, archive, kind
        self.key = f"{keys.shard()}archived:{kind}"  # Its value is its owner's to use.

    async def require(self) -> None:
        """Before a write to the archive, and after a lookup that found nothing."""
        if not await self._redis.command("EXISTS", self.key):
            return
        marked = False
        if self._archive:
            marked = await asyncio.to_thread(self._archive.has_mark, f".{self._kind}")
        if not marked:
            raise Unavailable(
                f"The archive lacks the folder '{self._kind}', which Redis's keys were moved to. "
                "Mount it, or copy all of the earlier archive to `archive.url`."
            )

    async def set(self) -> None:
        """Only the first time, so that another folder in its place does not get the mark too."""
        if self._archive and not await self._redis.command("EXISTS", self.key):
            await asyncio.to_thread(self._archive.mark, f".{self._kind}")
            await self._redis.command("SET", self.key, "", "NX")
