"""A user takes back a request that an earlier turn has left waiting for staff.

The model can cancel it, and a newer call about the same thing replaces it on the user's yes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from callsheet.base.excerpts import brief
from callsheet.base.personal import masked
from callsheet.base.values import JsonObject, dumps, same
from callsheet.contracts import events as e
from callsheet.contracts.chat.threads import LedgerLine
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import UNCLEAR_REPEAT
from callsheet.engine.commands import CancelRuns
from callsheet.engine.policy import notices
from callsheet.engine.policy.conversation import thread
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.node import Step
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_MADE = ("returned", "unknown")
_DETAIL_CHARS = 200


def _lines(state: State, *statuses: str) -> Iterator[LedgerLine]:
    """Those of the other turns' writes that this run may be told of."""
    if not any(each.phase in statuses for each in state.writes.earlier):
        return
    start, access = thread.span_of(state).start, thread.access_of(state)
    for line in thread.view_of(state).ledger.values():
        segment = line.segment
        others = segment.position >= start and segment.run_id != state.caller.run_id
        wanted = others and line.write.status in statuses and not segment.carried.shared
        if wanted and segment.is_open_to(access):
            yield line


def waiting(state: State, task: Task) -> list[LedgerLine]:
    """Only a user who has sent a message can have changed their mind."""
    chats = state.accepted.message and task.body.agent
    return list(_lines(state, "pending")) if chats else []


def made_earlier(state: State, status: str) -> list[tuple[LedgerLine, JsonObject]]:
    """Other turns' writes with this status, each with its arguments as they may be shown."""
    return [(each, _shown_args(each)) for each in _lines(state, status)]


def _shown_args(line: LedgerLine) -> JsonObject:
    args: JsonObject = masked(line.write.args, line.segment.author.personal_data)
    return args


def _differences(lines: list[LedgerLine], args: JsonObject) -> str:
    def differing(line: LedgerLine) -> JsonObject:
        shown = _shown_args(line).items()
        return {k: v for k, v in shown if not same(line.write.args.get(k), args.get(k))}

    return "".join(brief(notices.listed(differing(each)), _DETAIL_CHARS) for each in lines[-3:])


def made_otherwise(state: State, spec: ToolSpec, args: JsonObject) -> str:
    """How earlier writes about the same thing differ from this. Empty if one is the same."""
    mine, own = spec.profile.subject(args), _lines(state, *_MADE)
    about = [(x, spec.profile.subject(x.write.args)) for x in own if x.write.tool == spec.name]
    about = [(line, theirs) for line, theirs in about if mine.same_thing(theirs)]
    if any(theirs == mine for _, theirs in about):
        return ""
    return _differences([line for line, _ in about], args)


def _rivals(state: State, task: Task, spec: ToolSpec, args: JsonObject) -> list[LedgerLine]:
    """Those that pay another amount for the same thing, or set it to something else."""
    found = []
    for line in (each for each in waiting(state, task) if each.write.tool == spec.name):
        mine, theirs = spec.profile.subject(args), spec.profile.subject(line.write.args)
        pays = mine.money and mine.choices == theirs.choices
        if (pays or spec.profile.action == "set") and mine.same_thing(theirs):
            found.append(line)
    return found


def _wants_both(state: State, spec: ToolSpec, args: JsonObject) -> bool:
    """The user has said no to this same call as a replacement."""
    declined = (c for c in state.calls if c.tool == spec.name and c.permit.consent.verdict == "no")
    return any(same(each.args, args) for each in declined)


def superseded(state: State, task: Task, spec: ToolSpec, args: JsonObject) -> list[LedgerLine]:
    rivals = _rivals(state, task, spec, args)
    return [] if rivals and _wants_both(state, spec, args) else rivals


def notice(state: State, task: Task, spec: ToolSpec, args: JsonObject) -> str:
    """What the user is told ahead of the call, and so agrees to with it."""
    if not (rivals := _rivals(state, task, spec, args)):
        return ""
    sentence = notices.BESIDE if _wants_both(state, spec, args) else notices.REPLACES
    told = notices.translated(sentence, notices.language_of(state))
    return f"{told.format(_differences(rivals, args))} "


def supersede(state: State, task: Task, call: Call) -> Step | None:
    """For a call that the user has agreed to. None once what it replaces cannot be made."""
    mine = call.permit.consent
    if _came_too_late(state, call):
        message = "Not run, since the request that it was to replace has been carried out."
        return call.refuse(UNCLEAR_REPEAT, message)
    if mine.cancelled or not (mine.agreed and call.spec):
        return None
    lines = superseded(state, task, call.spec, call.args)
    if not (lines and mine.agreed.startswith(told := notice(state, task, call.spec, call.args))):
        return None  # If the words have changed, the user is asked again.
    return _cancel(call, lines, mine.agreed.removeprefix(told))


def cancel(state: State, task: Task, call: Call) -> Step:
    """For a call of `cancel_waiting_request`."""
    if _came_too_late(state, call):
        return call.refuse("too_late", "That request has already been carried out.")
    if call.permit.consent.cancelled:
        told = f"The request is cancelled, and its {call.args['tool']} will not be made."
        return e.ToolReturned(call=call.id, result=told, source="runtime")
    pending = waiting(state, task)
    named = [each for each in pending if each.write.tool == call.args["tool"]]
    if which := int(call.args.get("which", 0)):
        named = named[which - 1 : which]
    if len(named) == 1:
        return _cancel(call, named, None)
    if not pending:
        return call.refuse("invalid_arguments", "No request is waiting for staff.")
    every: dict[str, JsonObject] = {}
    for line in pending:
        own = every.setdefault(line.write.tool, {})
        own[str(len(own) + 1)] = _shown_args(line)
    message = f"Nothing was cancelled. These wait, by tool and which: {brief(dumps(every), 2000)}"
    return call.refuse("invalid_arguments", message)


def _cancel(call: Call, lines: list[LedgerLine], confirm: str | None) -> Step:
    calls = [(each.segment.run_id, each.write.call) for each in lines]
    then = e.RequestsCancelled(call=call.id, calls=calls, confirm=confirm)
    return [CancelRuns(tuple(dict.fromkeys(run for run, _ in calls)), then)]


def _came_too_late(state: State, call: Call) -> bool:
    lines = (thread.view_of(state).ledger.get(each) for each in call.permit.consent.cancelled)
    return any(each and each.write.status in _MADE for each in lines)


def apply(state: State, call: Call, event: e.RequestsCancelled) -> None:
    mine = call.permit.consent
    mine.cancelled, mine.text, mine.agreed = event.calls, event.confirm, event.confirm
    state.writes.recalled = None
