"""Finding runs, and the crew definitions that they started with."""

import asyncio
import hashlib

from callsheet.contracts.errors import NotFound
from callsheet.contracts.runs import RunSummary
from callsheet.contracts.values import digest, loads
from callsheet.roles.definition import Definition
from callsheet.store.chain import BrokenJournal
from callsheet.store.connection import Connection
from callsheet.store.keys import Keys

_PAGE = 200


class Catalog:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys
        self._definitions: dict[str, Definition] = {}

    async def publish(self, definition: Definition) -> None:
        key = self._keys.tagged("crew", definition.digest)
        await self._redis.command("SET", key, definition.text)

    async def definition(self, name: str) -> Definition:
        if name not in self._definitions:
            text = await self._redis.command("GET", self._keys.tagged("crew", name)) or b""
            if hashlib.sha256(text).hexdigest()[:32] != name:
                raise BrokenJournal(f"The crew definition {name} is missing or changed.")
            if name not in self._definitions:  # Many runs may have asked at once.
                self._definitions[name] = Definition.from_text(text.decode())
        return self._definitions[name]

    async def summary(self, run_id: str) -> RunSummary:
        names = ("crew", "status", "tenant", "user", "created")
        values = await self._redis.command("HMGET", self._keys.run(run_id), *names)
        if values[0] is None:
            raise NotFound(f"There is no run {run_id[:40]!r}.")
        fields = dict(zip(names, values, strict=True))
        fields |= {"id": run_id, "user": loads(fields["user"]), "status": fields["status"].decode()}
        return RunSummary.model_validate(fields)

    async def newest(
        self, limit: int, tenant: str | None = None, **wanted: str | None
    ) -> list[RunSummary]:
        """The latest runs whose summaries have the `wanted` values."""
        index = f"{self._keys.shard()}runs{'' if tenant is None else ':' + digest(tenant)}"
        found: list[RunSummary] = []
        start = 0
        while len(found) < limit and (
            page := await self._redis.command("ZRANGE", index, start, start + _PAGE - 1, "REV")
        ):
            start += _PAGE
            found += [
                summary
                for summary in await asyncio.gather(*(self.summary(i.decode()) for i in page))
                if all(value in (None, getattr(summary, key)) for key, value in wanted.items())
            ]
        return found[:limit]
