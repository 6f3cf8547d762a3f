"""Who may start a tool, and whether the process that started a write still exists."""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, TypeVar

import psutil

from callsheet.base.errors import Unavailable
from callsheet.base.values import digest
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection
from callsheet.store.redis.replicas import Replicas
from callsheet.store.runs.journal import result_message
from callsheet.store.runs.secrets import Encrypted

T = TypeVar("T")
Permit = Literal["go", "started", "halted", "fenced", "spent"]
MAX_STARTS = 4
ABSENCE_SECONDS = 5.0
_LOST = "Redis has lost the claim on a write, which was not started."
_REPLICATION_MS = 5000
_FAILOVER_MS = 60_000  # Sentinels take that long to see a replica as down, or to bring one back.


def _machine() -> str:
    """Two processes with the same value can see each other's process ids."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest(boot, os.readlink("/proc/self/ns/pid"), socket.gethostname())
    return secrets.token_hex(16)


def _birth(pid: int) -> str:
    """Tells a process from a later one with its id. Empty if there is none."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return str(round(process.create_time() - psutil.boot_time()))
    return ""


async def _once_reachable(ask: Callable[[], Awaitable[T]]) -> T:
    """A live process that gave up with a claim in hand would leave its write in doubt for good."""
    while True:
        with contextlib.suppress(Unavailable):
            return await ask()
        await asyncio.sleep(1)


class Intents:
    def __init__(self, connection: Connection, keys: Keys, replicas: Replicas) -> None:
        self._redis, self._keys, self._replicas = connection, keys, replicas
        self._machine = _machine()
        self.process = f"{self._machine}.{os.getpid()}.{_birth(os.getpid())}"

    def new_attempt(self) -> str:
        return f"{self.process}/{secrets.token_hex(8)}"

    def presence(self, process: str) -> str:
        """The channel that an executor listens to for as long as it lives."""
        return f"{self._keys.shard()}alive:{process}"

    async def begin(
        self, run_id: str, epoch: int, call: int, attempt: str = ""
    ) -> Permit | Encrypted:
        """May a tool start? A write names its `attempt`, and only one is ever told to go.

        A run that has secrets is given them in place of "go".
        """
        arguments = (run_id, epoch, call, attempt, MAX_STARTS)
        reply = await self._redis.script("begin", self._keys.shard(run_id), *arguments)
        if isinstance(reply, list):
            return Encrypted(reply[0].decode())
        permit: Permit = reply.decode()
        return permit

    async def still_wanted(self, run_id: str, epoch: int) -> bool:
        """Whether a tool that has failed may be tried again."""
        with contextlib.suppress(Unavailable):
            state = self._keys.run(run_id, "state")
            found = await self._redis.command("HMGET", state, "epoch", "halted")
            return bool(found[0] == str(epoch).encode() and found[1] != b"1")
        return False

    async def replicated(self, run_id: str, call: int, attempt: str) -> bool:
        """Whether a claim would survive a failover. Raises Unavailable if one has just lost it."""
        replicas, intents = self._replicas, self._keys.run(run_id, "intents")
        if not (await _once_reachable(replicas.counts))[1]:
            return True

        async def look() -> tuple[bool, bool]:
            history = replicas.history
            if await self._redis.command("HGET", intents, call) != attempt.encode():
                return False, False
            found = await replicas.wait(max(1, await replicas.promotable()))
            enough = found.replicas >= max(1, await replicas.promotable())
            return True, enough and found.history == history

        patience = _FAILOVER_MS if replicas.has_sentinels else _REPLICATION_MS
        deadline = time.monotonic() + patience / 1000
        while True:
            ours, confirmed = await _once_reachable(look)
            if not ours:
                raise Unavailable(_LOST)
            if confirmed or time.monotonic() > deadline:
                return confirmed

    async def give_up(self, run_id: str, call: int, attempt: str, message: bytes) -> None:
        """Tell the run that its write was not started, unless another attempt may be making it."""
        arguments = (self._keys.shard(run_id), run_id, call, attempt, result_message(call), message)
        if not await _once_reachable(lambda: self._redis.script("unstarted", *arguments)):
            raise Unavailable(_LOST)

    async def is_over(self, run_id: str, call: int) -> bool:
        """Whether the process that started a write is dead. One that is merely paused is not."""
        attempt = await self._redis.command("HGET", self._keys.run(run_id, "intents"), call)
        return attempt in (None, b"open") or await self._is_dead(attempt.decode().partition("/")[0])

    async def _is_dead(self, process: str) -> bool:
        machine, pid, birth = process.split(".")
        if machine == self._machine:
            now = _birth(int(pid))
            return not now or abs(int(now) - int(birth)) > 2
        # Its kernel keeps a paused process's connection open, and closes a dead one's. A live
        # one that Redis has dropped is back within a second.
        for _ in range(10):
            if (await self._redis.command("PUBSUB", "NUMSUB", self.presence(process)))[1]:
                return False
            await asyncio.sleep(ABSENCE_SECONDS / 10)
        return True
