"""A conversation: the turn that a run adds to it, and what a later run is told of it."""

from callsheet.contracts import events as e
from callsheet.contracts.excerpts import brief
from callsheet.contracts.memory import Exchange, Summary
from callsheet.contracts.personal import masked
from callsheet.engine.report import effects
from callsheet.engine.state import State

SLOT = "summary"
SUMMARY_CHARS = 2000
LIFETIME_SECONDS = 24 * 3600
_RECENT = 6
_IDLE_SECONDS = 30 * 60
_TURN_CHARS = 2000
_LINE_CHARS = 160
_WORTH_REWRITING = 3


def exchange(state: State, event: e.RunEnded | e.RunWaiting) -> Exchange | None:
    """`state` is as after the event. What has not passed the screen is never passed on."""
    if not state.accepted.conversation or state.conversation is None or not state.all_screened:
        return None
    if isinstance(event, e.RunWaiting):
        reply = f"(waiting) {event.waiting.message}"
    elif event.status in ("completed", "degraded"):
        reply = brief(event.output, _TURN_CHARS)
    else:
        made = ", ".join(each.tool for each in effects(state))
        reply = (
            f"({event.status}{made and f', after {made}'}) {event.reason and event.reason.message}"
        )
    # The next run may be another crew's, which would not hide this one's personal data.
    said, reply = masked(["\n".join(state.said), reply], state.definition.crew.personal_data)
    summary, covers = state.summary_of(state.first_task, SLOT), state.conversation.covers
    return Exchange(
        run_id=state.caller.run_id,
        at=state.began,
        said=brief(said, _TURN_CHARS),
        reply=brief(reply, _TURN_CHARS),
        summary=Summary(text=brief(summary, SUMMARY_CHARS), covers=covers, at=state.now)
        if summary and covers
        else None,
    )


def recalled(stored: list[Exchange], now: float) -> e.ConversationRecalled:
    """The last turns whole, unless the user has been away, and a line for each one before."""
    turns = list({each.run_id: each for each in stored}.values())
    active = bool(turns) and now - turns[-1].at < _IDLE_SECONDS
    older, recent = (turns[:-_RECENT], turns[-_RECENT:]) if active else (turns, [])
    written = [t.summary for t in turns if t.summary and now - t.summary.at < LIFETIME_SECONDS]
    older = [each for each in older if not written or each.at > written[-1].covers]
    lines = [
        f"User: {brief(t.said, _LINE_CHARS)} You: {brief(t.reply, _LINE_CHARS)}" for t in older
    ]
    while sum(map(len, lines)) > SUMMARY_CHARS:
        del lines[len(lines) > 1]  # The first is kept, since it often says what all this is about.
    due = len(older) >= _WORTH_REWRITING or (older and not active)
    return e.ConversationRecalled(
        turns=[each.model_copy(update={"summary": None}) for each in recent],
        summary="\n".join([*(each.text for each in written[-1:]), *lines]),
        covers=older[-1].at if due else None,
    )
