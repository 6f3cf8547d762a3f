"""Finding runs, and the crew definitions that they started with."""

import asyncio
import hashlib

from callsheet.base.values import digest, loads
from callsheet.contracts.access import Grant
from callsheet.contracts.runs import RunFilter, RunPage, RunSummary
from callsheet.roles.definition import Definition
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired
from callsheet.store.runs.chain import BrokenJournal

_SUMMARY = ("crew", "status", "tenant", "user", "conversation", "created")
_BATCH = 500
_MAX_BATCHES = 10


class Catalog:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys
        self._definitions: dict[str, Definition] = {}

    async def publish(self, definition: Definition) -> None:
        key = self._keys.tagged("crew", definition.digest)
        await self._redis.command("SET", key, definition.text)
        self._definitions[definition.digest] = definition
        for child in definition.child_crews.values():
            await self.publish(child)

    def knows(self, definition: Definition) -> bool:
        return definition.digest in self._definitions

    async def definition(self, name: str, archived: str | None = None) -> Definition:
        if archived or name not in self._definitions:
            key = self._keys.tagged("crew", name)
            text = archived.encode() if archived else await self._redis.command("GET", key) or b""
            if hashlib.sha256(text).hexdigest()[:32] != name:
                raise BrokenJournal(f"The crew definition {name} is missing or changed.")
            if name not in self._definitions:  # Many runs may have asked at once.
                self._definitions[name] = Definition.from_text(text.decode())
        return self._definitions[name]

    async def crews(self) -> list[str]:
        """The names in all definitions."""
        found = set()
        async for key in self._redis.scan(self._keys.tagged("crew", "*")):
            stored = loads((await self._redis.command("GET", key)).decode())
            found |= set(stored.get("routes") or [stored["name"]])
        return sorted(found)

    async def summary(self, run_id: str) -> RunSummary | None:
        """None if the run is not in Redis."""
        *values, asks, format = await self._redis.script(
            "fields", self._keys.shard(run_id), run_id, *_SUMMARY, "asks", "format"
        )
        if values[0] is None:
            return None
        fields = {name: value.decode() for name, value in zip(_SUMMARY, values, strict=True)}
        fields |= {name: loads(fields[name]) for name in ("user", "conversation")}
        inbox = asks == b"1" if format else fields["status"] == "waiting"
        return RunSummary(id=run_id, inbox=inbox, **fields)

    async def run_ids(self) -> list[str]:
        found, cursor = [], b"0"
        while True:
            cursor, rows = await self._redis.command(
                "ZSCAN", f"{self._keys.shard()}runs", cursor, "COUNT", 1000
            )
            found += [name.decode() for name in rows[::2]]
            if cursor == b"0":
                return found

    async def owned(self, tenant: str, user: str) -> list[str]:
        index = f"{self._keys.shard()}owned:{digest(tenant, user)}"
        return [each.decode() for each in await self._redis.command("ZRANGE", index, 0, -1)]

    async def page(self, wanted: RunFilter, grant: Grant | None = None) -> RunPage:
        """The newest in Redis first. One call looks at a bounded number, however few match."""
        index = f"{self._keys.shard()}runs"
        if wanted.tenant and wanted.user is not None:
            index = f"{self._keys.shard()}owned:{digest(wanted.tenant, wanted.user)}"
        elif wanted.tenant:
            index += f":{digest(wanted.tenant)}"
            # Most runs have completed, so that status narrows less than a crew does.
            if wanted.inbox:
                await self._redis.script("older_waits", self._keys.shard())
                index += ":inbox"
            elif wanted.crew and wanted.status in (None, "completed"):
                index += f":crew:{wanted.crew}"
            elif wanted.status:
                index += f":{wanted.status}"
        tests = wanted.model_dump(include={*_SUMMARY, "inbox"}, exclude_none=True).items()
        found: list[RunSummary] = []
        cursor, size = wanted.cursor, wanted.limit + 1
        if wanted.until is not None and not cursor:
            cursor = f"{max(0, int(wanted.until * 1e6)):016}-{'0' * 21}"
        for _ in range(_MAX_BATCHES):
            cursors, more = await self._after(index, cursor, size)
            summaries = await asyncio.gather(*(self.summary(each[-21:]) for each in cursors))
            for own, summary in zip(cursors, summaries, strict=True):
                if len(found) == wanted.limit:
                    return RunPage(runs=found, next=cursor)
                cursor = own
                if summary and summary.created < (wanted.since or 0):
                    return RunPage(runs=found, next=None)
                visible = summary and (not grant or grant.has_crew(summary.crew))
                if summary and visible and all(getattr(summary, k) == v for k, v in tests):
                    found.append(summary)
            if not more:
                return RunPage(runs=found, next=None)
            size = _BATCH
        return RunPage(runs=found, next=cursor)

    async def _after(self, index: str, cursor: str | None, size: int) -> tuple[list[str], bool]:
        """Cursors into an index, as "time-id", since two runs can have the same time."""
        start = cursor.partition("-")[0] if cursor else "+inf"
        rows = await self._redis.command(
            "ZRANGE", index, start, "-inf", "BYSCORE", "REV", "LIMIT", 0, size, "WITHSCORES"
        )
        cursors = [f"{int(float(at))}-{name.decode()}" for name, at in paired(rows).items()]
        return [each for each in cursors if not cursor or each < cursor], len(cursors) == size
