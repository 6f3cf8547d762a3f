"""How a run whose tasks have all finished ends: `completed`, or `degraded` and why."""

from callsheet.base.errors import Problem
from callsheet.base.values import dumps, shorten
from callsheet.engine.codes import NOT_CONFIRMED, TOOL_DOWN
from callsheet.engine.narration import quoted
from callsheet.engine.policy.outages import missed
from callsheet.engine.policy.writes.not_done import unaccounted
from callsheet.engine.policy.writes.reversal import is_waived, matters, standing, untried
from callsheet.engine.state import State


def not_undone(state: State) -> str:
    """The undos that were given up, and the writes that failed tasks have left with no undo."""
    undos, told = state.nodes.undos, []
    skipped = (state.tasks[name] for name, each in undos.ended.items() if not each.undone)
    if left := [undos.started[each.name].task for each in skipped if not is_waived(state, each)]:
        told.append(f"Not undone: {', '.join(dict.fromkeys(left))}.")
    failed = [state.tasks[each.task] for each in state.nodes.failures]
    if state.lifecycle.stop and state.definition.undoes:
        failed += [each for each in state.nodes.crew_tasks if not each.finished]
    for task in dict.fromkeys(failed):
        if tools := dict.fromkeys(call.tool for call in untried(state, task)):
            told.append(
                f"'{task.name}' did not finish, and its {' and '.join(tools)} still stands."
            )
    return shorten(" ".join(told), 1000)


def why_not_resumable(state: State) -> str:
    undos = state.nodes.undos
    undone = (undos.started[name].task for name, each in undos.ended.items() if each.undone)
    told = f"The run cannot be resumed, since it has undone {quoted(undone, 500)}."
    if not state.end:
        return f"{told} Start a new one once it has ended."
    left = [c for c in standing(state, state.tasks.values()) if matters(c) or c.id in undos.keys]
    if not left:
        return f"{told} Start a new one."
    told += f" Its {quoted((call.tool for call in left), 500)} was not undone."
    keyed = [call.tool for call in left if call.id in undos.keys]
    if keyed:
        told += f" A new run will be refused {quoted(keyed, 500)} as already done."
    if len(keyed) < len(left):
        repeated = (call.tool for call in left if call.id not in undos.keys)
        told += f" A new run would call {quoted(repeated, 500)} again."
    return f"{told} Finish the work by hand, or with a crew that has only the remaining steps."


def _in_words(code: str) -> str:
    """A problem's message may quote staff, and a customer may be told this."""
    return "interrupted" if code == "not_happened" else code.replace("_", " ")


def shortfall(state: State) -> Problem | None:
    """The first reason that applies gives the code, and the message has them all."""
    found: dict[str, str] = {}
    if skipped := [each for each in state.nodes.failures if not state.tasks[each.task].handler]:
        count = f"{len(skipped):,} failures were skipped. The first" if skipped[1:] else "Skipped"
        found["skipped_failure"] = f"{count}: {skipped[0].reason.message}"
    if left := not_undone(state):
        found["not_undone"] = left
    if declined := next((t for t in state.tasks.values() if t.phase == "declined"), None):
        reason = declined.declined
        found["not_acted"] = f"The task '{declined.name}' stopped without acting: {dumps(reason)}."
    admitted = {n for task in state.tasks.values() if task.accepted for n in task.accepted.admitted}
    # A user need not be told what they have declined.
    told = (c for c in unaccounted(state, state.calls) if c.id not in admitted)
    if missing := [c for c in told if not (c.problem and c.problem.code == NOT_CONFIRMED)]:
        calls = (
            f"{call.tool} ({_in_words(call.problem.code)})" for call in missing if call.problem
        )
        found["not_done"] = f"Not done: {', '.join(dict.fromkeys(calls))}."
    if down := missed(state):
        found[TOOL_DOWN] = f"Down, and so not offered to the model: {', '.join(down)}."
    if unchecked := next(
        (t for t in state.tasks.values() if t.accepted and t.review.unchecked), None
    ):
        found["unchecked"] = (
            f"The answer to '{unchecked.name}' may claim something that was not done, and the "
            "model gave no verdict on it."
        )
    if state.fallbacks:
        found["fallback"] = (
            f"The contracts hold, but {' and '.join(dict.fromkeys(state.fallbacks))}."
        )
    return Problem(code=next(iter(found)), message=" ".join(found.values())) if found else None
