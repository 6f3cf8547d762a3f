"""Journals: accepting a run, appending under a lease, the inbox, and reading."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from callsheet.contracts import events as e
from callsheet.contracts.errors import CallsheetError, NotFound
from callsheet.contracts.messages import Caller
from callsheet.contracts.values import JsonObject, digest, dumps, shorten
from callsheet.roles.definition import Definition
from callsheet.store.chain import Chain, decode, link_of
from callsheet.store.connection import Argument, Connection
from callsheet.store.keys import Keys
from callsheet.store.queue import Lease

Permit = Literal["go", "started", "halted", "fenced"]
Inbox = dict[str, e.Event | None]
"""Letters by name. None stands for one whose signature is wrong."""


class LeaseLost(CallsheetError):
    """Another runner has the run now."""


@dataclass
class Pen:
    """The right to append to one journal, and where its chain stands."""

    lease: Lease
    length: int
    head: bytes


def _counted(items: Iterable[Argument]) -> list[Argument]:
    listed = list(items)
    return [len(listed), *listed]


def _flat(pairs: dict[str, bytes] | dict[str, str]) -> list[Argument]:
    return _counted(each for pair in pairs.items() for each in pair)


def _paired(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


class Journal:
    def __init__(self, connection: Connection, keys: Keys, chain: Chain) -> None:
        self._redis, self._keys, self._chain = connection, keys, chain

    async def submit(
        self, caller: Caller, definition: Definition, values: JsonObject, hold: float = 0
    ) -> bool:
        """Make a run durable, and queue it unless the caller will `hold` it for some seconds.

        Returns False if a run with this id exists.
        """
        run_id, now = caller.run_id, time.time()
        accepted = e.RunAccepted(
            crew=definition.name, definition=definition.digest, input=values, **dict(caller)
        )
        large: dict[str, bytes] = {}
        entry = e.Entry(seq=0, at=now, event=accepted)
        record = self._chain.extend(self._chain.start(run_id), entry, large)
        fields = {"crew": definition.name, "tenant": caller.tenant, "user": dumps(caller.user)}
        user = "" if caller.user is None else digest(caller.tenant, caller.user)
        created = await self._redis.script(
            "submit",
            self._keys.shard(run_id),
            *(run_id, record, digest(caller.tenant), user, int(now * 1e6), int(hold * 1000)),
            *_flat(fields | {"created": repr(now)}),
            *_flat(large),
        )
        return bool(created)

    async def _fetch(
        self, run_id: str, start: int
    ) -> tuple[list[bytes], list[e.Entry], list[bytes]]:
        records, values, inbox = [], [], []
        if re.fullmatch(r"[0-9a-f]{21}", run_id):
            shard = self._keys.shard(run_id)
            records, values, inbox = await self._redis.script("read", shard, run_id, start)
        if not records and not start:
            raise NotFound(f"There is no run {shorten(run_id, 40)!r}.")
        large = _paired(values)
        return records, [decode(record, large) for record in records], inbox

    async def read(self, run_id: str, start: int = 0) -> list[e.Entry]:
        return (await self._fetch(run_id, start))[1]

    async def open(self, lease: Lease) -> tuple[Pen, list[e.Entry], Inbox]:
        """Read a journal in order to go on with it. Raises BrokenJournal if it was altered."""
        records, entries, inbox = await self._fetch(lease.run_id, 0)
        pen = Pen(lease, len(records), self._chain.verify(lease.run_id, records))
        return pen, entries, self._letters(lease.run_id, inbox)

    async def append(self, pen: Pen, entries: Sequence[e.Entry], read: Iterable[str] = ()) -> None:
        """Append, and remove the `read` letters from the inbox. Raises LeaseLost."""
        head, records = pen.head, []
        large: dict[str, bytes] = {}
        for entry in entries:
            records.append(self._chain.extend(head, entry, large))
            head = link_of(records[-1])
        events = [entry.event for entry in entries]
        status, seal = "running", b""
        if events and isinstance(last := events[-1], e.RunEnded):
            status, seal = last.status, self._chain.seal(head)
        elif events and isinstance(events[-1], e.RunWaiting):
            status = "waiting"
        halt = any(isinstance(event, e.StopRequested) for event in events)
        run_id = pen.lease.run_id
        if not await self._redis.script(
            "append",
            self._keys.shard(run_id),
            *(run_id, pen.lease.epoch, pen.length, status, seal, int(halt)),
            *_counted(records),
            *_flat(large),
            *_counted(event.call for event in events if isinstance(event, e.WriteIntended)),
            *_counted(read),
        ):
            raise LeaseLost(run_id)
        pen.head, pen.length = head, pen.length + len(records)

    async def begin(self, run_id: str, epoch: int, call: int, attempt: str = "") -> Permit:
        """May a tool start? A write names its `attempt`, and only one is ever told to go."""
        shard = self._keys.shard(run_id)
        permit: Permit = (
            await self._redis.script("begin", shard, run_id, epoch, call, attempt)
        ).decode()
        return permit

    async def post(self, run_id: str, name: str, event: e.Event, ring: bool = True) -> bool:
        """Leave an event for whoever runs the run next. Returns False if it has ended."""
        letter, halt = self._chain.letter(run_id, event), isinstance(event, e.StopRequested)
        shard = self._keys.shard(run_id)
        return bool(
            await self._redis.script("post", shard, run_id, name, letter, int(halt), int(ring))
        )

    async def inbox(self, run_id: str) -> Inbox:
        letters = await self._redis.command("HGETALL", self._keys.run(run_id, "inbox"))
        return self._letters(run_id, letters)

    def _letters(self, run_id: str, flat: list[bytes]) -> Inbox:
        return {
            name.decode(): self._chain.open_letter(run_id, letter)
            for name, letter in sorted(_paired(flat).items())
        }


def result_letter(call: int) -> str:
    return f"result:{call}"
