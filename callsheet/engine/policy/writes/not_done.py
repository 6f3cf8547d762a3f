"""The writes that a model proposed, and that did not happen or are not known to have."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from callsheet.base.values import digest
from callsheet.engine.codes import (
    ALREADY_DONE,
    DUPLICATE,
    NOT_AGAIN,
    OUTCOME_UNKNOWN,
    WITHDRAWN,
)
from callsheet.engine.policy.calls.results import health_of_code
from callsheet.engine.policy.writes.reversal import is_waived
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

# The ledger has answered these with what was done before.
_REPEATS = (DUPLICATE, NOT_AGAIN)


def not_done(state: State, calls: Iterable[Call]) -> list[Call]:
    """Those of `calls` with no later success of their tool about the same thing."""
    found = {
        digest(call.tool, call.args): call
        for call in calls
        if call.phase in ("refused", "failed", "unknown") and call.acts and not call.only_looks
        if call.phase == "unknown" or not _is_made_good(state, call)
    }
    return list(found.values())


def _is_made_good(state: State, call: Call) -> bool:
    if not (call.spec and call.problem):
        return False
    spec, code = call.spec, call.problem.code
    if (call.phase == "refused" and code in _REPEATS) or is_waived(state, state.tasks[call.task]):
        return True
    if code == OUTCOME_UNKNOWN:  # The write in doubt is listed itself, unless it is another turn's.
        return any(
            each.phase == "unknown" and each.tool == call.tool for each in state.writes.changes
        )
    subject, task = call.subject(spec), state.tasks[call.task]
    changes = state.writes.changes if task.body.agent else task.calls.changes
    for made in (each for each in changes if each.tool == call.tool and each.succeeded):
        theirs = made.subject(spec)
        resets = spec.profile.action == "set" and subject.shares_an_id(theirs)
        repeats = code in (ALREADY_DONE, WITHDRAWN) and subject.amounts == theirs.amounts
        if (made.id > call.id or repeats) and (resets or subject.same_thing(theirs)):
            return True
    return False


def is_refusal(call: Call) -> bool:
    """Whether the runtime, a person or the tool said no, so that nothing is broken or unknown."""
    code = call.problem.code if call.problem else ""
    declined = code == "invalid_arguments" or (call.refusal and health_of_code(code) == "refused")
    refused = call.phase == "refused" and code != OUTCOME_UNKNOWN
    return refused or (call.phase == "failed" and bool(declined))


def unaccounted(state: State, calls: Iterable[Call]) -> list[Call]:
    """The writes that are not done, and that no accepted outcome accounts for."""
    if not (missing := not_done(state, calls)):
        return []
    told = {n for task in state.tasks.values() if task.accepted for n in task.accepted.accounted}
    for task in (state.tasks[each.task] for each in state.nodes.failures):
        if task.handler:  # The project has said what is to follow this failure.
            failed = set(task.calls.below).difference(task.handler.calls.below)
            told |= {call.id for call in failed if call.phase != "unknown"}
    return [call for call in missing if call.id not in told]
