"""Admitting runs, the queue, and the leases on them. Every claim raises a run's epoch."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple

from callsheet.base.binary import Binary
from callsheet.base.values import digest, dumps
from callsheet.contracts.chat.segments import Segment
from callsheet.contracts.events import Entry, RunAccepted
from callsheet.roles.settings import Service, TenantLimits
from callsheet.store.archive.archive import REQUESTS, Archive
from callsheet.store.archive.marks import Mark
from callsheet.store.keys import Keys
from callsheet.store.memory.conversations import stored_form, talk_of
from callsheet.store.redis.connection import Connection, counted, flat
from callsheet.store.redis.replicas import Replicas
from callsheet.store.runs.attachments import SIZE, as_values
from callsheet.store.runs.chain import Chain
from callsheet.store.runs.snapshot import Snapshot, answered

LEASE_SECONDS = 8.0
SUSPECT_FROM = 3
METERED = "metered"  # A field of the runs whose tokens are counted.
_RANKS = {"high": -(10**15), "normal": 0, "low": 10**15}
_CHAT_RANK = -(10**14)
_STORED = (b"accepted", b"repeated")
Admission = Literal[
    "accepted",
    "repeated",
    "conflict",
    "busy",
    "waiting",
    "working",
    "newer",
    "frozen",
    "service",
    "tenant",
    "rate",
    "max_waiting",
    "tokens_per_day",
    "memory",
]


@dataclass(frozen=True)
class Lease:
    run_id: str
    epoch: int
    losses: int = 0  # Runners that fell silent on this run since it last got anywhere.


class Room(NamedTuple):
    runs: int  # New ones that a tenant may submit now.
    limit: str  # The one that says so.
    waiting: int  # Its runs that a message might answer.
    used: set[str]  # Of the keys that were asked about, those that may have a run.


def key_digest(tenant: str, user: str | None, idempotency_key: str) -> str:
    return digest(tenant, user, idempotency_key)


def request_of(run: RunAccepted, idempotency_key: str | None) -> tuple[str, str]:
    """The digests of a key and of what it asks for. Both are empty without a key."""
    once = key_digest(run.tenant, run.user, idempotency_key) if idempotency_key else ""
    return once, once and digest(run.crew, run.input, run.conversation)


def _limits(service: Service, own: TenantLimits) -> list[int]:
    tokens = own.tokens_per_day or 0
    return [service.max_runs, own.max_runs, own.runs_per_second, own.max_waiting, tokens]


class Queue:
    def __init__(
        self,
        connection: Connection,
        keys: Keys,
        chain: Chain,
        archive: Archive | None,
        replicas: Replicas,
    ) -> None:
        self._redis, self._keys, self._chain, self._archive = connection, keys, chain, archive
        self._replicas = replicas
        self._mark = Mark(connection, keys, archive, REQUESTS)
        self.lease_seconds = LEASE_SECONDS

    @property
    def _milliseconds(self) -> int:
        return int(self.lease_seconds * 1000)

    async def submit(
        self,
        run: RunAccepted,
        service: Service | None = None,
        priority: str = "normal",
        idempotency_key: str | None = None,
        hold: bool = False,
        marks: Mapping[str, str] | None = None,
        history: Iterable[Segment] = (),
        answers: bool = False,
        files: Iterable[Binary] = (),
    ) -> tuple[Admission, str]:
        """Make a run durable and queue it, unless the caller will `hold` it for its own runner.

        Returns the verdict and the run's id, which for a repeat is the earlier run's. `marks` are
        more fields of its hash: `started_by`, and `deps`, which keeps it out of every queue.
        If it `answers`, and the last run is "waiting" or "working", its id comes back.
        """
        now = time.time()
        large = as_values(files)
        size = sum(map(len, large.values()))
        first = Entry(seq=0, at=now, event=run)
        record = self._chain.extend(self._chain.start(run.run_id), first, large)
        fields: dict[str, str | float] = {
            "crew": run.crew,
            "tenant": run.tenant,
            "user": dumps(run.user),
            "conversation": dumps(run.conversation),
            "created": now,
            "rank": int(now * 1e6) + _RANKS[priority] + _CHAT_RANK * run.is_chat,
            **(marks or {}),
            **({SIZE: size} if size else {}),
        }
        limits = []
        if service:
            own = service.limits_of(run.tenant)
            limits = _limits(service, own)
            fields |= {METERED: 1} if own.tokens_per_day else {}
            fields |= {"concurrency": own.concurrency} if own.concurrency else {}
        user = "" if run.user is None else digest(run.tenant, run.user)
        once, request = request_of(run, idempotency_key)
        arguments = (
            *(run.run_id, record, digest(run.tenant), user),
            *(int(now * 1e6), self._milliseconds if hold else 0),
            *(once, request, run.crew, talk_of(run), int(answers)),
            *counted(limits),
            *flat(fields),
            *counted(stored_form(self._chain, talk_of(run), each) for each in history),
            *flat(large),
        )
        shard, archive = self._keys.shard(run.run_id), self._archive

        async def send(looked: bool) -> Any:
            script = partial(self._redis.script, "submit", shard, int(looked), *arguments)
            return await self._replicas.durably(script, lambda reply: reply[0] in _STORED)

        verdict, run_id = await send(not archive)
        if archive and verdict == b"archived":
            if kept := await self._archived(archive, user, once):
                return "repeated" if kept.requests.get(once) == request else "conflict", kept.run_id
            verdict, run_id = await send(True)
        return verdict.decode(), run_id.decode()

    async def room(self, tenant: str, service: Service, keys: list[str]) -> Room:
        """`keys` are digests of idempotency keys."""
        limits = _limits(service, service.limits_of(tenant))
        runs, limit, waiting, *found = await self._redis.script(
            "room", self._keys.shard(), digest(tenant), *counted(limits), *counted(keys)
        )
        return Room(runs, limit.decode(), waiting, set(compress(keys, found)))

    async def requested(self, tenant: str, user: str | None, key: str) -> str | None:
        """The run that an idempotency key has made or answered."""
        once = key_digest(tenant, user, key)
        found, archived = await self._redis.script("requested", self._keys.shard(), once)
        if found or not (archived and self._archive):
            return found.decode() if found else None
        owner = "" if user is None else digest(tenant, user)
        kept = await self._archived(self._archive, owner, once)
        return kept.run_id if kept else None

    async def _archived(self, archive: Archive, user: str, once: str) -> Snapshot | None:
        if not (kept := await asyncio.to_thread(archive.requested, user, once)):
            await self._mark.require()
        return kept

    async def note_answer(self, run_id: str, request: tuple[str, str], wait: int) -> None:
        """From now on the request finds the reply that follows the wait at that place."""
        fields = flat(answered(request[0], wait))
        await self._redis.script("answered", self._keys.shard(run_id), run_id, *request, *fields)

    async def note_starter(self, run_id: str, person: str) -> str | None:
        """Who started the run, which is `person` if nobody is recorded. None if it has left."""
        first = await self._redis.script("starter", self._keys.shard(run_id), run_id, person)
        return first.decode() if first else None

    async def claim(
        self, room: int, generation: str = "", suspects: int = 1, spare: int = 0
    ) -> list[Lease]:
        """A runner that names a `generation` gets nothing unless that is the active one.

        Its `spare` room is only for tenants that have few runs running.
        """
        arguments = (room, self._milliseconds, generation, suspects, SUSPECT_FROM, spare)
        claimed = await self._redis.script("claim", self._keys.shard(), *arguments)
        return [Lease(run_id.decode(), *counts) for run_id, *counts in claimed]

    async def take(self, run_id: str, deps: bool = False) -> Lease | None:
        """Lease one run, even from its holder.

        None if it has ended, waits or is too new, or was begun with `deps` and the taker has none.
        """
        taken = await self._redis.script(
            "take", self._keys.shard(run_id), run_id, self._milliseconds, int(deps)
        )
        return Lease(run_id, *taken[1:]) if taken else None

    async def release(
        self, lease: Lease, status: Literal["queued", "failed"] = "queued", format: int = 0
    ) -> None:
        """With a newer `format`, it goes to the queue of the runners that can read that."""
        shard = self._keys.shard(lease.run_id)
        await self._redis.script("release", shard, lease.run_id, lease.epoch, status, format)

    async def renew(self, leases: Iterable[Lease]) -> tuple[list[str], list[str]]:
        """Returns the runs that are no longer ours, and those whose inbox is not empty."""
        held = [str(each) for lease in leases for each in (lease.run_id, lease.epoch)]
        lost, mail = await self._redis.script(
            "renew", self._keys.shard(), self._milliseconds, *held
        )
        return [each.decode() for each in lost], [each.decode() for each in mail]

    async def is_leased(self, run_id: str) -> bool:
        return bool(await self._redis.script("leased", self._keys.shard(run_id), run_id))

    async def is_stranded(self, run_id: str) -> bool:
        return bool(await self._redis.script("stranded", self._keys.shard(run_id), run_id))

    async def depths(self) -> dict[str, int]:
        queues = [self._keys.queue(format) for format in range(1, self._redis.format + 1)]
        asked = [("SCARD", "active"), ("ZCARD", "leases"), ("ZCARD", "waiting")]
        counts = await asyncio.gather(
            *(self._redis.command(command, each + key) for each in queues for command, key in asked)
        )
        active, running, waiting = (sum(counts[i::3]) for i in range(3))
        return {"queued": max(0, active - running), "running": running, "waiting": waiting}
