"""One pipelined connection to Redis, and the Lua scripts that run over it."""

import asyncio
import hashlib
import itertools
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from callsheet.base.errors import Unavailable
from callsheet.base.secrecy import mask_secrets
from callsheet.contracts.events import FORMAT

Argument = str | bytes | int | float
_MAX_BATCH = 512
_LINGER_SECONDS = 0.005


@dataclass(frozen=True)
class Address:
    """Where a project's data is, and the key of its hash chains, which Redis never sees."""

    url: str = field(repr=False)
    project: str
    chain_key: bytes = field(repr=False)
    archive: str | None = field(default=None, repr=False)
    on_cluster: bool = False


def counted(items: Iterable[Argument]) -> list[Argument]:
    """A list as `take` in common.lua reads it."""
    listed = list(items)
    return [len(listed), *listed]


def flat(pairs: Mapping[str, Argument]) -> list[Argument]:
    return [2 * len(pairs), *itertools.chain.from_iterable(pairs.items())]


def paired(items: list[bytes]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


@cache
def _script(name: str, format: int) -> tuple[str, str]:
    folder = files("callsheet.store") / "lua"
    parts = [(folder / f"{each}.lua").read_text() for each in ("common", name)]
    source = "".join([f"local FORMAT = {format}\n", *parts])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(mask_secrets(f"Redis: {error}"))


class Connection:
    """Sends all commands that are waiting as one pipeline, in the order they were given.

    After a lost connection the whole batch is sent again, for up to `patience` seconds. So
    every command and script that goes through here has to be safe to repeat.
    """

    def __init__(self, url: str, patience: float = 10) -> None:
        self.redis = Redis.from_url(
            url,
            protocol=2,
            socket_timeout=None,
            socket_connect_timeout=5,
            retry=Retry(NoBackoff(), 0),
        )
        self.format, self._patience = FORMAT, patience
        self._waiting: list[tuple[tuple[Argument, ...], asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._spare = asyncio.Semaphore(32)
        self._sources: dict[str, str] = {}

    def command(self, *arguments: Argument) -> asyncio.Future[Any]:
        reply = self._enqueue(arguments)
        self._flush()
        return reply

    def _enqueue(self, arguments: tuple[Argument, ...]) -> asyncio.Future[Any]:
        self._waiting.append((arguments, reply := asyncio.get_running_loop().create_future()))
        return reply

    def _flush(self) -> None:
        if self._waiting and self._sender is None:
            self._sender = asyncio.create_task(self._send_all())

    def script(
        self, name: str, key: str, *arguments: Argument, urgent: bool = True
    ) -> asyncio.Future[Any]:
        """Run `lua/<name>.lua`. It touches only keys that share `key`'s hash tag.

        Unless it is `urgent`, it waits a moment for the next command, to share its sync to disk.
        """
        sha, self._sources[name] = _script(name, self.format)
        if urgent:
            return self.command("EVALSHA", sha, 1, key, *arguments)
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._flush)
        return self._enqueue(("EVALSHA", sha, 1, key, *arguments))

    async def apart(self, *commands: tuple[Argument, ...]) -> list[Any]:
        """Commands that may block, together on a connection of their own."""
        try:
            async with self._spare:
                replies = await self._send(list(commands))
            for reply in replies:
                if isinstance(reply, exceptions.RedisError):
                    raise reply
        except exceptions.RedisError as error:
            raise _unavailable(error) from None
        return replies

    async def info(self, *sections: str) -> dict[str, str]:
        lines = (await self.command("INFO", *sections)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
                try:
                    replies = await self._send([arguments for arguments, _ in batch])
                except exceptions.RedisError as error:
                    replies = [error] * len(batch)
                for (_, future), reply in zip(batch, replies, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(reply, Exception):
                        future.set_exception(_unavailable(reply))
                    else:
                        future.set_result(reply)
        finally:
            self._sender = None

    async def _send(self, commands: list[tuple[Argument, ...]]) -> list[Any]:
        began = time.monotonic()
        while True:
            try:
                replies = await self._exchange(commands)
                if any(isinstance(reply, exceptions.NoScriptError) for reply in replies):
                    await self._exchange([("SCRIPT", "LOAD", s) for s in self._sources.values()])
                    # Only those that did not run: the others' first replies are the true ones.
                    again = [i for i, r in enumerate(replies) if isinstance(r, Exception)]
                    for i, reply in zip(
                        again, await self._send([commands[i] for i in again]), strict=True
                    ):
                        replies[i] = reply
                return replies
            except exceptions.AuthenticationError:
                raise
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                if time.monotonic() - began > self._patience:
                    raise
                await asyncio.sleep(min(1, 0.02 + (time.monotonic() - began) / 2))

    async def _exchange(self, commands: list[tuple[Argument, ...]]) -> list[Any]:
        """Raw replies, so that their shapes do not depend on the client library's settings."""
        pool = self.redis.connection_pool
        link = await pool.get_connection()
        replies: list[Any] = []
        try:
            async with asyncio.timeout(30):
                packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
                await link.send_packed_command(packed, check_health=False)
                for _ in commands:
                    try:
                        replies.append(await link.read_response())
                    except exceptions.ReadOnlyError as error:  # A failover: find the new primary.
                        raise exceptions.ConnectionError(str(error)) from None
                    except exceptions.ResponseError as error:
                        replies.append(error)
        except BaseException as error:
            await link.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                raise exceptions.TimeoutError("no reply in 30 s") from None
            raise
        finally:
            await pool.release(link)
        return replies

    async def close(self) -> None:
        self._flush()
        if self._sender:
            await asyncio.wait([self._sender], timeout=min(10, self._patience))
        await self.redis.aclose()
