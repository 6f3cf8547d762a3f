"""The sums that lookups show as paid, as in {"parcel_id": "PX-1", "compensated": 20}."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from callsheet.base.values import Json, JsonObject
from callsheet.contracts.subjects import folded, name_words, number_in
from callsheet.engine.text import sums
from callsheet.engine.text.actions import GENERAL
from callsheet.engine.text.amounts import Written
from callsheet.engine.text.wording import Statement, stem

_PAY = stem("paid")
# Unlike "paid", these say which way the money went.
_BACK = frozenset(map(stem, ("refunded", "reimbursed", "repaid", "compensated")))
_PAST = {"paid", "refunded", "reimbursed", "repaid", "compensated", "credited", "charged"}
_LEFT, _WHOLE = {"left", "remaining", "refundable"}, {"price", "total"}
_MOVING = GENERAL | frozenset(map(stem, ("send", "transfer", "return", "give", "wire")))
_BESIDE = {"amount", "total", "sum", "value", "already", "so", "far", "to", "date", "out", "back"}
_BESIDE |= {"compensation", "refund", "cents", "minor", "usd", "eur", "gbp"}
_ID = re.compile(r"[a-z]+[-_]?\d[\w-]*")
_PRICE = re.compile(r"\b(?:costs?|came to|priced at|price of|was|is) $")
_TO_THE_READER = re.compile(r"\b(?:paid|to) you\b|\byou(?:'ve| have| were)\b.{0,12} paid")


@dataclass(frozen=True)
class _Entry:
    """`cents` has a second reading if the number may be in cents already. `at` is its lookup."""

    at: int
    names: tuple[str, ...]
    path: str
    verb: str
    cents: tuple[int, ...]


class PaidSums:
    """`known` holds results, oldest first. With `pays`, a tool is named for paying."""

    def __init__(self, known: Sequence[Json], pays: bool) -> None:
        self._known, self._pays = known, pays
        self._readings: dict[tuple[frozenset[str], frozenset[str]], _Readings] = {}

    @cached_property
    def _entries(self) -> list[_Entry]:
        return list(self._named_for(_PAST))

    def _named_for(self, words: set[str]) -> Iterator[_Entry]:
        for at, result in enumerate(self._known):
            yield from _entries_in(at, result, words, (), "")

    @cached_property
    def left(self) -> dict[str, tuple[int, int]]:
        """By record, what its latest lookup shows as left, and that lookup's place."""
        return self._own(_LEFT)

    @cached_property
    def prices(self) -> dict[str, tuple[int, int]]:
        return self._own(_WHOLE)

    def _own(self, words: set[str]) -> dict[str, tuple[int, int]]:
        """Not the sums of a record's parts."""
        return {
            e.names[0]: (e.cents[-1 if re.search("cents|minor", e.path) else 0], e.at)
            for e in self._named_for(words)
            if e.names and e.path.count(".") == 1
        }

    @cached_property
    def _latest(self) -> dict[str, list[_Entry]]:
        """By each name, and under "" all. A later lookup of a record replaces an earlier one."""
        found = defaultdict(list)
        for entry in {(e.names[:1], e.path): e for e in self._entries}.values():
            for name in ("", *entry.names):
                found[name].append(entry)
        return dict(found)

    @cached_property
    def least(self) -> dict[str, int]:
        """By each name, and under "" of all, the lowest sum in cents that any lookup showed."""
        found: dict[str, int] = {}
        for entry in (e for e in self._entries if e.verb in _BACK or self._pays):
            for name in ("", *entry.names):
                found[name] = min(entry.cents[0], found.get(name, entry.cents[0]))
        return found

    def has(self, record: str, figures: list[Written]) -> bool:
        return any(map(self._of([record], _BACK | {_PAY}).has, map(sums.cents, figures)))

    def total(self, record: str) -> tuple[int, int]:
        """What the latest lookup shows as paid out on it, and that lookup's place or -1."""
        shown = self._of([record], _BACK)
        shown = self._of([record], frozenset([_PAY])) if self._pays and not shown.entries else shown
        return shown.total, max((each.at for each in shown.entries), default=-1)

    def bears_out(self, said: Statement, verbs: frozenset[str], ids: set[str]) -> bool | None:
        """None if no lookup gives a sum under one of `verbs`, and none like them agrees."""
        if not self._entries:
            return None
        figures = sums.figures_in(said.clause)
        ids = {x for x in ids if not x.isdigit() or x in self._latest}
        figures = [each for each in figures if each.text not in ids]
        if len(figures) > 1 and figures[1].at < said.verb_ends:  # "It cost 100 and 30 was ..."
            figures = figures[1:] if _PRICE.search(said.clause, 0, figures[0].at) else figures
        alike = set(verbs)
        if verbs & (_BACK | {_PAY}) or (figures and said.verb in _MOVING):
            alike |= _BACK
        if said.form == "by me" or _TO_THE_READER.search(said.clause):
            back = self._of(sorted(ids), _BACK).entries
            alike -= set() if self._pays and not back else {_PAY}  # The user may have paid that.
        if self._agrees(said, figures, ids, frozenset(alike)):
            return True
        return False if self._of([], verbs).entries else None

    def _agrees(
        self, said: Statement, figures: list[Written], ids: set[str], verbs: frozenset[str]
    ) -> bool:
        together = self._of(sorted(ids), verbs)
        if said.is_news:
            return False
        if counts := sums.counts(said.clause, said.verb):
            return all(
                together.has(each.number * sums.cents(each.figure))
                if each.figure
                else together.payments >= each.number
                for each in counts
            )
        if sums.further(said.clause):
            whole = len(figures) > 1 and together.has(sum(map(sums.cents, figures)))
            return whole or (said.earlier and together.payments > 1 and together.has_any(figures))
        if together.entries:
            return together.gives(said.clause, figures, every=not ids)
        shares = sums.shares(said.clause, {name: name for name in ids})
        parts = [part for share in shares for part in share.one_by_one()]
        if not figures:
            parts = [sums.Share([name]) for name in ids]
        total = [self._of([name], verbs).total for name in ids]
        if len(figures) == 1 and total and all(total) and sums.cents(figures[0]) == sum(total):
            return True
        return bool(parts) and all(
            self._of(each.records, verbs).gives("", each.figures, every=False) for each in parts
        )

    def _of(self, ids: list[str], verbs: frozenset[str]) -> "_Readings":
        """The entries that have all of these names."""
        names, verbs = frozenset(ids), verbs.intersection(map(stem, _PAST))
        if (names, verbs) not in self._readings:
            fewest = min((self._latest.get(name, []) for name in ids or [""]), key=len)
            entries = [e for e in fewest if e.verb in verbs and names.issubset(e.names)]
            self._readings[names, verbs] = _Readings(entries)
        return self._readings[names, verbs]


class _Readings:
    """What some entries give: each one's sum, and the total of each field."""

    def __init__(self, entries: list[_Entry]) -> None:
        self.entries, self.payments = entries, sum(bool(each.cents[0]) for each in entries)
        totals: dict[str, int] = defaultdict(int)
        for each in entries:
            totals[each.path.rpartition(".")[2]] += each.cents[0]
        self.total = max(totals.values(), default=0)
        self._sums = {*totals.values(), *(value for each in entries for value in each.cents)}
        self._common = set.intersection(*(set(each.cents) for each in entries)) if entries else ()
        self._one_record = len({each.names[-1:] for each in entries}) == 1

    def has(self, cents: int) -> bool:
        return bool(cents) and cents in self._sums

    def has_any(self, figures: list[Written]) -> bool:
        return not figures or any(self.has(sums.cents(each)) for each in figures)

    def gives(self, clause: str, figures: list[Written], every: bool) -> bool:
        """The sum is the first figure that is no whole. With `every`, all records must agree."""
        told = sums.without_wholes(clause, figures)
        if not every or self._one_record:
            return bool(self.payments) and self.has_any(told[:1])
        agreed = not told or sums.cents(told[0]) in (self.total, *self._common)
        return agreed and self.payments == len(self.entries)


def _entries_in(
    at: int, value: Json, named: set[str], above: tuple[str, ...], path: str
) -> Iterator[_Entry]:
    """A part of a record is about it too, unless it has an id of its own of the same form."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _entries_in(at, item, named, above, f"{path}.{index}")
    if not isinstance(value, dict):
        return
    own = _names(value)
    forms = {re.sub(r"\d", "", each) for each in own}
    names = (*own, *(each for each in above if re.sub(r"\d", "", each) not in forms))
    path, status = "" if own else path, str(value.get("status") or value.get("state"))[:20].lower()
    for key, item in value.items():
        words = set(name_words(key))
        past = words & named or ({status} & named if key == "amount" else set())
        if len(past) == 1 and words - past <= _BESIDE and (number := _cents(item)) is not None:
            minor = number % 100 == 0 and words & {"cents", "minor", "amount"}
            cents = (number, number // 100) if minor else (number,)
            yield _Entry(at, names, f"{path}.{key}", stem(*past), cents)
        else:
            yield from _entries_in(at, item, named, names, f"{path}.{key}")


def _names(record: JsonObject) -> list[str]:
    plain = ((key, value) for key, value in record.items() if type(value) in (str, int))
    return [
        name
        for key, value in plain
        if (name := folded(str(value)[:200]))
        if name_words(key)[-1] in ("id", "number", "ref", "reference") or _ID.fullmatch(name)
    ][:10]


def _cents(value: Json) -> int | None:
    """A bare 1 is as likely a yes."""
    if isinstance(value, dict):
        value = value.get("amount", value.get("value"))
    if isinstance(value, bool | dict | list) or (type(value) is int and value == 1):
        return None
    if (number := number_in(value)) is not None:
        return round(abs(number) * 100)
    figures = sums.figures_in(value.lower()) if isinstance(value, str) and len(value) < 20 else []
    return sums.cents(figures[0]) if len(figures) == 1 else None
