"""Claims that are worded as a state, as in "Hotspot is on", where no record has that state."""

import re
from collections.abc import Iterator, Sequence

from callsheet.base.values import Json, dumps
from callsheet.contracts.history import CallRecord
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.text import wording
from callsheet.engine.text.actions import action
from callsheet.engine.text.grounding import prose

_IS = r"(?:\bis|\bare|'s|'re)"
_SWITCHED = r"(?:active|live|on|off|inactive|in effect|up and running)(?=\W*$|,| (?:on|for|now)\b)"
_STATE = re.compile(
    rf"{_IS} (?:(?:now|already|all|both) )?{_SWITCHED}|{_IS} now (?!able|eligible|available)"
    r"|\bnow (?:has|have|includes?)\b(?! (?:to|the option|a choice)\b)"
    r"|\byou(?:'re| are) on\b|\byou(?:'ve| have) (?:got )?[a-z ]{1,30} now\b"
)
# Without a list of choices to go by, the sentence has to say that it is news.
_NEWS = re.compile(
    rf"^\W*(?:your |the )?([a-z]+(?: [a-z]+)?) ?{_IS} now {_SWITCHED}"
    r"|\byour [a-z]+ now (?:has|includes) ([a-z]+)(?=\W*$)"
)
_SWITCHES = frozenset(map(wording.stem, ("add", "enable", "disable", "set")))


def asserted(text: str) -> Iterator[str]:
    """The clauses that say how something now stands."""
    for sentence in dict.fromkeys(wording.sentences(prose(text))):
        yield from filter(_STATE.search, wording.assertions(sentence))


def unrecorded(
    text: str, writes: Sequence[ToolSpec], made: Sequence[CallRecord], known: Sequence[Json]
) -> dict[str, list[str]]:
    """By tool, what such clauses name that it could have brought about, and no record holds."""
    found: dict[str, list[str]] = {}
    if not (clauses := list(asserted(text))):
        return found
    held = set(wording.stems(dumps([known, [[call.args, call.result] for call in made]])))
    for clause in clauses:
        words = set(wording.stems(clause))
        named = [
            (tool.name, choice.lower().replace("_", " "))
            for tool in writes
            for choice in _choices(tool.parameters)
            if (own := set(wording.stems(choice))) and own <= words
        ]
        if not named and (news := _NEWS.search(clause)):
            switches = (t for t in writes if action(t.name, t.description).similar & _SWITCHES)
            named = [(tool.name, news[1] or news[2]) for tool in switches]
        for name, value in named:
            if not held.issuperset(wording.stems(value)):
                found.setdefault(name, []).append(value)
    return found


def _choices(schema: Json) -> Iterator[str]:
    if isinstance(schema, list):
        for each in schema:
            yield from _choices(each)
    elif isinstance(schema, dict):
        for key, each in schema.items():
            if key == "enum" and isinstance(each, list):
                yield from (choice for choice in each if isinstance(choice, str))
            else:
                yield from _choices(each)
