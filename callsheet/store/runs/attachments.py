"""A run's images and files, each by its digest. They lie among its values, and go when those do."""

import asyncio
import base64
import hashlib
from collections.abc import Iterable

from callsheet.base.binary import MAX_BINARY_BYTES, Binary
from callsheet.store.archive.archive import Archive
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection
from callsheet.store.runs.snapshot import Snapshot

MAX_RUN_BYTES = 100_000_000
SIZE = "file_bytes"  # A field of the run's hash, if it has files.


def as_values(files: Iterable[Binary]) -> dict[str, bytes]:
    return {f"file:{each.sha256}": each.data for each in files}


class RunFiles:
    def __init__(self, connection: Connection, keys: Keys, archive: Archive | None) -> None:
        self._redis, self._keys, self._archive = connection, keys, archive

    async def put(self, run_id: str, files: Iterable[Binary]) -> None:
        """One that is over a limit is not kept, and its model is told so."""
        for field, data in as_values(files).items():
            if len(data) <= MAX_BINARY_BYTES:
                shard = self._keys.shard(run_id)
                await self._redis.script("attach", shard, run_id, field, data, MAX_RUN_BYTES)

    async def get(self, run_id: str, sha256: str) -> bytes | None:
        """The journal vouches for the digest, and that for the bytes."""
        values = self._keys.run(run_id, "values")
        data: bytes | None = await self._redis.command("HGET", values, f"file:{sha256}")
        if data is None and self._archive:
            kept = await asyncio.to_thread(self._archive.get, run_id)
            data = base64.b64decode(kept.files[sha256]) if kept and sha256 in kept.files else None
        return data if data and hashlib.sha256(data).hexdigest() == sha256 else None

    async def for_archive(self, run: Snapshot) -> dict[str, str]:
        if SIZE not in run.fields:
            return {}
        values, files = self._keys.run(run.run_id, "values"), {}
        for field in await self._redis.command("HKEYS", values):
            sha256 = field.decode().partition(":")[2]
            if sha256 and (data := await self._redis.command("HGET", values, field)):
                files[sha256] = base64.b64encode(data).decode()
        return files
