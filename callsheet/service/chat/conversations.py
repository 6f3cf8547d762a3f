"""Conversations as callers meet them: reading one back, and what a submission brings to one."""

import asyncio
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from callsheet.base.errors import InvalidInput, NotFound, parsed
from callsheet.base.excerpts import brief
from callsheet.base.screening import fenced, stripped
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.values import JsonObject
from callsheet.contracts.chat.conversations import (
    Access,
    ChatMessage,
    Conversation,
    ConversationSummary,
    Message,
)
from callsheet.contracts.chat.segments import Author, Carried, Dialogue, Segment
from callsheet.contracts.events import RunAccepted
from callsheet.contracts.memory import Write
from callsheet.contracts.routes import MAX_MESSAGE
from callsheet.contracts.runs import Run, Submission
from callsheet.engine.policy.screen import denying_rule
from callsheet.roles.admission import Admission
from callsheet.roles.definition import Definition
from callsheet.store.memory.conversations import conversation_key
from callsheet.store.runs.snapshot import Snapshot

if TYPE_CHECKING:
    from callsheet.service.local import LocalBackend

_HISTORY_CHARS = 100_000
_SEGMENT_CHARS = 2000
_LATER_RUNS, _LATER_CHARS = 50, 500


async def listed(backend: "LocalBackend", user: str, limit: int) -> list[ConversationSummary]:
    parsed(Submission, user=user)
    names = await backend.store.conversations.names(backend.tenant, user)
    found: list[ConversationSummary] = []
    # The last run is enough, unless it may be another crew's.
    runs = None if backend.grant and backend.grant.crews is not None else 1
    while names and (room := limit - len(found)) > 0:
        read = await asyncio.gather(*(_read(backend, user, each, runs) for each in names[:room]))
        found += [ConversationSummary(id=each.id, last=each.messages[-1]) for each in read if each]
        del names[:room]
    return found


async def read(
    backend: "LocalBackend", user: str | None, name: str, runs: int | None
) -> Conversation:
    parsed(Submission, user=user, conversation=name)
    if not (
        found := await _read(backend, user, conversation_key(backend.tenant, user, name), runs)
    ):
        raise NotFound("The user has no such conversation.", "conversation")
    return found


async def record(
    backend: "LocalBackend", user: str | None, name: str, runs: int | None = None
) -> tuple[list[Message], list[Message]]:
    """Its messages, and those that edits have replaced."""
    talk = conversation_key(backend.tenant, user, name)
    return _current_and_replaced(
        backend, await backend.store.conversations.parts(backend.tenant, user, talk, runs)
    )


async def _read(
    backend: "LocalBackend", user: str | None, talk: str, runs: int | None
) -> Conversation | None:
    parts = await backend.store.conversations.parts(backend.tenant, user, talk, runs)
    shown = _current_and_replaced(backend, parts)[0]
    return Conversation(id=parts[-1].id, messages=shown) if shown else None


def _current_and_replaced(
    backend: "LocalBackend", parts: list[Conversation]
) -> tuple[list[Message], list[Message]]:
    """Those that stand and those that were replaced, without those of crews that the key lacks."""
    every = {each.id: each for part in parts for each in part.messages}
    ordered, kept = sorted(every.values(), key=lambda each: each.at), dict[str, Message]()
    for message in ordered:
        if message.replaces and message.replaces not in every:  # It is before all that was read.
            kept.clear()
        while message.replaces in kept:
            kept.popitem()
        kept[message.id] = message
    grant, mask = backend.grant, masker()

    def masked(message: Message) -> Message:
        text = without_secrets(message.text, mask)
        return message if text == message.text else message.model_copy(update={"text": text})

    shown = [masked(each) for each in ordered if not grant or grant.has_crew(each.crew)]
    return [m for m in shown if m.id in kept], [m for m in shown if m.id not in kept]


async def share_ledgers(backend: "LocalBackend", user: str, name: str, others: list[str]) -> None:
    """Give a conversation the writes of `others`, which may be branches of the same chat."""
    store, talk = backend.store.conversations, conversation_key(backend.tenant, user, name)
    talks = [talk, *(conversation_key(backend.tenant, user, each) for each in others)]
    own, *theirs = await asyncio.gather(*map(store.thread, talks))
    known, new = own.seen_with(Access()).ledger, defaultdict[str, list[Write]](list)
    for thread in theirs:
        for place, line in thread.seen_with(Access()).ledger.items():
            had = known[place].write.status if place in known else "not_made"
            status = "not_made" if line.write.status == "asked" else line.write.status
            if status != had and not line.segment.carried.shared:
                told = {"status": status, "result": None}
                new[place[0]].append(line.write.model_copy(update=told))
    if new:
        now, shared = time.time(), Carried(shared=True)
        segments = [Segment(run_id=r, at=now, writes=w, carried=shared) for r, w in new.items()]
        await store.extend(backend.tenant, user, talk, segments)


async def with_later_words(backend: "LocalBackend", stored: Snapshot, run: Run) -> Run:
    """Whoever is to approve a call reads what its user has said in later turns."""
    made, grant = stored.accepted, backend.grant
    asks = any(each.kind == "approval" for each in run.waits)
    if not (asks and made.conversation) or (grant and "read" not in grant.rights):
        return run
    messages = (await record(backend, made.user, made.conversation, _LATER_RUNS))[0]
    said = [each for each in messages if each.role == "user"]
    start = max((n + 1 for n, each in enumerate(said) if each.run_id == run.id), default=0)
    if not (since := [brief(each.text, _LATER_CHARS) for each in said[start:]]):
        return run
    told = f" The user has since said: {', '.join(map(fenced, since))}"
    waits = [
        each.model_copy(update={"message": each.message + told})
        if each.kind == "approval"
        else each
        for each in run.waits
    ]
    return run.model_copy(update={"waits": waits, "waiting": waits[0]})


async def turn_of(backend: "LocalBackend", wanted: Submission, admission: Admission) -> JsonObject:
    """The fields that only a conversation's run has. Raises InvalidInput."""
    if not wanted.conversation:
        if field := "history" if wanted.history else wanted.replaces and "replaces":
            raise InvalidInput(f"'{field}' needs a 'conversation'.", field)
        return {}
    if wanted.replaces:
        talk = conversation_key(backend.tenant, wanted.user, wanted.conversation)
        parts = await backend.store.conversations.parts(backend.tenant, wanted.user, talk)
        own = (each for part in parts for each in part.messages if each.role == "user")
        grant, named = backend.grant, next((m for m in own if m.id == wanted.replaces), None)
        if not named or (grant and not grant.has_crew(named.crew)):
            raise InvalidInput("The user has no such message in this conversation.", "replaces")
    history = _history(wanted, admission)
    return {"message": stripped(wanted.message)[0], "history": history, "replaces": wanted.replaces}


def _history(wanted: Submission, admission: Admission) -> list[ChatMessage]:
    """Its latest part. A client goes on sending a message that was denied, so that is left out."""
    kept, room, screen = list[ChatMessage](), _HISTORY_CHARS, admission.definition.screen
    for each in reversed(wanted.history):
        text = brief(stripped(each.text)[0], MAX_MESSAGE)
        if (room := room - len(text)) < 0:
            break
        if text.strip() and not denying_rule(screen, text, wanted.user, admission.input):
            kept.append(ChatMessage(role=each.role, text=text))
    return kept[::-1]


def imported(run: RunAccepted, definition: Definition) -> list[Segment]:
    """The run's history, in pieces, so that a cut can leave out the oldest."""
    pieces: list[list[ChatMessage]] = []
    size = _SEGMENT_CHARS
    for message in run.history:
        if size >= _SEGMENT_CHARS:
            pieces.append([])
            size = 0
        pieces[-1].append(message)
        size += len(message.text)
    return [
        Segment(
            run_id=run.run_id,
            at=time.time(),
            author=Author(crew=run.crew, personal_data=definition.crew.personal_data),
            dialogue=Dialogue(history=each),
        )
        for each in pieces
    ]
