"""A conversation: the turn that a run adds to it, and what a later run is told of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.excerpts import brief
from callsheet.base.values import JsonObject, dumps
from callsheet.contracts import events as e
from callsheet.contracts.memory import Exchange, Summary, Write, WriteStatus
from callsheet.contracts.routes import MAX_MESSAGE
from callsheet.engine.codes import NOT_APPROVED
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.report import effects
from callsheet.engine.state import State
from callsheet.engine.text.grounding import ids_in

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

SLOT = "summary"
SUMMARY_CHARS = 2000
LIFETIME_SECONDS = 24 * 3600
MAX_TURNS = 1000  # As in append.lua.
_RECENT = 6
_IDS = 500
_IDLE_SECONDS = 30 * 60
_TURN_CHARS = 2000
_LINE_CHARS = 160
_WORTH_REWRITING = 3


def exchange(state: State, event: e.RunEnded | e.RunWaiting | e.WriteIntended) -> Exchange | None:
    """`state` is as after the event. What has not passed the screen is never passed on.

    One is stored with a write's intent too, since after a crash the next turn may come first.
    """
    if not state.memory.conversation or not ((writes := _writes(state)) or state.all_screened):
        return None
    if isinstance(event, e.WriteIntended):
        reply = "(interrupted)"
    elif isinstance(event, e.RunWaiting):
        reply = f"(waiting) {event.waiting.message}"
    elif event.status in ("completed", "degraded"):
        reply = brief(event.output, _TURN_CHARS)
    else:
        made = ", ".join(each.tool for each in effects(state))
        reply = (
            f"({event.status}{made and f', after {made}'}) {event.reason and event.reason.message}"
        )
    # The next run may be another crew's, which would not hide this one's personal data.
    passed = state.said if state.all_screened else state.said[: state.memory.screened]
    said, reply = masked_for(state, ["\n".join(passed), reply])
    summary, covers = state.summary_of(state.first_task, SLOT), state.memory.conversation.covers
    return Exchange(
        run_id=state.caller.run_id,
        at=state.clock.began,
        crew=state.definition.name,
        said=brief(said, MAX_MESSAGE),
        cut=len(said) > MAX_MESSAGE,
        writes=writes,
        ids=masked_for(state, ids_in([c.result for c in state.calls if c.succeeded])[-_IDS:]),
        reply=brief(reply, _TURN_CHARS),
        summary=Summary(text=brief(summary, SUMMARY_CHARS), covers=covers, at=state.now)
        if summary and covers
        else None,
    )


def _writes(state: State) -> list[Write]:
    """Arguments stay exact, to be compared. No model is shown them."""
    found = []
    for call in (
        *state.writes.changes,
        *(c for c in state.calls if c.acts and not c.attempt.closed_at),
    ):
        if status := _status(call):
            result = masked_for(state, call.result)
            result = result if len(dumps(result)) <= _TURN_CHARS else brief(result, _TURN_CHARS)
            found.append(Write(tool=call.tool, args=call.args, status=status, result=result))
    return found


def _status(call: Call) -> WriteStatus | None:
    match call.phase:
        case "returned":
            return "returned"
        case "unknown" | "in_doubt" | "intended":
            return "unknown"
        case "allowed" | "held":
            return "asked" if call.permit.again and not call.permit.confirmed else "pending"
    turned_down = call.permit.approvals and call.problem and call.problem.code in NOT_APPROVED
    return "rejected" if turned_down else None


def recalled(state: State, stored: list[Exchange]) -> e.ConversationRecalled | e.LedgerRecalled:
    """A run that has waited keeps the turns that it was told of, and reads the ledger again."""
    others = {each.run_id: each for each in stored if each.run_id != state.caller.run_id}.values()
    crews, tools = state.accepted.crews, _tool_names(state)
    turns = [t for t in others if crews is None or set((t.crew or "").split("|")) <= set(crews)]
    before, after = list[Write](), list[Write]()
    for turn in others:
        for write in (each for each in turn.writes if each.tool in tools):
            # Another crew's write is still not repeated, but its result is not this key's to see.
            hidden = {} if crews is None or turn.crew in crews else {"result": None}
            (after if turn.at > state.clock.began else before).append(
                write.model_copy(update=hidden)
            )
    ledger = e.LedgerRecalled(before=before, after=after)
    if state.memory.conversation:
        return ledger
    told = {"ledger": ledger} | (_said(stored, turns) if state.definition.reads_said else {})
    return recent_turns(turns, state.now).model_copy(update=told)


def _tool_names(state: State) -> set[str]:
    crews = (state.definition, *state.definition.destinations.values())
    return {name for crew in crews for name in crew.tools}


def _said(stored: list[Exchange], turns: list[Exchange]) -> JsonObject:
    """Format 1 kept 50 turns, and 2,000 characters of each, without saying what it left out."""
    old = [each for each in stored if "cut" not in each.model_fields_set]
    lost = len(stored) >= MAX_TURNS or len(old) >= 50 or any(each.cut for each in turns)
    lost = lost or any(len(each.said) > 1900 and each.said.endswith("…") for each in old)
    return {"lost": True} if lost else {"said": [each.said for each in turns]}


def recent_turns(turns: list[Exchange], now: float) -> e.ConversationRecalled:
    """The last turns whole, unless the user has been away, and a line for each one before."""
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
        turns=[
            Exchange(run_id=t.run_id, at=t.at, said=brief(t.said, _TURN_CHARS), reply=t.reply)
            for t in recent
        ],
        ids=list(dict.fromkeys(each for turn in turns for each in turn.ids))[-_IDS:],
        summary="\n".join([*(each.text for each in written[-1:]), *lines]),
        covers=older[-1].at if due else None,
    )
