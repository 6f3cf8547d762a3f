"""Conversations. A run adds to its own as it appends to its journal, in append.lua.

A `talk`, here and in a run's stored fields, is the digest of a tenant, user and conversation's id.
"""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from callsheet.base.values import digest
from callsheet.contracts.chat.conversations import Conversation
from callsheet.contracts.chat.segments import Author, Carried, Dialogue, Segment
from callsheet.contracts.chat.threads import MAX_SEGMENTS, Thread
from callsheet.contracts.events import RunAccepted
from callsheet.contracts.memory import Exchange
from callsheet.store.archive.archive import ISSUED, Archive, issued_as
from callsheet.store.archive.threads import ArchivedThreads
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, counted
from callsheet.store.runs.chain import Chain
from callsheet.store.runs.snapshot import Snapshot

_CACHE_SECONDS = 600
_ISSUED_SECONDS = 30 * 24 * 3600
_CACHE_BYTES = 16_000_000
_OLD_TURNS, _OLD_CHARS = 50, 1900  # Format 1 kept so much, without saying what it left out.


def conversation_key(tenant: str, user: str | None, name: str) -> str:
    return digest(tenant, user, name)


def talk_of(run: RunAccepted) -> str:
    """The key of its conversation, or "" if it has none."""
    return conversation_key(run.tenant, run.user, run.conversation) if run.conversation else ""


def stored_form(chain: Chain, talk: str, segment: Segment) -> bytes:
    """Signed, since rules rest on it."""
    return chain.signed(f"thread:{talk}", segment.model_dump_json().encode())


@dataclass
class _Cached:
    thread: Thread
    last: bytes = b"-"  # The id of the last entry that was read.
    size: int = 0
    timer: asyncio.TimerHandle | None = None


class Conversations:
    """It caches the threads that it has read for a while, and reads only what is new in them."""

    def __init__(
        self, connection: Connection, keys: Keys, chain: Chain, archive: Archive | None
    ) -> None:
        self._redis, self._shard, self._chain = connection, keys.shard(), chain
        self._archive, self._queue = archive, keys.queue()
        self._cache: OrderedDict[str, _Cached] = OrderedDict()
        self._size, self._threads = 0, ArchivedThreads(connection, keys, archive)

    async def thread(self, talk: str, until: int | None = None) -> Thread:
        """All of it or, with `until`, at least that much."""
        cached, key = self._cache.get(talk), f"{self._shard}thread:{talk}"
        if until == 0 or (cached and until and cached.thread.last >= until):
            return cached.thread if cached else Thread(talk)
        if cached:
            last = cached.last
            entries = await self._redis.command("XRANGE", key, last, "+")
            # Unless it has been removed, and perhaps begun again.
            if entries and entries[0][0] == last and len(cached.thread.segments) < 2 * MAX_SEGMENTS:
                return self._extend(cached, entries)
        old, entries = await asyncio.gather(
            self._redis.command("LRANGE", f"{self._shard}talk:{talk}", 0, -1),
            self._threads.entries(talk),
        )
        cached = _Cached(Thread(talk))
        for segment in await self._converted([Exchange.model_validate_json(e) for e in old]):
            cached.thread.add(segment)
        return self._extend(cached, entries)

    def _extend(self, cached: _Cached, entries: list[tuple[bytes, list[bytes]]]) -> Thread:
        thread = cached.thread
        self._drop(thread.key)
        for name, (_, stored) in entries:
            milliseconds, _, number = name.partition(b"-")
            if (position := int(milliseconds) * 1000 + int(number)) > thread.last:
                cached.last, cached.size = name, cached.size + len(stored)
                if body := self._chain.unsigned(f"thread:{thread.key}", stored):
                    segment = Segment.model_validate_json(body)
                    thread.add(segment.model_copy(update={"position": position}))
        if entries:
            while self._cache and self._size + cached.size > _CACHE_BYTES:
                self._drop(next(iter(self._cache)))
            self._cache[thread.key], self._size = cached, self._size + cached.size
            loop = asyncio.get_running_loop()
            cached.timer = loop.call_later(_CACHE_SECONDS, self._drop, thread.key)
        return thread

    def _drop(self, talk: str) -> None:
        if (cached := self._cache.pop(talk, None)) and cached.timer:
            cached.timer.cancel()
            self._size -= cached.size

    async def _converted(self, turns: list[Exchange]) -> list[Segment]:
        """Format 1 kept what was said and replied, and named no crew."""
        found = (self._redis.script("fields", self._shard, each.run_id, "crew") for each in turns)
        segments: list[Segment] = []
        for turn, (crew,) in zip(turns, await asyncio.gather(*found), strict=True):
            cut = len(turns) >= _OLD_TURNS or (len(turn.said) > _OLD_CHARS and turn.said[-1] == "…")
            if summary := turn.summary:
                covers = 1 + sum(each.at <= summary.covers for each in turns)
                summary = summary.model_copy(update={"covers": covers})
            segment = Segment(
                run_id=turn.run_id,
                at=turn.at,
                position=len(segments) + 1,
                author=Author(crew=crew and crew.decode()),
                dialogue=Dialogue(ids=[turn.run_id], said=[turn.said], reply=turn.reply, cut=cut),
                carried=Carried(summary=summary),
            )
            segments.append(segment)
        return segments

    async def names(self, tenant: str, user: str) -> list[str]:
        """The digests of a user's conversations, the latest first."""
        index = f"{self._shard}threads:{digest(tenant, user)}"
        found = [each.decode() for each in await self._redis.command("ZRANGE", index, 0, -1, "REV")]
        if self._archive:
            found += await asyncio.to_thread(self._archive.conversations, digest(tenant, user))
        return list(dict.fromkeys(found))

    async def parts(
        self, tenant: str, user: str | None, talk: str, runs: int | None = None
    ) -> list[Conversation]:
        """Each run's messages. With `runs`, those of the last so many are enough."""
        stored = await self._redis.script("messages", self._shard, talk, runs or 0)
        if self._archive and not (runs and len(stored) >= runs):
            owner = "" if user is None else digest(tenant, user)
            stored[:0] = await asyncio.to_thread(self._archive.messages, owner, talk, runs)
        return [Conversation.model_validate_json(each) for each in stored]

    async def unfinished(self, talk: str) -> list[str]:
        """Its runs that are in line, and those that wait. One that moves on is in either."""
        line = ("LRANGE", f"{self._queue}line:{talk}", 0, -1)
        waiting = ("SMEMBERS", f"{self._shard}thread:{talk}:waiting")
        found = await asyncio.gather(*(self._redis.command(*each) for each in (line, waiting)))
        return list(dict.fromkeys(each.decode() for ids in found for each in ids))

    async def extend(self, tenant: str, user: str, talk: str, segments: list[Segment]) -> None:
        stored = counted(stored_form(self._chain, talk, each) for each in segments)
        await self._redis.script("extend", self._shard, talk, digest(tenant, user), *stored)

    async def note(self, tenant: str, name: str, run_id: str) -> None:
        """For a conversation that is found by its id alone. Its user is that of its last run."""
        key = f"{self._shard}issued:{digest(tenant, name)}"
        await self._redis.command("SET", key, run_id, "EX", _ISSUED_SECONDS)

    async def last_run(self, tenant: str, name: str) -> str | None:
        found = await self._redis.command("GET", f"{self._shard}issued:{digest(tenant, name)}")
        if found is None and self._archive:
            found = await asyncio.to_thread(self._archive.get_key, ISSUED, digest(tenant, name))
        return None if found is None else found.decode()

    async def move_out(self, runs: list[Snapshot]) -> None:
        """Archive what would outlast these runs in Redis, by a day or a month."""
        runs = [each for each in runs if "messages" in each.fields]
        await self._threads.move({each.fields["talk"]: each.fields["user_key"] for each in runs})
        names, key = list(map(issued_as, runs)), f"{self._shard}issued:"
        found = await asyncio.gather(*(self._redis.command("GET", key + each) for each in names))
        pairs = zip(names, runs, found, strict=True)
        issued = {name: last for name, run, last in pairs if last == run.run_id.encode()}
        if issued and self._archive:
            await asyncio.to_thread(self._archive.put_keys, ISSUED, issued)
            drop = (("hold", key + name, last, 0, 0) for name, last in issued.items())
            await asyncio.gather(*(self._redis.script(*each) for each in drop))

    async def remove(self, tenant: str, user: str) -> bool:
        """False if the user had none."""
        talks = await self._redis.script("forget_conversations", self._shard, digest(tenant, user))
        for talk in talks:
            self._drop(talk.decode())
        if not self._archive:
            return bool(talks)
        archived = await asyncio.to_thread(self._archive.forget_conversations, digest(tenant, user))
        return archived or bool(talks)
