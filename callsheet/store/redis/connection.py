"""One pipelined connection to Redis, and the Lua scripts that run over it."""

import asyncio
import hashlib
import itertools
import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import hiredis
from redis import exceptions

from callsheet.base.errors import Unavailable
from callsheet.base.secrecy import mask_secrets
from callsheet.contracts.events import FORMAT
from callsheet.store.redis.primary import Primary

Argument = str | bytes | int | float
_MAX_BATCH = 512
_LINGER_SECONDS = 0.005
_ALLOW_OOM = "#!lua flags=allow-oom\n"
_NOT_RUN = (exceptions.NoScriptError, exceptions.OutOfMemoryError)
_NOT_TEXT = ("EVAL", "return redis.error_reply('ERR an argument is not valid text')", 0)
MEGABYTES = "CALLSHEET_REDIS_MEGABYTES"
READ_BITS = "BITFIELD_RO"


@dataclass(frozen=True)
class Address:
    """Where a project's data is, and the key of its hash chains, which Redis never sees."""

    url: str = field(repr=False)
    project: str
    chain_key: bytes = field(repr=False)
    archive: str | None = field(default=None, repr=False)
    on_cluster: bool = False
    index: str | None = field(default=None, repr=False)


def counted(items: Iterable[Argument]) -> list[Argument]:
    """A list as `take` in common.lua reads it."""
    listed = list(items)
    return [len(listed), *listed]


def flat(pairs: Mapping[str, Argument]) -> list[Argument]:
    return [2 * len(pairs), *itertools.chain.from_iterable(pairs.items())]


def paired(items: list[bytes]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def info_fields(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


def past_maxmemory(command: tuple[Argument, ...]) -> tuple[Argument, ...]:
    """A write to one key, in a form that a full Redis takes."""
    return ("EVAL", f"{_ALLOW_OOM}return redis.call(unpack(ARGV))", 1, command[1], *command)


@cache
def _script(name: str, format: int) -> tuple[str, str]:
    folder = files("callsheet.store") / "lua"
    parts = [(folder / f"{each}.lua").read_text() for each in ("common", name)]
    if not (stated := os.environ.get(MEGABYTES) or "0").isdecimal():
        raise Unavailable(f"{MEGABYTES} must be a whole number.")
    source = "".join([f"local FORMAT, MEGABYTES = {format}, {int(stated)}\n", *parts])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def _packed(command: tuple[Argument, ...]) -> bytes:
    """One with a lone surrogate gets an error as its reply, so that the rest of its batch runs."""
    try:
        packed: bytes = hiredis.pack_command(command)  # type: ignore[arg-type]
    except UnicodeError:
        return _packed(_NOT_TEXT)
    return packed


def _unavailable(error: Exception) -> Unavailable:
    return Unavailable(mask_secrets(f"Redis: {error}"))


class Connection:
    """Sends all commands that are waiting as one pipeline, in the order they were given.

    After a lost connection the whole batch is sent again, for up to `patience` seconds. So
    every command and script that goes through here has to be safe to repeat.

    A write that a full Redis refuses is sent again as one that it takes, or accepted runs could not
    end and nothing could be archived. It is new work that is refused: see `memory.py`.
    """

    def __init__(self, url: str, patience: float = 10) -> None:
        self.primary = Primary(url)
        self.format, self._patience = FORMAT, patience
        self._waiting: list[tuple[tuple[Argument, ...], asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None
        self._spare = asyncio.Semaphore(32)
        self._sources: dict[Argument, str] = {}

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
        sha, source = _script(name, self.format)
        self._sources[sha] = source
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
        return info_fields(await self.command("INFO", *sections))

    async def scan(self, pattern: str) -> AsyncIterator[bytes]:
        """The keys that match, some perhaps twice. It looks at every key in Redis."""
        cursor = None
        while cursor != b"0":
            cursor, keys = await self.command("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000)
            for key in keys:
                yield key

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
                try:
                    replies = await self._send([arguments for arguments, _ in batch])
                except Exception as error:  # Of whatever kind, or its callers would wait for good.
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
                if any(isinstance(reply, _NOT_RUN) for reply in replies):
                    await self._send_again(commands, replies)
                return replies
            except exceptions.AuthenticationError:
                raise
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                if time.monotonic() - began > self._patience:
                    raise
                await asyncio.sleep(min(1, 0.02 + (time.monotonic() - began) / 2))

    async def _send_again(self, commands: list[tuple[Argument, ...]], replies: list[Any]) -> None:
        """Only those that did not run: the others' first replies are the true ones."""
        if any(isinstance(reply, exceptions.NoScriptError) for reply in replies):
            await self._exchange([("SCRIPT", "LOAD", each) for each in self._sources.values()])
        again = {}
        for i, (command, reply) in enumerate(zip(commands, replies, strict=True)):
            if isinstance(reply, exceptions.OutOfMemoryError) and command[0] == "EVALSHA":
                again[i] = ("EVAL", _ALLOW_OOM + self._sources[command[1]], *command[2:])
            elif isinstance(reply, exceptions.OutOfMemoryError):
                if command[0] == "EVAL":
                    raise reply
                again[i] = past_maxmemory(command)
            # A filter of what has been archived must be read after the look at Redis itself.
            elif isinstance(reply, _NOT_RUN) or command[0] == READ_BITS:
                again[i] = command
        for i, reply in zip(again, await self._send(list(again.values())), strict=True):
            replies[i] = reply

    async def _exchange(self, commands: list[tuple[Argument, ...]]) -> list[Any]:
        """Raw replies, so that their shapes do not depend on the client library's settings."""
        pool, link = (await self.primary.client()).connection_pool, None
        replies: list[Any] = []
        try:
            async with self.primary.timeout(30):
                link = await pool.get_connection()
                packed = b"".join(map(_packed, commands))
                await link.send_packed_command(packed, check_health=False)
                for _ in commands:
                    try:
                        replies.append(await link.read_response())
                    except exceptions.ReadOnlyError as error:  # A failover: find the new primary.
                        raise exceptions.ConnectionError(str(error)) from None
                    except exceptions.ResponseError as error:
                        replies.append(error)
        except BaseException as error:
            if link:
                await link.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                raise exceptions.TimeoutError("no reply in 30 s, or before a failover") from None
            raise
        finally:
            if link:
                await pool.release(link)
        return replies

    async def close(self) -> None:
        self._flush()
        if self._sender:
            await asyncio.wait([self._sender], timeout=min(10, self._patience))
        await self.primary.close()
