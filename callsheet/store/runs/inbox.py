"""The runs that ask something of a person. append.lua keeps the index."""

import json
from typing import NamedTuple

from callsheet.base.values import digest
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

_BATCH = 1000


class WaitingRun(NamedTuple):
    """`kinds` counts its open waits for people, and `revision` changes when they do."""

    id: str
    tenant: str
    crew: str
    kinds: dict[str, int]
    revision: str


async def waiting_runs(redis: Connection, keys: Keys, tenant: str | None) -> list[WaitingRun]:
    """The oldest first. Without a `tenant`, everyone's."""
    index = "runs:inbox" if tenant is None else f"runs:{digest(tenant)}:inbox"
    await redis.script("older_waits", keys.shard())
    found, start = dict[str, WaitingRun](), b"-inf"
    while start:
        rows, start = await redis.script("inbox", keys.shard(), index, start, _BATCH)
        found |= {row[0]: WaitingRun(*row) for row in json.loads(rows)}
    return list(found.values())
