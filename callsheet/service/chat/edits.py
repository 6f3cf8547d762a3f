"""What a message that is edited, or sent twice, does to its conversation's unfinished runs."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from callsheet.base.errors import NotFound, Problem
from callsheet.contracts import events as e
from callsheet.contracts.chat.conversations import Message
from callsheet.contracts.runs import ACTIVE
from callsheet.store.memory.conversations import talk_of
from callsheet.store.runs.queue import request_of

if TYPE_CHECKING:
    from callsheet.service.local import LocalBackend

_TAKEN_BACK = Problem(code="cancelled", message="The user has taken back or edited their message.")


async def withdraw_replaced(
    backend: "LocalBackend", new: e.RunAccepted, key: str | None
) -> str | None:
    """Cancel each run that holds the replaced message or a later one.

    Or return the run that is at work on this same answer, which has only been sent twice.
    """
    store = backend.store
    unfinished = await store.conversations.unfinished(talk_of(new))
    # In this order, so that a repeat of the request cannot cancel the run that it made.
    if not unfinished or (key and await store.queue.requested(new.tenant, new.user, key)):
        return None
    said = await _said(backend, new)
    at = next((n for n, each in enumerate(said) if each.id == new.replaces), len(said))
    if new.chat and len(said[at:]) == 1 and unfinished == [said[at].run_id]:
        found = await _answer_under_way(backend, unfinished[0])
        if found and await _joins(backend, unfinished[0], found, new, key):
            return unfinished[0]
    before = {each.run_id for each in said[:at]} - {each.run_id for each in said[at:]}
    await _cancel(backend, [each for each in unfinished if each not in before])
    return None


async def beside_an_answer(
    backend: "LocalBackend", run_id: str, new: e.RunAccepted, key: str | None, follows: bool
) -> e.RunAccepted | None:
    """For a chat's message that comes while the last run is at work. None if it has joined that.

    One that `follows` the question which that run has just had an answer to is an edit of it.
    """
    if not (found := await _answer_under_way(backend, run_id)):
        return new
    if await _joins(backend, run_id, found, new, key):
        return None
    if not follows:
        return new
    await _cancel(backend, [run_id])
    last = [each for each in await _said(backend, new) if each.run_id == run_id][-1:]
    edited = last and last[0].text == found[1].text
    return new.model_copy(update={"replaces": last[0].id}) if edited else new


async def _said(backend: "LocalBackend", new: e.RunAccepted) -> list[Message]:
    parts = await backend.store.conversations.parts(new.tenant, new.user, talk_of(new))
    own = {each.id: each for part in parts for each in part.messages if each.role == "user"}
    return sorted(own.values(), key=lambda each: each.at)


async def _answer_under_way(backend: "LocalBackend", run_id: str) -> tuple[int, e.Decided] | None:
    """The place of the run's last wait, and this caller's answer to it."""
    run = await backend.store.journal.snapshot(run_id)
    waits = [(x.seq, x.event.waiting) for x in run.entries if isinstance(x.event, e.RunWaiting)]
    if not (waits and run.status in ACTIVE and waits[-1][1].for_the_user):
        return None
    at, unread = waits[-1][0], backend.store.journal.open_messages(run_id, run.inbox.items())
    since = [*(each.event for each in run.entries[at:]), *unread.values()]
    if any(isinstance(each, e.StopRequested) for each in since):
        return None
    own = (each for each in since if isinstance(each, e.Decided) and each.by == backend.person)
    return next(((at, each) for each in own), None)


async def _joins(
    backend: "LocalBackend",
    run_id: str,
    answer: tuple[int, e.Decided],
    new: e.RunAccepted,
    key: str | None,
) -> bool:
    if same := answer[1].text == new.message:
        await backend.store.queue.note_answer(run_id, request_of(new, key), answer[0])
    return same


async def _cancel(backend: "LocalBackend", runs: list[str]) -> None:
    """All are told first, since the end of one lets the next begin."""
    stop, own = e.StopRequested(status="cancelled", reason=_TAKEN_BACK), []
    for run_id in runs:
        with contextlib.suppress(NotFound):  # Of a crew that the key is not told of.
            own.append((await backend.snapshot(run_id)).run_id)
    await asyncio.gather(*(backend.store.journal.post(each, "cancel", stop) for each in own))
    for run_id in own:
        await backend.stop(run_id)
