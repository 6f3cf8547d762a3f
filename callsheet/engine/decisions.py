"""Whether a person's decision fits the run as it stands."""

import contextlib
from collections.abc import Iterable, Iterator

from callsheet.base.errors import Conflict, InvalidInput
from callsheet.base.schemas import mismatches
from callsheet.base.screening import stripped
from callsheet.base.values import Json, as_text, follow, same, shorten, storable
from callsheet.contracts import events as e
from callsheet.contracts.runs import Decision
from callsheet.contracts.subjects import folded, number_in
from callsheet.engine.fold import apply, legal
from callsheet.engine.nodes.invocation import Invocation
from callsheet.engine.policy.answers import endings
from callsheet.engine.policy.calls.consent import is_assent, is_stated
from callsheet.engine.policy.writes import reversal
from callsheet.engine.state import State
from callsheet.engine.steps import next_step


def on_claim(state: State, epoch: int, inbox: Iterable[e.Event]) -> Iterable[e.Event]:
    """The events that a claim adds. Each must be applied before the next is asked for."""
    inbox = list(inbox)
    if state.end:
        yield from [each for each in inbox if isinstance(each, e.RunResumed)][:1]
    yield e.RunClaimed(epoch=epoch)
    # A message that is not legal is a duplicate, or has come too late.
    yield from (x for x in inbox if not isinstance(x, e.RunResumed) and legal(state, x))


def look_ahead(state: State, inbox: list[e.Event], now: float) -> set[str]:
    """Bring `state` to where a runner will have it once it has read the inbox.

    Returns the waits that can be decided there. Nobody has been shown those that open on the way.
    """
    if state.end and not inbox:
        return set()
    ledger = state.writes.recalled
    for event in on_claim(state, state.lifecycle.epoch, inbox):
        apply(state, e.Entry(seq=state.lifecycle.length, at=now, event=event))
    state.writes.recalled = (
        ledger or e.LedgerRecalled()
    )  # A runner reads it again, which settles no wait.
    asked = {
        name for name, each in state.waits.open.items() if (each.waiting.expires or now) >= now
    }
    while not isinstance(step := next_step(state), list):
        apply(state, e.Entry(seq=state.lifecycle.length, at=now, event=step))
    return asked & state.waits.for_people


def _check_result(state: State, given: Decision) -> None:
    """A person's result stands for the tool's own, so it must be one that the tool could give."""
    opened = state.waits.open[given.waiting_id or ""]
    if not isinstance(opened.owner, int):  # An undo that was done by hand.
        return
    call = state.invocation(opened.owner)
    wrong = mismatches(call.spec.returns, given.result, formats=False) if call.spec else []
    wrong = wrong or _missing_evidence(state, call, given.result)
    wrong = wrong or _missing_for_undo(state, call, given.result)
    if wrong := wrong or list(_contradictions(call, given)):
        told = f"'happened' needs the 'result' that {opened.waiting.tool} would have returned"
        why = "" if given.result is None else f": {'; '.join(wrong)}"
        raise InvalidInput(f"{told}{why}.", "result")


def _contradictions(call: Invocation, given: Decision) -> Iterator[str]:
    """An amount or an id that is not the call's own is a slip, unless the note has it too."""
    if not (call.spec and isinstance(given.result, dict)):
        return
    about, note = call.spec.profile.subject(call.args), given.text or ""
    for name, ours in call.args.items():
        theirs = given.result.get(name)
        if theirs is None or isinstance(ours, list | dict) or isinstance(theirs, list | dict):
            continue
        numbers = [abs(x) for x in map(number_in, (ours, theirs)) if x is not None]
        if name in about.amounts and len(numbers) == 2:
            slip = numbers[0] != numbers[1] and not is_stated(theirs, note)
        else:  # A result's plain `id` is its own.
            named = name in about.ids and name != "id"
            slip = named and folded(theirs) != folded(ours) and folded(theirs) not in folded(note)
        if slip:
            said, had = (shorten(as_text(each), 60) for each in (theirs, ours))
            told = "If that is right, repeat it in a note, as the decision's text"
            yield f"{name}: It is {said}, but the call has {had}. {told}"


def _missing_evidence(state: State, call: Invocation, result: Json) -> list[str]:
    """What it lacks for the nearest outcome that rests on it. No answer could pass without."""
    endings = (
        outcome
        for task in state.tasks[call.task].lineage()
        for outcome in task.spec.contract.endings.values()
    )
    found = []
    for outcome in endings:
        tied = {name: s.path for name, s in outcome.sources.items() if s.tool == call.tool}
        needed = (path for name, path in tied.items() if name in outcome.required)
        if tied:
            found.append([path for path in needed if not _has(result, path)])
    lacking = min(found, key=len, default=[])
    return [f"'{'.'.join(path) or 'result'}' is missing" for path in lacking]


def _missing_for_undo(state: State, call: Invocation, result: Json) -> list[str]:
    """What an undo would read from it. Without that, the write could not be taken back."""
    needed = []
    for task in state.tasks[call.task].lineage():
        contract = task.spec.contract
        is_the_output = contract.tool == call.tool and not contract.tied_tools
        for path in reversal.read_by_undo(task):
            needed += [path[1:]] if is_the_output and path[0] == "output" else []
            needed += [path[2:]] if path[:2] == ["results", call.tool] else []
    lacking = dict.fromkeys(".".join(path) for path in needed if path and not _has(result, path))
    return [f"'{each}' is missing, which its undo needs" for each in lacking]


def _has(result: Json, path: list[str]) -> bool:
    with contextlib.suppress(LookupError):
        follow(result, path)
        return result is not None
    return False


def event_for(
    state: State, asked: set[str], given: Decision, by: str, staff: bool = False
) -> e.Decided | e.RunResumed | None:
    """The event that carries a decision to its run, or None if the run has it already.

    With `staff`, it does not come from the run's user.
    """
    try:
        storable([given.text, given.result])
    except ValueError as error:
        raise InvalidInput(f"The decision cannot be used: {error}.", "result") from None
    given = given.model_copy(update={"text": stripped(given.text)[0]})
    if given.waiting_id is None:
        if given.decision != "retry":
            raise InvalidInput(f"'{given.decision}' needs the 'waiting_id'.", "waiting_id")
        if state.nodes.undos.final:
            raise Conflict(endings.why_not_resumable(state))
        if not legal(state, resumed := e.RunResumed(by=by, text=given.text)) or not state.end:
            raise Conflict("Only a run that has failed or was cancelled can be tried again.")
        return resumed
    if given.decision == "answer" and not (given.text or "").strip():
        raise InvalidInput("'answer' needs a 'text'.", "text")
    waiting = state.waits.asked[given.waiting_id] if given.waiting_id in asked else None
    earlier = state.waits.decisions.get(given.waiting_id, [])
    for each in earlier:
        alike = same(
            [each.decision, each.text, each.result], [given.decision, given.text, given.result]
        )
        if alike and (each.by == by or not waiting):
            return None
    if not waiting:
        was = f" It was settled as '{earlier[-1].decision}'." if earlier else ""
        raise Conflict(f"The run is not waiting for that.{was}", "waiting_id")
    if given.decision not in waiting.decisions:
        raise InvalidInput(
            f"The decision must be one of: {', '.join(waiting.decisions)}.", "decision"
        )
    if given.decision == "happened":
        _check_result(state, given)
    words = (given.text or "").strip() if waiting.kind == "confirmation" else ""
    if given.decision == "approve" and words and not is_assent(words, waiting.calls):
        why = "These words are not a plain yes, so they cannot go with a confirmation."
        raise InvalidInput(f"{why} Send them as an answer, or confirm without them.", "text")
    return e.Decided(
        by=by, staff=staff and waiting.for_the_user, **given.model_dump(exclude={"secrets"})
    )
