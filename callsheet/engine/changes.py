"""What a run has changed, in brief. It comes from the calls, whatever the status or the answer."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, get_args

from callsheet.base.secrecy import without_secrets
from callsheet.base.values import as_text, shorten
from callsheet.contracts.events import Decided
from callsheet.contracts.runs import Change, ChangeState, Waiting
from callsheet.engine.policy.writes.not_done import not_done
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

MOST_CHANGES, VALUE_CHARS = 5, 40
_MOST_ARGS = 4
_ORDER = get_args(ChangeState)
_STATES: dict[str, ChangeState] = {
    "returned": "done",
    "intended": "under_way",
    "in_doubt": "unknown",
    "unknown": "unknown",
    "allowed": "waiting",
    "held": "waiting",
}


def changes_of(
    state: State, hide: Callable[[str], str], without: Container[int] = ()
) -> tuple[list[Change], int]:
    """Those that matter most, and how many more there are. `hide` masks an argument."""
    acts = [call for call in state.calls if call.acts and call.id not in without]
    found = [(call, _state_of(state, call)) for call in acts if call.phase in _STATES]
    found += [(call, "not_done") for call in not_done(state, acts) if call.phase != "unknown"]
    found.sort(key=lambda each: (each[0].only_looks, _ORDER.index(each[1])))
    shown = [_change(call, how, hide) for call, how in found[:MOST_CHANGES]]
    left, room = not_reached(state), MOST_CHANGES - len(shown)
    shown += (Change(tool=each, state="not_reached", args={}) for each in left[:room])
    return shown, len(found) + len(left) - len(shown)


def not_reached(state: State) -> list[str]:
    """The writes of the tool steps that were still to come when the run was stopped."""
    if not (state.end and state.end.status in ("failed", "cancelled")):
        return []
    named = (task.spec.contract.tool for task in state.nodes.crew_tasks if task.phase == "new")
    specs = (state.definition.tools.get(each) for each in dict.fromkeys(named) if each)
    return [x.name for x in specs if x and "read" not in (x.effect, x.profile.action)]


def rejections(state: State) -> list[tuple[Waiting, Decided]]:
    """The calls that an approver has rejected."""
    return [
        (state.waits.asked[wait_id], each)
        for wait_id, decided in state.waits.decisions.items()
        for each in decided
        if each.decision == "reject" and state.waits.asked[wait_id].kind == "approval"
    ]


def _state_of(state: State, call: Call) -> ChangeState:
    if call.id in state.nodes.undos.calls:
        return "undone"
    return "under_way" if call.may_have_begun else _STATES[call.phase]


def _change(call: Call, how: ChangeState, hide: Callable[[str], str]) -> Change:
    args = without_secrets(call.args, str)
    if len(args) > _MOST_ARGS and call.spec:
        about = call.subject(call.spec)
        paths = [*list(about.target)[:1], *about.amounts, *about.ids, *args]
        kept = list(dict.fromkeys(each.partition(".")[0] for each in paths))[:_MOST_ARGS]
        args = {name: value for name, value in args.items() if name in kept}
    brief = {
        shorten(name, VALUE_CHARS): shorten(hide(as_text(value)), VALUE_CHARS)
        for name, value in args.items()
    }
    return Change(tool=call.tool, state=how, args=brief, by_person=call.attempt.by_person)
