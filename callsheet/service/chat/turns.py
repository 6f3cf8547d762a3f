"""A chat client's request as a turn: its conversation, and what it adds there or takes back."""

import asyncio
import re
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from callsheet.base.errors import InvalidInput, NotFound, parsed
from callsheet.base.values import shorten
from callsheet.contracts import events as e
from callsheet.contracts.chat.conversations import (
    IDLE_SECONDS,
    LIFETIME_SECONDS,
    MAX_HISTORY,
    ChatMessage,
    Message,
)
from callsheet.contracts.runs import ChatTurn
from callsheet.service.chat import conversations
from callsheet.service.chat.alignment import Alignment, align, plain
from callsheet.service.local import LocalBackend
from callsheet.service.submission import submit
from callsheet.store.memory.conversations import conversation_key
from callsheet.store.runs.queue import key_digest
from callsheet.store.runs.snapshot import Snapshot

_RECENT_CONVERSATIONS = 20


class ReplyId(NamedTuple):
    """What a run says after the wait that is at `after` in its journal, or from its start."""

    run_id: str
    after: int = -1

    def __str__(self) -> str:
        return f"{self.run_id}{self.after + 1:07x}"

    @classmethod
    def within(cls, name: str) -> "ReplyId":
        """From the id of a response, a message or an interrupt. Raises NotFound."""
        if not (found := re.match(r"(?:[a-z]+_)?([0-9a-f]{21})([0-9a-f]{7})(?:_|$)", name)):
            raise NotFound(f"There is no reply {shorten(name, 60)!r}.")
        return cls(found[1], int(found[2], 16) - 1)


@dataclass(frozen=True)
class Turn:
    """`history` is what the client sent before the message.

    With `whole`, a client always sends its history, so a message without any is the first. With
    `only_new`, it sends none that is on record. A turn that is `kept` can be followed by another.
    """

    crew: str
    message: str
    history: list[ChatMessage]
    user: str | None = None
    conversation: str | None = None
    previous: ReplyId | None = None
    whole: bool = False
    only_new: bool = False
    kept: bool = False
    stream: bool = False


@dataclass(frozen=True)
class _Target:
    """A message that `answers` goes to the conversation's open question, if there is one.

    One that `follows` is known to have been written with the last reply on record before it.
    """

    conversation: str | None
    history: list[ChatMessage] = field(default_factory=list)
    replaces: str | None = None
    answers: bool = False
    follows: bool = False


async def submit_turn(
    backend: LocalBackend, turn: Turn, key: str, seen_before: bool, traceparent: str | None
) -> tuple[ReplyId, Snapshot]:
    """A `key` that may have been `seen_before` finds its reply, whatever has been said since."""
    before = await readable(backend, turn.previous) if turn.previous else None
    if before:
        if turn.user not in (None, before.accepted.user):
            raise InvalidInput("That response was another user's.", "previous_response_id")
        turn = replace(turn, user=before.accepted.user, conversation=before.accepted.conversation)
    parsed(ChatTurn, user=turn.user, conversation=turn.conversation)
    once = key_digest(backend.tenant, turn.user, key)
    if seen_before and (
        run_id := await backend.store.queue.requested(backend.tenant, turn.user, key)
    ):
        made = (await backend.store.journal.snapshot(run_id)).accepted
        target = _Target(turn.conversation or made.conversation)
    elif before and turn.previous and turn.conversation:
        target = await _after(backend, turn, before, turn.previous.after)
    else:
        target = await _target_of(backend, turn, f"chat-{once}")
    wanted = ChatTurn(
        crew=turn.crew,
        message=turn.message,
        user=turn.user,
        conversation=target.conversation,
        history=target.history[-MAX_HISTORY:],
        replaces=target.replaces,
        stream=turn.stream,
        follows=target.follows,
    )
    run = await backend.snapshot(await submit(backend, wanted, key, traceparent, target.answers))
    return ReplyId(run.run_id, run.answered_at(once)), run


async def readable(backend: LocalBackend, reply: ReplyId) -> Snapshot:
    """The run of a reply that the caller may be shown. Raises NotFound."""
    run, grant = await backend.snapshot(reply.run_id), backend.grant
    waits = [-1, *(each.seq for each in run.entries if isinstance(each.event, e.RunWaiting))]
    if reply.after not in waits or (grant and not grant.sees_content(run.fields.get("started_by"))):
        raise NotFound(f"There is no reply '{reply}'.")
    return run


async def _target_of(backend: LocalBackend, turn: Turn, new: str) -> _Target:
    if turn.conversation and turn.only_new:
        return _Target(turn.conversation, turn.history, answers=not turn.history)
    if turn.conversation:
        return await _named(backend, turn, turn.conversation)
    if turn.user:
        return await _matched(backend, turn, turn.user, new)
    return _Target(new if turn.history or turn.kept else None, turn.history)


async def _record(
    backend: LocalBackend, user: str | None, name: str, runs: int | None = None
) -> list[Message]:
    return (await conversations.record(backend, user, name, runs))[0]


async def _named(backend: LocalBackend, turn: Turn, name: str) -> _Target:
    record = await _record(backend, turn.user, name)
    if not record or record[-1].at < time.time() - LIFETIME_SECONDS:  # Models start afresh.
        waits = bool(record) and record[-1].status == "waiting"
        if not (waits and align(turn.history, record).saw_question):
            return _Target(name, turn.history, answers=waits and not (turn.history or turn.whole))
    if not (turn.whole or _spoken(turn.history) or _opens_again(turn, record)):
        return _Target(name, answers=True)
    return await _aligned(backend, turn, name, align(turn.history, record))


async def _aligned(backend: LocalBackend, turn: Turn, name: str, found: Alignment) -> _Target:
    new = turn.history[found.end :]
    if not (replaced := found.replaced):
        return _Target(name, new, answers=found.saw_question, follows=True)
    if new:  # What came with the replaced message stays in the thread.
        had = {plain(each.text) for each in await _imported(backend, turn, name, replaced)}
        new = [each for each in new if plain(each.text) not in had]
    return _Target(name, new, replaced.id)


async def _imported(
    backend: LocalBackend, turn: Turn, name: str, before: Message
) -> list[ChatMessage]:
    thread = await backend.store.conversations.thread(
        conversation_key(backend.tenant, turn.user, name)
    )
    return thread.history_before(before.id)


def _spoken(history: list[ChatMessage]) -> list[str]:
    """A front end may open every chat with a greeting of its own."""
    return [plain(each.text) for each in history if each.role == "user"]


def _opens_again(turn: Turn, record: list[Message]) -> bool:
    """The conversation has had one turn, which began with these same words."""
    alone = record[0].run_id == record[-1].run_id and record[0].crew == turn.crew
    return alone and plain(record[0].text) == plain(turn.message)


async def _matched(backend: LocalBackend, turn: Turn, user: str, new: str) -> _Target:
    """The one recent chat of this user and key that the history fits best, or else a `new` one.

    Chats that open alike may be branches of one, or different people's. So they share their
    ledgers, and nothing else.
    """
    seconds = LIFETIME_SECONDS if _spoken(turn.history) else IDLE_SECONDS
    listed = await backend.conversations(user, _RECENT_CONVERSATIONS)
    names = [each.id for each in listed if each.last.at > time.time() - seconds]
    fits = list(filter(None, await asyncio.gather(*(_fit(backend, turn, n) for n in names))))
    best = sorted((each for each in fits if each.rank), key=lambda each: each.rank, reverse=True)
    if not best or (best[1:] and best[1].rank == best[0].rank):
        target = _Target(new, turn.history)
    else:
        target = await _aligned(backend, turn, best[0].name, best[0].found)
    if others := [each.name for each in fits if each.name != target.conversation]:
        await conversations.share_ledgers(backend, user, target.conversation or new, others)
    return target


class _Fit(NamedTuple):
    """Without a `rank`, the chat only opens as the history does."""

    rank: tuple[int, ...]
    name: str
    found: Alignment


async def _fit(backend: LocalBackend, turn: Turn, name: str) -> _Fit | None:
    """A chat is followed only for a reply that it has given. Anyone may send the same words."""
    spoken = _spoken(turn.history)
    record, dropped = await conversations.record(backend, turn.user, name, None if spoken else 2)
    if not (record and (spoken or _opens_again(turn, record))):
        return None
    found = align(turn.history, record, dropped)
    run = await backend.snapshot((first := found.first or record[0]).run_id)
    if not run.accepted.chat or run.fields.get("started_by") != backend.person:
        return None
    before, end = _spoken(turn.history[: found.start]), max(found.end, found.known)
    given = (
        _spoken(await _imported(backend, turn, name, first)) if before or not found.first else []
    )
    if not found.first:
        opens_alike = [*given, plain(first.text)][0] == [*spoken, plain(turn.message)][0]
        return _Fit((), name, found) if opens_alike else None
    parted = found.replaced and end < len(turn.history)  # Each has gone on in its own way.
    # What the client has before the record must be what the record began with.
    if parted or not found.same_replies or before[-1:] != given[-1:]:
        return _Fit((), name, found)
    return _Fit((end, not found.replaced, found.first == record[0]), name, found)


async def _after(backend: LocalBackend, turn: Turn, run: Snapshot, after: int) -> _Target:
    """A message that follows an earlier reply takes the place of what has been said since."""
    name = turn.conversation or ""
    record = await _record(backend, turn.user, name, 1)
    if not any(each.run_id == run.run_id for each in record):
        record = await _record(backend, turn.user, name)
    waits = [x for x in run.entries if isinstance(x.event, e.RunWaiting) and x.seq > after]
    until = waits[0].at if waits else run.entries[-1].at
    said = [each for each in record if each.role == "user"]
    own = [n for n, each in enumerate(said) if each.run_id == run.run_id and each.at <= until]
    since = said[own[-1] + 1 :] if own else []
    replaces = since[0].id if since else None
    return _Target(
        name, turn.history, replaces, answers=bool(own) and not turn.history, follows=True
    )
