"""Knowledge files, each by its digest: its passages, and their vectors for each embedder."""

from pydantic_core import from_json, to_json

from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection


class Knowledge:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def has(self, file: str) -> bool:
        return bool(await self._redis.command("EXISTS", self._keys.tagged("knowledge", file)))

    async def put(self, file: str, pieces: list[tuple[str, str]]) -> None:
        await self._redis.command("HSET", self._keys.tagged("knowledge", file), "", to_json(pieces))

    async def pieces(self, file: str) -> list[tuple[str, str]]:
        stored = await self._redis.command("HGET", self._keys.tagged("knowledge", file), "")
        return [(place, text) for place, text in from_json(stored or "[]")]

    async def vectors(self, file: str, part: str) -> bytes | None:
        stored: bytes | None = await self._redis.command(
            "HGET", self._keys.tagged("knowledge", file), part
        )
        return stored

    async def put_vectors(self, file: str, part: str, vectors: bytes) -> None:
        await self._redis.command("HSET", self._keys.tagged("knowledge", file), part, vectors)
