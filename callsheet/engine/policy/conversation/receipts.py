"""A user learns of each write that they have confirmed, whatever the model goes on to say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.values import Json
from callsheet.contracts.history import CallRecord
from callsheet.engine.policy import notices
from callsheet.engine.policy.conversation import thread, withdrawal
from callsheet.engine.state import State
from callsheet.engine.text import reports, wording
from callsheet.engine.text.free_text import with_ids
from callsheet.engine.text.happened import States
from callsheet.engine.text.payments import moves_money
from callsheet.roles.agents import changes_among

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

_RECENT = 20


def of_the_run(state: State) -> str:
    """For a confirmation. It has them all, since the reply that last had them may be lost."""
    return notices.receipt(state, _confirmed(state))


def missing_from(state: State, text: str) -> str:
    """For the model's words to the user: the writes that those leave out or seem to deny."""
    if not (made := _confirmed(state)):
        return ""
    decided = (each.permit.consent.decided_at for each in state.calls)
    told_until = 0 if wording.denies(text) else max([*decided, *state.memory.answers])
    records = {call: _record(call) for call in made}
    left = [
        call
        for call in made
        if call.spec and call.attempt.closed_at > told_until
        if not reports.reports(
            text, call.spec, records[call], [records[each] for each in made if each is not call]
        )
    ]
    return notices.receipt(state, left)


def with_receipt(state: State, output: Json) -> Json:
    """A turn's output, and after it what the records have to add. Only a reply has room."""
    last = state.nodes.crew_tasks[-1]
    if not (state.accepted.message and isinstance(output, str) and last.body.agent):
        return output
    if last.spec.contract.structured or state.definition.crew.after_kickoff:
        return output
    added = missing_from(state, output) or _denied(state, output) or _nothing_new(state, output)
    return f"{output}\n\n{added}".lstrip() if added else output


def _denied(state: State, text: str) -> str:
    """Other turns' writes that it says were not made. A tool that this turn tried may be meant."""
    if not (state.writes.earlier and wording.denies(text)):
        return ""
    lines = (_denied_among(state, text, status) for status in ("returned", "unknown"))
    return " ".join(filter(None, lines))


def _denied_among(state: State, text: str, status: str) -> str:
    tried, found = {call.tool for call in state.calls}, []
    for line, args in withdrawal.made_earlier(state, status)[-_RECENT:]:
        spec, result = state.definition.tools.get(line.write.tool), line.write.result
        if spec and spec.name not in tried:
            call = CallRecord(id=0, task="", tool=spec.name, args=args, result=result)
            found += [(spec, args)] if reports.denies_outright(text, spec, call) else []
    return notices.done_earlier(state, found, in_doubt=status == "unknown")


def _nothing_new(state: State, text: str) -> str:
    """A payment that is reported again reads just as a second one would."""
    if any(not each.only_looks for each in state.writes.changes):
        return ""
    paid = {
        call.tool: spec
        for call in state.writes.earlier
        if (spec := call.spec) and call.succeeded and call.subject(spec).money
    }
    repeated = any(reports.reads_as_news(text, spec) for spec in paid.values())
    if repeated or _rests_on_a_lookup(state, text):
        return notices.translated(notices.NOTHING_NEW, notices.language_of(state))
    return ""


def _rests_on_a_lookup(state: State, text: str) -> bool:
    """It tells as news a payment that a lookup shows, as one of another conversation."""
    tools = state.definition.tools
    changes = changes_among(tools)
    paying = filter(moves_money, changes.values())
    if not (news := [said for spec in paying for said in reports.told_as_news(text, spec)]):
        return False
    calls = [call.record for each in thread.bearing_on(state, text) for call in each.calls]
    calls += [_record(call) for call in state.calls if call.succeeded]
    reads = (call for call in calls if call.tool not in changes and not call.refusal)
    states = States([with_ids(call, tools.get(call.tool)) for call in reads], changes)
    return any(map(states.show, news))


def _confirmed(state: State) -> list[Call]:
    return [
        call
        for call in state.writes.changes
        if call.permit.consent.agreed and call.succeeded and call.id not in state.nodes.undos.calls
        if call.spec and not call.only_looks and reports.took_effect(call.spec, _record(call))
    ]


def _record(call: Call) -> CallRecord:
    return CallRecord(
        id=call.id, task=call.task, tool=call.tool, args=call.args, result=call.result
    )
