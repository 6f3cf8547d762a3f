"""What the records show to have happened, to hold a sentence against."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from callsheet.base.values import Json, texts_in
from callsheet.contracts.history import CallRecord
from callsheet.contracts.subjects import name_words
from callsheet.engine.text import sums, wording
from callsheet.engine.text.actions import GENERAL, Action
from callsheet.engine.text.paid import PaidSums
from callsheet.engine.text.wording import Statement, stem, stems

_NAME = re.compile(r"[a-z0-9]+(?:[-_.@/][a-z0-9]+)*")
COUNTS = {"both": 2, "two": 2, "three": 3, "four": 4, "five": 5}
_COUNTED = re.compile(rf"\b({'|'.join(COUNTS)}|\d\d?) (?:of )?(?:the |your )?([a-z]+s)\b")
# A further sum is held against the payments, which tell more.
_ANOTHER = rf"another\b(?! (?:\w+ of )?[$€£¥]?\d[\d.,]*(?![\d.,]|{sums.THINGS}))"
_AGAIN = re.compile(rf"\btwice\b|\ba second time\b|(?:ed|sent|made|paid) (?:you )?{_ANOTHER}")
_ANEW = re.compile(
    r"(?<!thanks )(?<!thank you )\b(?:again|once more|a second time)\b"
    rf"|(?:ed|sent|made|paid) .{{0,80}}{_ANOTHER}"
)
_LABEL = re.compile(r"([a-z]+)(?:(?: with)?(?: (?:ids?|number|code|no\.)))?[ :#\"']{1,3}$")
_OBJECT_AFTER = ("", "id", "and", "also", "both", "for", "to", "in", "into", "on", "that")
_UNIT = re.compile(r" (?!(?:and|too|as|for|have|were|are)\b)[a-z]")
_NEW_SUBJECT = re.compile(r" (?:is|are|was|has|will|remains|still|stays|needs|can)\b(?! be)")


def _outline(name: str) -> str:
    return re.sub(r"[a-z0-9]", "x", name)


def _prefix(name: str) -> str:
    """As in "ord-" of ord-17. Empty if the name is not letters, and then digits."""
    return found[1] if (found := re.fullmatch(r"(\D+)\d+", name)) else ""


class CallsMade:
    """One tool's calls that happened."""

    def __init__(self, action: Action, calls: list[CallRecord]) -> None:
        self.action, self.calls = action, calls

    @cached_property
    def subjects(self) -> dict[str, str]:
        """The arguments that look like ids, addresses or files' names, each with its own name."""
        return {
            text: key
            for call in self.calls
            for key, value in call.args.items()
            if not isinstance(value, dict | list | float)
            and _NAME.fullmatch(text := str(value).lower().lstrip("#")[:200])
            and (key.lower().endswith("id") or re.search(r"[a-z].*[\d.@]|\d[a-z]", text))
        }

    @cached_property
    def kinds(self) -> set[str]:
        return {*stems(" ".join(set(self.subjects.values()))), *self.action.nouns}

    @cached_property
    def shapes(self) -> set[str]:
        return {shape for name in self.subjects for shape in _shapes(name)}

    @cached_property
    def held(self) -> set[str]:
        texts = texts_in([[call.args, call.result] for call in self.calls])
        return set(_NAME.findall(" ".join(texts).lower()))

    def others(self, text: str, verb: str | None) -> list[str]:
        """Names in `text` of the kind that the tool was called with, which no call of it holds."""
        found, listing = [], False
        for match in _NAME.finditer(text):
            name, before = match[0], text[max(0, match.start() - 40) : match.start()]
            if self.shapes.isdisjoint(_shapes(name)) or name.isalpha():
                listing = listing and name in ("and", "also")
                continue
            label = stem(word[1]) if (word := _LABEL.search(before)) else ""
            if name.isdigit():
                listed = listing and not _UNIT.match(text, match.end())
                alike = listed or before.endswith("#") or label in self.kinds
            else:  # "Customer C-2002" is no order, though it looks like one.
                alike = label in (verb, *_OBJECT_AFTER) or label in self.kinds | self.action.similar
                alike = alike or listing or f"{_prefix(name)}9" in self.shapes
            ends = listing and _NEW_SUBJECT.match(text, match.end()) and verb in stems(before)
            if alike and not ends and name not in self.held:
                found.append(name)
            listing = alike
        return found

    def scope(self, text: str, misstated: list[str]) -> str:
        """What a claim must be about to go beyond these calls."""
        text = text.lower()
        said = [each for s in wording.sentences(text) for each in wording.statements(s)]
        others = [name for each in said for name in self.others(each.clause, each.verb)]
        if others := list(dict.fromkeys(misstated + others or self.others(text, None)))[:5]:
            return f", for {' or '.join(others).upper()}"
        if counted := self.miscounted(text):
            return f", for {counted}"
        if len(self.calls) > 1 and any(map(self.is_anew, said)):
            return ", once more"
        return ", a second time" if len(self.calls) == 1 else f", over {len(self.calls)} times"

    def is_named(self, said: Statement) -> bool:
        named = not self.subjects.keys().isdisjoint(_NAME.findall(said.clause))
        return named and self.action.fit(said) > 1

    def is_anew(self, said: Statement) -> bool:
        """It says "again", though all the calls are earlier turns', which have no number."""
        return not any(call.id for call in self.calls) and bool(_ANEW.search(said.clause))

    def is_exceeded(self, said: Statement) -> bool:
        again = len(self.calls) == 1 and said.form == "by me" and _AGAIN.search(said.clause)
        more = self.others(said.clause, said.verb) or self.miscounted(said.clause)
        return bool(again or more or self.is_anew(said))

    def miscounted(self, text: str) -> str:
        """As in "both orders", after one call with an `order_id`."""
        kinds = {stem(key.lower().removesuffix("id").rstrip("_")) for key in self.subjects.values()}
        for match in _COUNTED.finditer(text):
            if stem(match[2]) in kinds and (COUNTS.get(match[1]) or int(match[1])) > len(
                self.calls
            ):
                return match[0]
        return ""


def _shapes(name: str) -> list[str]:
    if "@" in name or re.search(r"\.[a-z]{2,4}$", name):
        return ["address" if "@" in name else "file"]
    return [_outline(name), *([f"{prefix}9"] if (prefix := _prefix(name)) else [])]


class States:
    """What results say has happened, such as an order whose status is "refunded"."""

    def __init__(self, known: list[Json], tools: Iterable[str]) -> None:
        self.known = known
        self.paid = PaidSums(known, pays=any("pay" in name_words(each) for each in tools))

    @cached_property
    def index(self) -> tuple[dict[str, set[str]], set[str], set[str]]:
        """By verb, the names in the records that show it; all names; and the verbs beyond doubt."""
        shown: dict[str, set[str]] = {}
        names: set[str] = set()
        fields: dict[str, set[frozenset[str]]] = {}
        for record in _records(self.known):
            texts = [str(v).lower() for v in record.values() if isinstance(v, str | int)]
            own = {n for text in texts for n in _NAME.findall(text[:200]) if not n.isalpha()}
            names |= own
            for key, value in record.items():
                verbs = _past(f"{key if value else ''} {value if isinstance(value, str) else ''}")
                fields.setdefault(key, set()).add(verbs)
                for verb in verbs:
                    shown.setdefault(verb, set()).update(own)
        certain = {
            v
            for k, seen in fields.items()
            for v in (frozenset.intersection if k else frozenset.union)(*seen)
        }
        return shown, names, certain

    def show(self, said: Statement) -> bool:
        """Not "I have refunded it", unless that was earlier. With no id, all records must agree."""
        if not self.known or (said.form == "by me" and not said.earlier):
            return False
        shown, names, certain = self.index
        ids = {
            n
            for n in _NAME.findall(said.with_record)
            if re.search(r"[a-z].*\d|\d[a-z]{3}", n) or (n.isdigit() and len(n) > 2 and n in names)
        }
        verbs = said.words if not said.verb or said.verb in GENERAL else frozenset([said.verb])
        if (by_sums := self.paid.bears_out(said, verbs, ids)) is not None:
            return by_sums
        if said.form == "by me" and (said.verb == "pay" or sums.figures_in(said.clause)):
            return False  # A status says neither who paid, nor how much.
        if sums.further(said.clause) or sums.counts(said.clause, said.verb):
            return False
        return any(ids <= shown[v] if ids else v in certain for v in verbs if v in shown)


def _records(value: Json) -> Iterator[dict[str, Json]]:
    """Every object, and each text that is in none."""
    if isinstance(value, str):
        yield {"": value}
    elif isinstance(value, dict | list):
        if isinstance(value, dict):
            yield value
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(value, list) or not isinstance(item, str):
                yield from _records(item)


def _past(state: str) -> frozenset[str]:
    """The verbs of a short text that says what has happened."""
    words = re.findall(
        r"[a-z]+ed\b|\bsent\b|\bpaid\b", state := state[:201].lower().replace("_", " ")
    )
    if (
        not words
        or len(state) > 200
        or wording.denies(state)
        or re.search(r"\b(?:be|if|are)\b", state)
    ):
        return frozenset()
    return frozenset(map(stem, words))
