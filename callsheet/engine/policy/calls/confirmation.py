"""Confirmation: the user's yes covers the calls that they were shown, in the words shown, once."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from callsheet.base.values import dumps, same, shorten
from callsheet.contracts import events as e
from callsheet.contracts.runs import ShownCall, Waiting
from callsheet.engine import waits
from callsheet.engine.codes import NOT_AGAIN, NOT_CONFIRMED
from callsheet.engine.commands import CheckKey
from callsheet.engine.node import Step
from callsheet.engine.policy import notices
from callsheet.engine.policy.calls import consent, further, permission
from callsheet.engine.policy.calls.arguments import arguments
from callsheet.engine.policy.conversation import receipts
from callsheet.engine.policy.history.records import records_of
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


@dataclass(slots=True, eq=False)
class Consent:
    """One call's confirmation: what the user must agree to, was shown, and has said."""

    text: str | None = None  # What the user has to agree to, if anything.
    agreed: str | None = None
    shown: Waiting | None = None  # The last wait that listed the call.
    shown_at: float = 0
    verdict: Literal["yes", "late", "no"] | None = None
    decided_at: int = 0
    cancelled: list[tuple[str, int]] = field(default_factory=list)  # Calls of earlier runs.

    @property
    def is_due(self) -> bool:
        return self.text is not None and self.text != self.agreed


def step(state: State, task: Task, call: Call) -> Step:
    """For an allowed call whose consent is due."""
    mine = call.permit.consent
    if (shown := mine.shown) and _entry(call) in shown.calls:
        if not mine.verdict:
            return _ask(state, call, shown.id, shown.calls, _with_its_word(state, shown))
        decided = state.waits.decisions[shown.id][0]
        if mine.verdict == "yes" and not further.is_resent(state, shown.calls, decided):
            return e.CallConfirmed(call=call.id, by=decided.by, text=mine.text)
    if not isinstance(together := _together(state, task, call), list):
        return together
    if unchecked := [each for each in together if state.call(each.call).must_check_key(state)]:
        return [CheckKey(each.call, each.args) for each in unchecked]
    wait_id = f"confirmation-{call.id}-{state.lifecycle.length}"
    return _ask(state, call, wait_id, together, _message(state, call, wait_id, together))


def refusal(state: State, call: Call) -> e.CallRefused | None:
    """After anything but a yes, nothing that was shown runs, nor another change in its reply."""
    mine = call.permit.consent
    if mine.verdict != "no" or not mine.shown:
        return None
    what = shorten(f"{call.tool} {dumps(call.args)}", 300)
    message = f"The user did not confirm, so this was not run: {what}."
    if call.permit.again:
        message = f"This was already done, and the user has not agreed to have it again: {what}."
    if mine.shown.calls[0].call == call.id and (said := state.memory.answers.get(mine.decided_at)):
        staff = state.waits.decisions[mine.shown.id][0].staff
        message += f" {'Staff said for them' if staff else 'They said'}: {dumps(said)}"
    return call.refuse(NOT_AGAIN if call.permit.again else NOT_CONFIRMED, message)


def _entry(call: Call) -> ShownCall:
    return ShownCall(
        call=call.id, tool=call.tool, args=call.args, text=call.permit.consent.text or ""
    )


def _message(state: State, call: Call, wait_id: str, shown: list[ShownCall]) -> str:
    """What has been done, what is asked, and how to answer."""
    texts, language = [each.text for each in shown], notices.language_of(state)
    lines = [receipts.of_the_run(state)]
    for each in shown:
        adds = further.adds_to_another(state, each) and not _is_marked(state, each)
        lines.append(
            f"{each.text} {notices.translated(notices.ADDS, language)}" if adds else each.text
        )
    # A text in a third language gets no line of ours that it can do without.
    ours = language != "en" or "".join(texts).isascii()
    if ours and len(shown) > 1:
        lines.append(notices.translated(notices.ALL, language))
    if spent := further.spent_yes(state, shown, wait_id):
        lines.append(notices.other_yes(spent, language))
    elif ours and _was_just_asked(state, call, texts):
        lines.append(notices.translated(notices.PLAINLY, language))
    return "\n".join(filter(None, lines))


def _with_its_word(state: State, shown: Waiting) -> str:
    """Parallel tasks' questions open together, so the yes to one can be spent while it is open."""
    if not (spent := further.spent_yes(state, shown.calls, shown.id)):
        return shown.message
    language = notices.language_of(state)
    lines = [x for x in shown.message.split("\n") if x not in notices.other_yeses(language)]
    return "\n".join([*lines, notices.other_yes(spent, language)])


def _is_marked(state: State, shown: ShownCall) -> bool:
    """Whether its own text says that it is a repeat."""
    call = state.call(shown.call)
    if call.phase != "proposed" or not call.spec:
        return call.permit.again
    return permission.is_again(state, state.tasks[call.task], call, call.spec, shown.args)


def _ask(state: State, call: Call, wait_id: str, shown: list[ShownCall], message: str) -> Step:
    return waits.ask(
        state,
        call.id,
        wait_id,
        kind="confirmation",
        message=message,
        decisions=["approve", "reject", "answer"],
        task=call.task,
        tool=call.tool,
        args=call.args,
        calls=shown,
    )


def _was_just_asked(state: State, call: Call, lines: list[str]) -> bool:
    """The model took the user's words for a yes. Unless they are told, that can go on for ever."""
    if not (spoke_at := max(state.memory.answers, default=0)):
        return False
    asked = (each.permit.consent for each in state.tasks[call.task].calls.own if each is not call)
    shown = (each.shown for each in asked if each.decided_at == spoke_at and each.shown)
    return any([each.text for each in waiting.calls] == lines for waiting in shown)


def _together(state: State, task: Task, first: Call) -> list[ShownCall] | e.CallsRecalled:
    """`first` and the rest of its reply's calls that could run now. Each is judged again later.

    It ends before a call that may be meant as an alternative to one of them.
    """
    shown = [_entry(first)]
    for call in (each for each in task.caller.open if each.id > first.id and not each.renews):
        if not (spec := call.spec) or call.phase != "proposed":
            continue
        verdict, text = permission.decide(state, task, call), None
        if isinstance(verdict, e.CallsRecalled):
            return verdict
        if not isinstance(args := arguments(spec, call.args, state.accepted.scopes), dict):
            continue
        if isinstance(verdict, e.CallAllowed):
            text = verdict.confirm
        elif isinstance(verdict, e.ReadsRepeated):  # The old results will do, to say what to show.
            records, tools = records_of(state, task), state.definition.tools
            if isinstance(permission.ruling(spec, args, records, tools), int):
                again = permission.is_again(state, task, call, spec, args)
                text = permission.confirmation(state, task, state.specs_of(spec), args, again)
        twice = any(each.tool == call.tool and same(each.args, args) for each in shown)
        if text and not (twice and call.writes and not spec.repeatable):
            entry = ShownCall(call=call.id, tool=call.tool, args=args, text=text)
            if not twice and any(further.is_rival(state, entry, each) for each in shown):
                break
            shown.append(entry)
    return shown


def apply(state: State, event: e.WaitOpened | e.RunWaiting | e.Decided) -> None:
    shown = state.waits.asked[event.waiting_id] if isinstance(event, e.Decided) else event.waiting
    consents = [state.call(each.call).permit.consent for each in shown.calls]
    if isinstance(event, e.WaitOpened):
        for each in consents:
            each.shown, each.shown_at, each.verdict = shown, _seen_at(state, shown, state.now), None
    elif isinstance(event, e.RunWaiting):  # It may have been open for long, behind another wait.
        for each in consents:
            each.shown_at = _seen_at(state, shown, each.shown_at)
    elif consents:
        verdict = _verdict(state, event, consents[0])
        rest = state.tasks[shown.task or ""].caller.open if verdict == "no" else ()
        for each in (*consents, *(call.permit.consent for call in rest if call.acts)):
            each.shown, each.verdict, each.decided_at = shown, verdict, state.lifecycle.length


def _seen_at(state: State, shown: Waiting, before: float) -> float:
    """A wait that comes up while the user is not expecting a reply may never have reached them."""
    told = state.memory.dialogue[-1][1] if state.memory.dialogue else None
    if not told or (isinstance(told, e.RunWaiting) and told.waiting.id == shown.id):
        return before
    by_staff = isinstance(told, e.Decided) and told.staff
    return -math.inf if by_staff or isinstance(told, e.RunWaiting | e.RunEnded) else state.now


def _verdict(state: State, decided: e.Decided, asked: Consent) -> Literal["yes", "late", "no"]:
    shown = state.waits.asked[decided.waiting_id].calls
    if decided.decision == "answer" and consent.is_assent(decided.text or "", shown):
        return "yes" if state.now - asked.shown_at <= consent.SECONDS else "late"
    return "yes" if decided.decision == "approve" else "no"
