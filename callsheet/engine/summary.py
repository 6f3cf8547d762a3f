"""A run's state, as the index of runs has it."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import cast

from callsheet.base.secrecy import without_secrets
from callsheet.base.values import Json, shorten, texts_in
from callsheet.contracts.index import IndexRecord
from callsheet.contracts.runs import RunSummary, Status
from callsheet.engine.changes import changes_of, rejections
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State

EXCERPT = 160
# Characters of each of the request, the result and the writes. Masking is slow, so it has fewer.
MOST, MOST_MASKED = 200_000, 10_000
_QUICK, _QUICK_MASKED, _QUICK_EVENTS = 10_000, 500, 200
_CUT_SHORT = re.compile(r"(?:[\d ()+-]{1,30}|[\w.+%@-]{1,100})\Z", re.ASCII)
_MOST_FIELDS, _FIELD = 50, re.compile(r"[A-Za-z_]{1,40}")
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


def record_of(state: State) -> IndexRecord:
    most = MOST_MASKED if state.definition.crew.personal_data else MOST
    return _record(state, [_first(part, most) for part in _parts(state)])


def quick_record(state: State) -> IndexRecord | None:
    """None where making it would hold a runner up, or make a step's cost grow with the run."""
    if state.lifecycle.length > _QUICK_EVENTS and not state.end:
        return None
    most = _QUICK_MASKED if state.definition.crew.personal_data else _QUICK
    parts = [_first(part, most) for part in _parts(state)]
    return None if any(cut for _, cut in parts) else _record(state, parts)


def _parts(state: State) -> list[Iterable[str]]:
    accepted, end, waits = state.accepted, state.end, state.waits.shown
    asked = _texts({key: value for key, value in accepted.input.items() if value != ""})
    said = [accepted.message] if accepted.message else []
    if end:
        why = [end.reason.message] if end.reason else []
        result = chain(_texts(end.output) if end.output is not None else (), why)
    else:
        result = chain.from_iterable(filter(None, (x.message, x.key)) for x in waits)
    writes = (
        text
        for call in state.calls
        if call.acts
        for text in _texts([call.tool, call.args, "" if call.result is None else call.result])
    )
    return [chain(said, asked, state.memory.answers.values()), result, writes]


def _texts(value: Json) -> Iterator[str]:
    return texts_in(without_secrets(value, str))


def _first(texts: Iterable[str], most: int) -> tuple[list[str], bool]:
    """The first so many characters, and whether there were more."""
    kept: dict[str, None] = {}
    for text in texts:
        if text and text not in kept:
            if len(text) > most:  # Half of a card's number would not be masked.
                at = max(0, most - 100)
                return [*kept, text[:at] + _CUT_SHORT.sub("", text[at : max(0, most)])], True
            kept[text], most = None, most - len(text) - 1
    return [*kept], False


def _field_names(state: State) -> str:
    """So that "order 4417" finds an `order_id` of 4417."""
    names = chain(state.accepted.input, *(call.args for call in state.calls if call.acts))
    return _HUMP.sub(" ", " ".join(filter(_FIELD.fullmatch, islice(names, _MOST_FIELDS))))


def _excerpt(texts: list[str]) -> str:
    text = " · ".join(each[: 2 * EXCERPT] for each in texts[:20])
    return shorten(_BLANKS.sub(" ", text[: 2 * EXCERPT]).strip(), EXCERPT)


def _masked_start(state: State, text: str) -> str:
    return _excerpt(masked_for(state, _first([text], EXCERPT)[0]))


def _record(state: State, parts: list[tuple[list[str], bool]]) -> IndexRecord:
    asked, result, writes = masked_for(state, [texts for texts, _ in parts])
    accepted, end, usage = state.accepted, state.end, state.usage
    named = (task.accepted.outcome for task in reversed(state.nodes.crew_tasks) if task.accepted)
    last = next(filter(None, named), None)
    changes, more = changes_of(state, lambda text: _masked_start(state, text))
    summary = RunSummary(
        id=accepted.run_id,
        crew=state.definition.name,
        status=end.status if end else cast(Status, state.phase),
        tenant=accepted.tenant,
        user=accepted.user,
        conversation=accepted.conversation,
        created=state.clock.began,
        inbox=not end and bool(state.waits.for_people),
        version=accepted.version,
        ended=state.now if end else None,
        asked=_excerpt(asked),
        result=_excerpt(result),
        outcome=end.reason.code if end and end.reason else last if end else None,
        changes=changes,
        more_changes=more,
        rejections=len(rejections(state)),
        tokens=usage.prompt_tokens + usage.completion_tokens,
        cost=usage.cost if usage.model_calls else None,
    )
    text = "\n".join([*asked, *result, *writes, _field_names(state)])
    return IndexRecord(
        summary=summary, events=state.lifecycle.length, text=text, models=usage.models
    )
