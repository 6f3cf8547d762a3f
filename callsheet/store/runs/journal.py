"""Journals: appending under a lease, the inbox, and reading."""

import asyncio
import base64
import contextlib
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from callsheet.base.errors import CallsheetError, NotFound, Overloaded
from callsheet.base.heavy import LARGE, off_loop
from callsheet.base.sharing import Slots
from callsheet.base.values import Frozen, dumps, shorten
from callsheet.contracts import events as e
from callsheet.contracts.runs import Feedback
from callsheet.store.archive.archive import Archive
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, counted, flat, paired
from callsheet.store.redis.memory import FULL
from callsheet.store.redis.replicas import Replicas
from callsheet.store.runs.chain import BrokenJournal, Chain, link_of
from callsheet.store.runs.queue import Lease
from callsheet.store.runs.snapshot import Snapshot

Inbox = dict[str, e.Event | None]
"""Messages by name. None stands for one whose signature is wrong."""


_FILE_PAGES = 8
_HALTS: dict[type, str] = {e.StopRequested: "1", e.RunUndoing: "0"}  # No cancel halts an undo.


class LeaseLost(CallsheetError):
    """Another runner has the run now."""


@dataclass
class JournalWriter:
    """The right to append to one journal, and where its chain stands."""

    lease: Lease
    length: int
    head: bytes
    seal: str = ""  # As it was found, of a run that has been resumed.


class Notice(Frozen):
    """What the webhook has yet to hear of a run: a `wait`'s id, or the event that `ended` it."""

    run_id: str
    wait: str | None = None
    ended: int | None = None


@dataclass
class Append:
    """What one append does, all or nothing."""

    entries: list[e.Entry] = field(default_factory=list)
    read: list[str] = field(default_factory=list)  # Messages to remove from the inbox.
    measures: dict[str, float] = field(default_factory=dict)
    signs: list[tuple[str, str, bool]] = field(default_factory=list)  # See `policy/freeze.py`.
    routed: str = ""  # The crew that the run is listed under from now on.
    segments: list[bytes] = field(default_factory=list)  # For its conversation's thread.
    messages: str = ""  # With those, all that its user has said and been told.
    asks: dict[str, int] | None = None  # Its waits for people by kind, if they have changed.
    notices: list[Notice] = field(default_factory=list)
    tokens: int = 0  # Those that count towards its tenant's `tokens_per_day`.
    for_index: str = ""  # Its record, as it ends or waits, which saves the indexer a fold.


class Journal:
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
        self.page_readers = Slots(64, each=16)  # Streams hold one while they make a page ready.

    async def snapshot(self, run_id: str, start: int = 0) -> Snapshot:
        return (await self.page(run_id, start, most=None))[0]

    async def page(self, run_id: str, start: int, most: int | None) -> tuple[Snapshot, bool]:
        """Events up to about `most` bytes, or one if that is 1, and whether more follow."""
        snapshot, more = await self._stored(run_id, start, most)
        if (size := snapshot.size) >= LARGE:
            with contextlib.suppress(BrokenJournal):  # Whoever needs its entries will hear of that.
                await off_loop(size, getattr, snapshot, "entries")
        return snapshot, more

    async def in_redis(
        self, run_id: str, start: int, most: int | None
    ) -> tuple[Snapshot, bool] | None:
        """As `page`, with no look at the archive."""
        arguments = (self._keys.shard(run_id), run_id, start, most or "")
        records, values, inbox, fields, more = await self._redis.script("read", *arguments)
        if not fields:
            return None
        found = Snapshot(
            run_id=run_id,
            fields=paired(fields),
            records=records,
            values=paired(values),
            inbox=paired(inbox),
        )
        return found, bool(more)

    async def _stored(self, run_id: str, start: int, most: int | None) -> tuple[Snapshot, bool]:
        if re.fullmatch(r"[0-9a-f]{21}", run_id):
            if found := await self.in_redis(run_id, start, most):
                return found
            if self._archive and (kept := await asyncio.to_thread(self._archive.get, run_id)):
                if not most:
                    return kept.model_copy(update={"records": kept.records[start:]}), False
                # Each page reads the whole file, so there are only a few.
                part = kept.part(start, most if most == 1 else max(most, kept.size // _FILE_PAGES))
                return part, start + len(part.records) < len(kept.records)
        raise NotFound(f"There is no run {shorten(run_id, 40)!r}.")

    async def read(self, run_id: str, start: int = 0) -> list[e.Entry]:
        entries: list[e.Entry] = (await self.snapshot(run_id, start)).entries
        return entries

    async def open(self, lease: Lease) -> tuple[JournalWriter, Snapshot]:
        """Read a journal in order to go on with it. Raises BrokenJournal if it was altered."""
        snapshot = await self._leased(lease)
        await off_loop(snapshot.size, snapshot.verify, self._chain)
        records, seal = snapshot.records, snapshot.fields.get("seal", "")
        return JournalWriter(lease, len(records), link_of(records[-1]), seal), snapshot

    async def reopen(
        self, lease: Lease, earlier: JournalWriter
    ) -> tuple[JournalWriter, Snapshot] | None:
        """As `open`, with only what follows an `earlier` writer. None if its records are gone."""
        snapshot = await self._leased(lease, earlier.length - 1)
        found = list(map(link_of, snapshot.records[:1])), snapshot.fields.get("seal", "")
        if found != ([earlier.head], earlier.seal):
            return None
        new = snapshot.records[1:]
        head = self._chain.verify(lease.run_id, new, earlier.head, earlier.length)
        writer = JournalWriter(lease, earlier.length + len(new), head, earlier.seal)
        return writer, snapshot.model_copy(update={"records": new})

    async def _leased(self, lease: Lease, start: int = 0) -> Snapshot:
        snapshot = await self.snapshot(lease.run_id, start)
        if (snapshot.status, snapshot.fields["epoch"]) != ("running", str(lease.epoch)):
            raise LeaseLost(lease.run_id)
        return snapshot

    async def append(self, writer: JournalWriter, batch: Append, webhook: bool = False) -> None:
        """`webhook` says that there is one, to hear of waits and alerts. Raises LeaseLost."""
        head, records = writer.head, []
        large: dict[str, bytes] = {}
        for entry in batch.entries:
            records.append(self._chain.extend(head, entry, large))
            head = link_of(records[-1])
        events = [entry.event for entry in batch.entries]
        status, seal, wake, pause = "running", b"", "", 0
        match events[-1:]:
            case [e.RunEnded() as ended]:
                status, seal = ended.status, self._chain.seal(head)
            case [e.RunWaiting(wake_at=at)]:
                status, wake = "waiting", "" if at is None else str(int(at * 1000) + 1)
                pause = 0 if at is None else max(0, int((at - time.time()) * 1000) + 1)
        halt = "".join(_HALTS.get(type(event), "") for event in events)[-1:]
        progress = any(not isinstance(event, e.RunClaimed) for event in events)
        run_id, asks = writer.lease.run_id, "" if batch.asks is None else dumps(batch.asks)
        if not await self._redis.script(
            "append",
            self._keys.shard(run_id),
            *(run_id, writer.lease.epoch, writer.length, writer.head, status, seal),
            *(halt, int(progress), wake, asks, int(webhook)),
            *(batch.messages, batch.routed, pause, batch.tokens, batch.for_index),
            *counted(records),
            *counted(batch.segments),
            *counted(each.model_dump_json(exclude_none=True) for each in batch.notices),
            *flat(large),
            *counted(event.call for event in events if isinstance(event, e.WriteIntended)),
            *counted(batch.read),
            *flat(batch.measures),
            *counted(
                part for crew, why, freezes in batch.signs for part in (crew, why, int(freezes))
            ),
        ):
            raise LeaseLost(run_id)
        writer.head, writer.length = head, writer.length + len(records)

    async def post(
        self,
        run_id: str,
        name: str,
        event: e.Event,
        wake: bool = True,
        seen: Snapshot | None = None,
        request: tuple[str, str] = ("", ""),
        fields: dict[str, str] | None = None,
    ) -> bool:
        """Leave an event for the run's runner. False if it has ended, or changed since `seen`.

        `fields` go into its hash if the event goes in.
        """
        kinds = {e.StopRequested: "halt", e.RunResumed: "resume"}
        kind = kinds.get(type(event), "wake" if wake else "quiet")
        message, shard = self._chain.sign_message(run_id, event), self._keys.shard(run_id)
        unchanged = (len(seen.records), len(seen.inbox), *request) if seen else ()
        arguments = (run_id, name, message, kind, *flat(fields or {}), *unchanged)
        post = partial(self._redis.script, "post", shard, *arguments)
        return bool(await self._replicas.durably(post))

    async def inbox(self, run_id: str) -> Inbox:
        stored = paired(await self._redis.command("HGETALL", self._keys.run(run_id, "inbox")))
        return self.open_messages(run_id, ((name.decode(), each) for name, each in stored.items()))

    def open_messages(self, run_id: str, stored: Iterable[tuple[str, bytes]]) -> Inbox:
        return {name: self._chain.open_message(run_id, message) for name, message in sorted(stored)}

    async def rate(self, run_id: str, feedback: Feedback, series: str) -> bool:
        """False unless the run has ended and is still in Redis."""
        arguments = (run_id, feedback.model_dump_json(), feedback.rating, series)
        return bool(await self._redis.script("rate", self._keys.shard(run_id), *arguments))

    async def forget(self, snapshot: Snapshot, archived: bool = False) -> bool:
        """Remove an ended run from Redis. False if it has changed since the snapshot."""
        snapshot.require_readable()  # A newer run may have parts that we do not know of.
        run_id, length = snapshot.run_id, len(snapshot.records)
        seen = (len(snapshot.fields), snapshot.fields.get("feedback", "")) if archived else ()
        shard = self._keys.shard(run_id)
        return bool(await self._redis.script("forget", shard, run_id, length, *seen))

    async def restore(self, run: Snapshot) -> None:
        """Its messages stay in the archive, where they may have been forgotten since."""
        fields = {name: x for name, x in run.fields.items() if name not in ("status", "messages")}
        fields.setdefault("listed", str(int(float(fields["created"]) * 1e6)))
        values = {name.decode(): each for name, each in run.values.items()}
        values |= {f"file:{name}": base64.b64decode(each) for name, each in run.files.items()}
        arguments = (run.run_id, run.status, *flat(fields), *counted(run.records), *flat(values))
        if not await self._redis.script("restore", self._keys.shard(run.run_id), *arguments):
            raise Overloaded(FULL)


def result_message(call: int) -> str:
    return f"result:{call}"
