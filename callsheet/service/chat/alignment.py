"""Lining up the history that a chat client sends with the messages that are on record."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from callsheet.base.screening import stripped
from callsheet.contracts.chat.conversations import ChatMessage, Message
from callsheet.engine.policy.notices import WAITS

_CANDIDATES = 100


@dataclass
class Alignment:
    """`start` and `end` are where the part on record lies in the client's history."""

    start: int = 0
    end: int = 0
    first: Message | None = None  # The user's message that is at `start`.
    replaced: Message | None = None  # Their first on record that the client has dropped.
    known: int = 0  # Where it ends with what followed in a branch that an edit has replaced.
    same_replies: bool = True
    saw_question: bool = False  # The client's history ends with what was last asked.


@dataclass
class _Exchange:
    """A user's message and its replies, by their places in a list of messages."""

    start: int
    end: int
    said: str
    shown: str = ""
    replies: list[Message] = field(default_factory=list)


def plain(text: str) -> str:
    """Clients trim and rewrap what they send back."""
    return " ".join((text if text.isascii() else stripped(text)[0]).split())


def align(
    history: Sequence[ChatMessage], record: Sequence[Message], dropped: Sequence[Message] = ()
) -> Alignment:
    """A client may have left out its oldest messages, and may have others that never came here.

    It may also have gone back to replies that were `dropped` from the record.
    """
    branches = defaultdict[str, list[_Exchange]](list)
    for each in _exchanges(dropped):
        branches[each.said].append(each)
    ours, places = _exchanges(record), defaultdict[str, list[int]](list)
    for index, each in enumerate(ours):
        places[each.said].append(index)
    found, at = Alignment(), 0
    for theirs in _exchanges(history):
        was_said = any(
            _shows(theirs, each) or _was_told_to_wait(theirs)
            for each in branches[theirs.said][-_CANDIDATES:]
        )
        found.known = theirs.end if was_said else found.known
        if not (at < len(ours) and _is_next(theirs, ours[at])):
            later = places.get(theirs.said, [])
            later = later[(since := bisect_left(later, at)) : since + _CANDIDATES]
            if (place := next((n for n in later if _shows(theirs, ours[n])), None)) is None:
                continue
            at = place
        if not found.first:
            found.start, found.first = theirs.start, record[ours[at].start]
        found.same_replies &= was_said or _shows(theirs, ours[at]) or _broke_off(theirs, ours[at])
        run_id, at = record[ours[at].start].run_id, at + 1
        # An answer that was given with a button is no message of the client's.
        while at < len(ours) and (answer := record[ours[at].start]).run_id == run_id:
            if not (_shows(theirs, ours[at]) or answer.decision):
                break
            at += 1
        asked = _shows(theirs, ours[at - 1])
        found.end, found.saw_question = theirs.end, asked and theirs.end == len(history)
    found.replaced = record[ours[at].start] if at < len(ours) else None
    return found


def _exchanges(messages: Sequence[ChatMessage | Message]) -> list[_Exchange]:
    found: list[_Exchange] = []
    for index, message in enumerate(messages):
        if message.role == "user":
            found.append(_Exchange(index, index + 1, plain(message.text)))
        elif found:
            found[-1].end = index + 1
            if isinstance(message, Message) and message.role == "assistant":
                found[-1].replies.append(message)
    for each in found:
        each.shown = plain(" ".join(m.text for m in messages[each.start + 1 : each.end]))
    return found


def _is_next(theirs: _Exchange, ours: _Exchange) -> bool:
    """A front end may wrap a message in documents when it sends it, and not afterwards."""
    return theirs.said == ours.said or (theirs.said in ours.said and _shows(theirs, ours))


def _shows(theirs: _Exchange, ours: _Exchange) -> bool:
    """An output begins with any text from before its run's waits, so its end is compared."""
    for reply in ours.replies:
        waits = reply.status == "waiting"
        text = plain(reply.text if waits else reply.text.strip().rpartition("\n\n")[2])
        if text and text not in WAITS and text in theirs.shown:
            return True
    # A call that came up after a wait for staff is shown again before any yes counts.
    return len(ours.replies) > 1 and _was_told_to_wait(theirs)


def _was_told_to_wait(theirs: _Exchange) -> bool:
    return theirs.shown.endswith(WAITS)


def _broke_off(theirs: _Exchange, ours: _Exchange) -> bool:
    """The client has an error or a notice in place of the reply, or only the start of it."""
    failed = any(each.status not in ("completed", "waiting") for each in ours.replies)
    return failed or _was_told_to_wait(theirs) or not ours.replies or theirs.shown in ours.shown
