"""Payments were made, but not as a text has it: fewer of them, or each sum on another record."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from callsheet.contracts.history import CallRecord
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.text import amounts, sums, wording
from callsheet.engine.text.amounts import Written
from callsheet.engine.text.paid import PaidSums
from callsheet.engine.text.wording import Statement

_DEFINITE = ("the ", "your ", "that ")
_RECEIVED = re.compile(r"\b(?:got|gets|received|went to|goes to)\b|^[-•|]|^(?:\w+ )?\S+ ?[:=] ")
_TOTAL = re.compile(r"\b(?:total|altogether|in all|overall|so far|to date)\b")

_Key = tuple[str, int | None]  # A record or "" for any, and a sum in cents or None for any.


def moves_money(spec: ToolSpec) -> bool:
    return bool(spec.profile.sums) or spec.profile.subject({}).money


def says_who_got_what(sentence: str) -> bool:
    """In words that name no action, or as a row of a list."""
    return bool(_RECEIVED.search(sentence.lower()))


class Payments:
    """The calls that moved a sum. Those of earlier turns have no number.

    It is given a text's statements in their order, and remembers what they have told. `lookups`
    has how many of those in `paid` came before each call, by its number. 0 stands for any other.
    """

    def __init__(
        self,
        text: str,
        writes: Sequence[ToolSpec],
        made: Sequence[CallRecord],
        paid: PaidSums,
        lookups: Mapping[int, int],
    ) -> None:
        self._text, self._paid, self._lookups = text, paid, lookups
        self._moved: dict[str, list[tuple[int, int]]] = defaultdict(list)  # Number and cents.
        self._more_left: dict[str, bool] = {}
        self._totals: dict[str, int | None] = {}
        self._calls: dict[str, list[CallRecord]] = defaultdict(list)
        self._all, self._fresh, self._first = Counter[_Key](), Counter[_Key](), dict[str, int]()
        self._total, self._earlier = Counter[str](), Counter[str]()
        self._stated: dict[str, list[float]] = {}
        self._told_one = False
        self._paid_some = False  # By a call that names no sum, which may have been all the rest.
        self.tools: set[str] = set()
        specs = {each.name: each for each in writes}
        for call in made:
            if spec := specs.get(call.tool):
                self._add(spec, call)

    def _add(self, spec: ToolSpec, call: CallRecord) -> None:
        subject = spec.profile.subject(call.args)
        moved = [
            round(abs(value) * 100)
            for path, values in subject.amounts.items()
            for value in values
            if not isinstance(value, str) and spec.profile.measures(path)
        ]
        if not (subject.money and moved):
            self._paid_some |= subject.money
            return
        self.tools.add(call.tool)
        record = next(iter(subject.target.values()), [""])[0]
        minor = any(re.search("cents|minor", path) for path in subject.amounts)
        moved = [each // 100 for each in moved] if minor else moved
        self._moved[record].append((call.id if call.id in self._lookups else 0, moved[0]))
        for name in {"", record}:
            keys: list[_Key] = [(name, each) for each in (None, *moved)]
            self._calls[name].append(call)
            self._all.update(keys)
            self._fresh.update(keys if call.id else ())
            self._first.setdefault(name, moved[0])
            self._total[name] += moved[0]
            self._earlier[name] += 0 if call.id else moved[0]

    @cached_property
    def _names(self) -> dict[str, str]:
        """A record is known by its id, or by a word that only its name has."""
        words = [(word, record) for record in self._calls for word in set(record.split())]
        times = Counter(word for word, _ in words)
        return {word: record for word, record in words if times[word] == 1}

    def _records(self, text: str) -> set[str]:
        return {record for _, record in sums.records_in(text, self._names)}

    @cached_property
    def _told_of_several(self) -> bool:
        return len(self.tools) > 1 or len(self._records(self._text)) > 1

    def _since(self, record: str, lookup: int) -> list[tuple[int, int]]:
        """The payments that a lookup may not show. One without a number may have come before it."""
        moved = self._moved.get(record, ())
        return [each for each in moved if self._lookups.get(each[0], lookup + 1) > lookup]

    def _running_total(self, record: str) -> int | None:
        """Its latest lookup's sum and the payments since, if it is known which those are."""
        if record not in self._totals:
            shown, lookup = self._paid.total(record)
            known = lookup >= 0 and all(number for number, _ in self._since(record, lookup))
            self._totals[record] = shown + self._paid_since(record, lookup) if known else None
        return self._totals[record]

    def _told_total(self, said: Statement) -> Iterator[tuple[str, Written]]:
        """The one record, and the sum that is given as its total."""
        figures = sums.without_wholes(said.clause, sums.figures_in(said.clause))
        records = self._records(said.with_record) or self._moved.keys()
        single = len(figures) == len(records) == len(self.tools) == 1
        if single and _TOTAL.search(f"{said.lead} {said.clause}"):
            yield next(iter(records)), figures[0]

    def is_total(self, said: Statement) -> bool:
        """It gives all that has been paid on a record, in other conversations too."""
        if said.form == "by me" and not self._told_one:  # It would be read as the new payment.
            return False
        return any(sums.cents(x) == self._running_total(r) for r, x in self._told_total(said))

    def contradicted(self, said: Statement) -> Iterator[str]:
        """The words of a claim that the records contradict: "in full", or an old total."""
        words, part = sums.in_full(said.with_record)
        if words and self._is_partial(part):
            yield words
        past = said.earlier or "before" in said.clause
        for record, figure in () if past else self._told_total(said):
            told, total = sums.cents(figure), self._running_total(record)
            is_true = total is None or told in (total, self._total[record])
            if not is_true and told == self._paid.total(record)[0]:
                yield figure.text

    def _is_partial(self, text: str) -> bool:
        """Whether something is left on a record that it names, or on the only one there is."""
        priced, names = self._priced
        named = {record for _, record in sums.records_in(text, names)}
        only = self._moved.keys() or priced
        records = named or (only if len(only) == 1 else ())
        return not self._paid_some and any(map(self._has_more_left, records))

    @cached_property
    def _priced(self) -> tuple[set[str], dict[str, str]]:
        """The records that lookups give a price or a remainder, and the names of all."""
        priced = {*self._paid.left, *self._paid.prices}
        return priced, {record: record for record in priced} | self._names

    def _has_more_left(self, record: str) -> bool:
        """A payment that may have come after the lookup is taken to have."""
        if record not in self._more_left:
            shown, lookup = self._paid.total(record)
            paid = max(shown + self._paid_since(record, lookup), self._total[record])
            if record in self._paid.left:
                left, lookup = self._paid.left[record]
                left -= self._paid_since(record, lookup)
            else:
                left = self._paid.prices.get(record, (0, 0))[0] - paid
            self._more_left[record] = paid > 0 and left > 0
        return self._more_left[record]

    def _paid_since(self, record: str, lookup: int) -> int:
        return sum(cents for _, cents in self._since(record, lookup))

    def misstated(self, said: Statement) -> Iterator[str]:
        """The words of a claim that the payments do not bear out."""
        records, figures = self._records(said.with_record), sums.figures_in(said.clause)
        for count in sums.counts(said.clause, said.verb) if said.verb else ():
            made = _count(self._all, set() if count.listed else records, count.figure)
            if made + self._has_unseen(records) < count.number and (made or not count.listed):
                yield count.phrase
        for each in (further := sums.further(said.clause)):
            after_one = self._told_one or any(x.at < each.at for x in figures[:1])
            if not self._is_true(each, said, figures, after_one):
                yield each.phrase
        self._told_one |= bool(figures) and not (further or said.earlier)
        yield from (pair for _, pair in self._mispaired(said.with_record, any_sum=True))

    def _is_true(
        self, told: sums.Further, said: Statement, figures: list[Written], after_one: bool
    ) -> bool:
        """With `after_one`, the text has told of another payment before this one."""
        records = self._records(said.clause[told.at :]) or self._records(said.with_record)
        beside = set() if self._told_of_several else records
        several = _count(self._all, beside, None) > 1 or self._has_unseen(records)
        if not (made := _count(self._all, records, told.figure)):
            # One payment may be told in its parts.
            return bool(self._fresh["", sum(map(sums.cents, figures))])
        if _count(self._fresh, records, told.figure):
            none_before = all(self._paid.least.get(each) == 0 for each in records or [""])
            return several or not (after_one or (told.ordinal and none_before))
        if said.is_news:
            return False
        first = self._first[next(iter(beside), "")]
        later = made > 1 or not told.figure or sums.cents(told.figure) != first
        recalled = said.earlier or after_one or told.phrase.startswith(_DEFINITE)
        if told.weak and said.earlier and not after_one:
            return True
        return recalled and several and (later or self._has_unseen(records))

    def _has_unseen(self, records: set[str]) -> bool:
        """Whether every lookup shows a payment from before these, as in another conversation."""
        return any(
            self._earlier[each] < self._paid.least.get(each, 0) != self._total[each]
            for each in records or [""]
        )

    def swapped(self, sentence: str) -> Iterator[tuple[str, str]]:
        """Each tool and pair that gives one record another's sum."""
        return self._mispaired(", ".join(wording.assertions(sentence)), any_sum=False)

    def _mispaired(self, text: str, any_sum: bool) -> Iterator[tuple[str, str]]:
        if len(self._calls) <= 2:  # One record, beside "".
            return
        words = {word[0] for word, _ in sums.records_in(text, self._names)}
        for share in sums.shares(text, self._names):
            total = sum(self._total[each] for each in set(share.records))
            if not share.each and total in map(sums.cents, share.figures):
                continue
            for part in share.one_by_one():
                if any(self._holds(record, part.figures) for record in part.records):
                    continue
                record = part.records[0]
                name = next(word for word in record.split() if word in words)
                for figure in part.figures[:1]:
                    if any_sum or self._all["", sums.cents(figure)]:
                        yield self._calls[record][-1].tool, f"{figure.text}{sums.ON}{name}"

    def _holds(self, record: str, figures: list[Written]) -> bool:
        if record not in self._stated:
            calls = self._calls[record]
            sources = [[each.args for each in calls], [each.result for each in calls]]
            self._stated[record] = amounts.stated_in(list(sources))
        return amounts.any_among(figures, self._stated[record]) or self._paid.has(record, figures)


def _count(made: Counter[_Key], records: set[str], figure: Written | None) -> int:
    return sum(made[each, sums.cents(figure) if figure else None] for each in records or [""])
