"""Masking what a run tells its user, apart from amounts and ids that only look personal."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from callsheet.base.personal import masked
from callsheet.base.values import Json, as_text
from callsheet.contracts.runs import Run
from callsheet.contracts.tools import identifier
from callsheet.engine.state import State

_BARE = re.compile(r"(\d{7,})(?:\.\d+)?")
_PERSONAL = re.compile(
    r"^(?!.*(?:amount|total|price|fee|balance)$).*?(?:"
    r"phone|mobile|msisdn|whatsapp|contact|card|national|resident|citizen|passport|social|caller"
    r"|(?:^|_)(?:tel|fax|cell|sms|wa|pan|cc|ssn|tax_id|id_number|to$|from$)(?:_|$)"
    r"|电话|手机|卡|身份)"
)
_IMPERSONAL = re.compile(
    r"(?:^|_)(?:amount|total|subtotal|sum|price|cost|fee|balance|cent|count|quantity|id|order"
    r"|invoice|ref|reference|tracking|ticket|booking|receipt|serial|sku|timestamp|at)s?(?:_|$)"
    r"|金额|总额|价|单号|编号"
)


def masked_for(state: State, value: Json) -> Json:
    if not (setting := state.definition.crew.personal_data):
        return value
    plain = cache(lambda: _plain_numbers(state))
    return masked(value, setting, lambda kind, text: (kind, text.partition(".")[0]) in plain())


def masked_run(state: State, run: Run) -> Run:
    """All that may be passed on to the user. Writes, and what a person decides on, stay exact."""
    if not state.definition.crew.personal_data:
        return run
    told = {"reason", "tasks", "files", "unverified", "failures"}
    waits = [
        masked_for(state, each.model_dump()) if each.kind == "question" else each
        for each in run.waits
    ]
    asked = {"waits": waits, "waiting": waits[0] if waits else None}
    return Run.model_validate(dict(run) | masked_for(state, run.model_dump(include=told)) | asked)


def _plain_numbers(state: State) -> set[tuple[str, str]]:
    """Bare digits that the input or a tool names as an amount or an id, and nothing as personal.

    A tied field that holds a JSON number needs no such name to be taken for no phone number.
    """
    names: dict[str, set[str]] = defaultdict(set)
    sources = [("", state.input), *((c.tool, c.result) for c in state.calls if c.succeeded)]
    tied = [
        (field, evidence.value)
        for task in state.tasks.values()
        for field, evidence in (task.accepted.evidence if task.accepted else {}).items()
    ]
    for source in (*sources, *tied):
        for name, digits, _ in _bare_numbers(*source):
            names[digits].add(_words(name))
    # A model's arguments can show that a number is personal, but never that it is not.
    personal = {
        digits
        for call in state.calls
        for name, digits, _ in _bare_numbers("", call.args)
        if _PERSONAL.search(_words(name))
    }
    personal |= {digits for digits, all_ in names.items() if any(map(_PERSONAL.search, all_))}
    named = {digits for digits, all_ in names.items() if any(map(_IMPERSONAL.search, all_))}
    numbers = {digits for each in tied for _, digits, text in _bare_numbers(*each) if not text}
    return {(kind, each) for each in named - personal for kind in ("card", "national_id")} | {
        ("phone", each) for each in (named | numbers) - personal
    }


def _words(name: str) -> str:
    return identifier(name) if name.isascii() else name


def _bare_numbers(name: str, value: Json) -> Iterator[tuple[str, str, bool]]:
    """Each one's nearest name, its whole part, and whether it is text."""
    if isinstance(value, dict):
        for key, item in value.items():  # The `number` of a `card` is a card's number.
            yield from _bare_numbers(f"{name}_{key}" if key in ("number", "value") else key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _bare_numbers(name, item)
    elif found := _BARE.fullmatch(as_text(value).removeprefix("-")):
        yield name, found[1], isinstance(value, str)
