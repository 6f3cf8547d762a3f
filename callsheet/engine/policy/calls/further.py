"""A further write needs a yes of its own: not the one before it, nor that one sent again.

A user whose reply was lost says yes again, to a question that they have not seen. Unless the
client shows what they saw, only other words tell a new yes from that.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.contracts import events as e
from callsheet.contracts.runs import ShownCall
from callsheet.contracts.subjects import Subject
from callsheet.engine.policy.calls import consent
from callsheet.engine.policy.writes.reversal import in_effect
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call


def _subject(state: State, call: ShownCall | Call) -> Subject:
    spec = state.definition.tools.get(call.tool)
    return spec.profile.subject(call.args) if spec else Subject()


def _about_to_run(state: State, calls: list[Call], shown: list[ShownCall]) -> list[Call]:
    """A parallel task can ask its question before the call that was just agreed to has run."""
    others = (c for c in calls if all(c.id != each.call for each in shown))
    return [c for c in others if c.id in state.calls.open and c.permit.consent.verdict == "yes"]


def is_rival(state: State, call: ShownCall, other: ShownCall | Call) -> bool:
    """Whether it could be taken for an alternative to `other`, or for a correction of it."""
    if call.tool != other.tool:
        return False
    mine, theirs = _subject(state, call), _subject(state, other)
    return mine.same_thing(theirs) and (mine.money or mine.amounts != theirs.amounts)


def adds_to_another(state: State, call: ShownCall) -> bool:
    """Whether a rival has been made, and will stand beside it."""
    spec = state.definition.tools.get(call.tool)
    if not spec or spec.effect != "write" or spec.profile.action in ("set", "read"):
        return False
    made = (*state.writes.earlier, *in_effect(state, state.writes.changes))
    return any(each.succeeded and is_rival(state, call, each) for each in made)


def spent_yes(state: State, shown: list[ShownCall], wait_id: str) -> str | None:
    """The user's last words before a wait, if they were a yes that must not count for it too."""
    said = [x for _, x in state.memory.dialogue if isinstance(x, e.Decided) and not x.staff]
    ids = [each.waiting_id for each in said]
    del said[ids.index(wait_id) if wait_id in ids else len(said) :]
    words = consent.plain((said[-1].text if said else state.accepted.message) or "")
    pays = any(_subject(state, each).money for each in shown)
    for decided in reversed(said):
        if not decided.implicit or consent.plain(decided.text or "") != words:
            return None
        calls = [state.call(each.call) for each in state.waits.asked[decided.waiting_id].calls]
        for made in in_effect(state, calls) + _about_to_run(state, calls, shown):
            if pays or _repeats(state, shown, made):
                return words
    # A yes that comes after its run has ended starts another.
    opened = consent.plain(state.accepted.message or "") == words and consent.is_assent(words)
    earlier = in_effect(state, state.writes.earlier) if opened else ()
    return words if any(_repeats(state, shown, each) for each in earlier) else None


def _repeats(state: State, shown: list[ShownCall], made: Call) -> bool:
    return any(
        is_rival(state, each, made)
        or (each.tool == made.tool and state.call(each.call).permit.again)
        for each in shown
    )


def is_resent(state: State, shown: list[ShownCall], decided: e.Decided) -> bool:
    words = consent.plain(decided.text or "")
    return decided.implicit and words == spent_yes(state, shown, decided.waiting_id)
