"""Amounts of money in free text, and whether the sources give them or add up to them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from itertools import combinations

from callsheet.base.values import Json, dumps
from callsheet.engine.text import dates

# Arithmetic is tried on this many of the latest values, and for this many amounts of a text.
MAX_TERMS = 400
MAX_DERIVED = 200
MAX_ADDENDS = 12
CENT = 0.00501

CODES = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|KRW|RUB|ZAR|SGD"
_SIGN = "[$€£¥₹₩₽₺₪฿]"
_NAMES = (
    r"(?i:dollars?|dólares|euros?|pounds? sterling|yen|yuan|rupees?|francs?|pesos?|reais|kr|zł"
    r"|руб\w*|(?P<cents>cents?|pence))\b|[円元원]|美元|欧元|ドル|ユーロ"
)
_NUMBER = (
    r"\d{1,3}(?:(?:[,.']\d{2,3}){0,4}[,.']\d{3}|(?: \d{3}){1,4})(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)?"
)
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "mio": 1e6, "万": 1e4, "亿": 1e8}
_SCALES |= {"b": 1e9, "bn": 1e9, "billion": 1e9, "trillion": 1e12, "億": 1e8}
_FIGURE = re.compile(
    rf"(?:(?P<before>{_SIGN}|(?<![A-Za-z])(?:{CODES}|Rs\.?)) ?-?|(?<![A-Za-z\d_])(?<![A-Za-z]-))"
    rf"(?P<number>{_NUMBER})(?: ?(?P<scale>(?i:{'|'.join(_SCALES)}))(?![A-Za-z]))?"
    rf"(?: ?(?P<after>{_SIGN}(?!\d)|(?:{CODES})(?![A-Za-z])|{_NAMES})"
    r"|(?P<percent> ?(?:%|percent))"
    r"|(?P<time>(?:(?:-| to )\d+)?[ -](?:business |working )?(?:day|hour|minute|week|month|year)))?"
)
_CURRENCY = re.compile(rf"{_SIGN}|\b(?:{CODES})\b|\d ?(?:{_NAMES})")
_MONEY_WORD = re.compile(
    r"(?i)\b(?:refund(?:ed)?|paid|charged?|credited|amount|price|costs?|balance|fee|(?P<total>total))"
    r"(?: (?:of|is|was|you))?[:* ]{1,6}$"
)
_NOT_MONEY = re.compile(
    r"[\w/-]|[.:]\d| (?!(?:to|for|on|in|and|from|has|was|is|will|back|today|as)\b)[A-Za-z]"
)
_NAMING = re.compile(r"(?i)(?:[#*/:]|\b(?:ending|with|in|within|since|by|at|no\.|number) )$")
_OF_THINGS = re.compile(r" (?!(?:is|was|has)\b)(?:of\b|(?:[a-z]+ )?[a-z]+s\b|item|day)")
_TALLY = re.compile(r"(?i)[a-z]s (?:paid|refunded|charged|credited)[:* ]+$")
_ROUGHLY = re.compile(
    r"(?i)(?:about|around|roughly|approx\w*\.?|nearly|almost|over|under|than|~|≈|ca\.|etwa|environ)"
    r" ?\**$"
)
_ID_KEY = re.compile(r"(?i:(?:^|_)(?:id|zip|phone|year|version))$|Id$")
_COUNT_KEY = re.compile("quantity|qty|(?<!dis)count$|^num_|units")
_BY_TIME = re.compile(
    r"(?i)(?:per[ _]|/|\d an? |each )(?:hour|day|week|month|year)|hourly|daily"
    r"|(?:week|month|year)ly|annual|^rate$"
)
_PARTS = {"half": 2.0, "twice": 2.0, "double": 2.0, "both": 2.0, "two": 2.0, "three": 3.0}
_PARTS |= {"four": 4.0, "five": 5.0, "six": 6.0, "round trip": 2.0}
_PART = re.compile(rf"(?i)\b(?:{'|'.join(_PARTS)})\b")


@dataclass(frozen=True)
class Written:
    """Each reading is a value, and how far from it a value may be that was rounded to it."""

    text: str
    readings: tuple[tuple[float, float], ...]
    rough: bool
    at: int = field(default=0, compare=False)  # Where it starts in the text.


def has_currency(text: str) -> bool:
    return bool(_CURRENCY.search(text))


def written(text: str) -> list[Written]:
    found = []
    for match in _FIGURE.finditer(text):
        before = text[max(0, match.start() - 24) : match.start()]
        if not (match["before"] or match["after"]):
            word = _MONEY_WORD.search(before)
            if not word or match["percent"] or match["time"] or _NOT_MONEY.match(text, match.end()):
                continue
            if match["number"].isdigit() and (word["total"] or _TALLY.search(before)):
                continue  # As likely a count.
        rough = bool(match["scale"] or _ROUGHLY.search(before))
        shown = text[match.start() : match.start("time") if match["time"] else match.end()]
        found.append(Written(shown, tuple(_readings(match, rough)), rough, match.start()))
    return [each for each in found if each.readings]


def bare(text: str, counts: bool) -> list[Written]:
    """The numbers with no unit. Without `counts`, not those of things, as in "3 items"."""
    return [
        Written(
            match["number"], tuple((x, CENT) for x, _ in _readings(match)), False, match.start()
        )
        for match in _FIGURE.finditer(text)
        if not any(match[each] for each in ("before", "after", "percent", "time", "scale"))
        if not (_NAMING.search(text[max(0, match.start() - 12) : match.start()]))
        if not re.match(r"[A-Za-z_/-]|[.:]\d", text[match.end() : match.end() + 2])
        if counts or not _OF_THINGS.match(text, match.end())
    ]


def any_stated(figures: list[Written], sources: list[Json]) -> bool:
    """Whether one of them is in the sources as it stands, or is a sum within a column."""
    return any_among(figures, stated_in(sources))


def any_among(figures: list[Written], stated: list[float]) -> bool:
    return any(_has(stated, *reading) for each in figures for reading in each.readings)


def stated_in(sources: list[Json]) -> list[float]:
    values = _Values()
    values.add(sources)
    short = [each for each in values.columns if len(each) <= MAX_ADDENDS]
    sums = {*map(sum, values.columns), *(total for each in short for total in _sums(each)[1:])}
    return sorted({*values.stated, *sums, *(total / 100 for total in sums)})


def all_quoted(figures: list[Written], results: list[Json]) -> bool:
    """Whether each is stated in the latest result that has its digits. No other result is read."""
    text_at, holders = cache(lambda at: dumps(results[at])), set()
    for figure in figures:
        digits = f"{figure.readings[0][0]:.2f}".rstrip("0").rstrip(".")
        found = (at for at in reversed(range(len(results))) if digits in text_at(at))
        if (holder := next(found, None)) is None:
            return False
        holders.add(holder)
    values = _Values()
    values.add([results[at] for at in holders])
    stated = sorted(values.stated)
    return all(any(_has(stated, *reading) for reading in each.readings) for each in figures)


def _readings(match: re.Match[str], rough: bool = False) -> Iterator[tuple[float, float]]:
    """1,234 is a thousand and more in some countries, and little more than one in others."""
    number = match["number"]
    if len(number) > 30:
        return
    scale = _SCALES[match["scale"].casefold()] if match["scale"] else 1
    *groups, last = re.split("[.,]", number.replace(" ", "").replace("'", ""))
    marks = re.findall("[.,]", number)
    spellings = []
    if not groups or (len(last) == 3 and len(set(marks)) == 1 and groups[0] != "0"):
        spellings.append(("".join(groups) + last, ""))
    if groups and marks.count(marks[-1]) == 1:
        spellings.append(("".join(groups), last))
    for whole, fraction in spellings:
        zeros = len(whole) - len(whole.rstrip("0")) if rough and not fraction else 0
        value, error = float(f"{whole}.{fraction}"), 0.501 * 10.0 ** (zeros - len(fraction))
        error = min(error, max(value / 10, 0.501)) * (2 if rough else 1)
        yield value * scale, error * scale
        if match["cents"]:
            yield value / 100, error / 100
    if " " in number:  # Or two numbers, side by side.
        yield float(re.split("[ .,]", number)[0]), CENT


class _Values:
    """The numbers in the sources, by what they can be in a calculation."""

    def __init__(self) -> None:
        self.stated: set[float] = set()
        self.terms: dict[float, None] = {}
        self.counts: set[float] = set()
        self.periods: set[float] = {12}
        self.rates: set[float] = set()
        self.columns: list[list[float]] = []
        self.priced_by_time = False

    def add(self, value: Json, key: str = "") -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self.add(item, str(name))
            self._table(list(value.values()))
        elif isinstance(value, list | tuple):
            for item in value:
                self.add(item, key)
            if key:
                self._count(len(value), meant=False)
            self._table(value)
        elif _ID_KEY.search(key):
            return
        elif (number := _numeric(value)) is not None:
            self._number(number, key.lower())
        elif isinstance(value, str):
            self.read(value, sourced=True)

    def _number(self, number: float, key: str) -> None:
        self.priced_by_time |= bool(_BY_TIME.search(key))
        self.stated.update((number, number / 100) if number.is_integer() else (number,))
        if re.search("days|hours|minutes|seconds", key):
            self.periods.add(number)
            return
        if not (number.is_integer() and _COUNT_KEY.search(key)):
            self.terms[number] = None
        if re.search("cents|minor|amount", key) and number.is_integer():
            self.terms[number / 100] = None
        if number < 1 or re.search("rate|percent|pct|discount|tax|vat", key):
            self.rates.update((number, number / 100))
        elif number.is_integer() and not re.search("price|amount|total|cost|fee|balance", key):
            self._count(number, meant=bool(_COUNT_KEY.search(key)))

    def _count(self, number: float, meant: bool) -> None:
        if meant or number not in (10, 100):  # A stray 10 must not excuse a misplaced point.
            self.counts.add(number)

    def read(self, text: str, sourced: bool) -> None:
        """An answer's own counts and rates may explain its amounts. Its amounts are no source."""
        self.priced_by_time |= bool(_BY_TIME.search(text))
        self.counts.update(_PARTS[word.casefold()] for word in _PART.findall(text))
        for match in _FIGURE.finditer(dates.without(text)):
            money = match["before"] or match["after"]
            for value, _ in _readings(match):
                if match["percent"]:
                    self.rates.add(value / 100)
                elif match["time"] and not money:
                    self.periods.update(
                        (value, 12 * value) if "year" in match["time"] else (value,)
                    )
                elif sourced:
                    self.stated.update((value, value / 100) if not money else (value,))
                    if money or value >= 10 or not value.is_integer():
                        self.terms[value] = None
                if value.is_integer() and not (money or match["percent"] or match["time"]):
                    self._count(value, meant=not sourced or len(text) < 300)

    def _table(self, rows: Iterable[Json]) -> None:
        """Keeps each column of numbers, and each product of two, such as price and quantity."""
        columns: dict[object, list[float]] = defaultdict(list)
        for row in rows:
            cells = row.items() if isinstance(row, dict) else [("", row)]
            numbers = [
                (key, number)
                for key, cell in cells
                if (number := _numeric(cell)) is not None and not _ID_KEY.search(str(key))
            ]
            for key, number in numbers:
                columns[key].append(number)
            for (left, a), (right, b) in combinations(numbers[:5], 2):
                columns[left, right].append(a * b)
        self.columns += [column for column in columns.values() if len(column) > 1]


def _numeric(value: Json) -> float | None:
    if isinstance(value, str):
        return abs(float(value)) if re.fullmatch(r"-?\d{1,30}(?:\.\d{1,20})?", value) else None
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return abs(float(value)) if -(10**30) < value < 10**30 else None
    return None


def _has(ordered: list[float], value: float, error: float) -> bool:
    at = bisect_left(ordered, value - error)
    return at < len(ordered) and ordered[at] <= value + error


def _sums(addends: list[float]) -> list[float]:
    sums = {0.0}
    for addend in addends:
        sums |= {round(each + addend, 6) for each in sums}
    return sorted(sums)


def unverified(amounts: list[Written], text: str, sources: Json) -> list[str]:
    values = _Values()
    values.add(sources)
    totals = [sum(column) for column in values.columns]
    means = [total / len(column) for total, column in zip(totals, values.columns, strict=True)]
    stated = sorted({0.0, *values.stated, *totals, *means, *(total / 100 for total in totals)})
    shown: list[float] = []
    left = []
    for amount in amounts:
        if found := [value for value, error in amount.readings if _has(stated, value, error)]:
            shown.append(found[0])
        else:
            left.append(amount)
    if not left:
        return []
    values.read(text, sourced=False)
    arithmetic = _Arithmetic(values, totals, shown)
    left = list(dict.fromkeys(left))
    tried, left = left[:MAX_DERIVED], left[MAX_DERIVED:]
    for _ in range(2):  # A total may come before the figures that it is made of.
        tried = [amount for amount in tried if not arithmetic.gives(amount)]
    return [amount.text for amount in tried + left]


class _Arithmetic:
    """One step from the sources. What the text shows, and is right, can be a step's start."""

    def __init__(self, values: _Values, totals: list[float], shown: list[float]) -> None:
        self.values, self.shown = values, shown
        terms = [*values.terms][-MAX_TERMS:]
        self.terms = sorted({*terms, *totals[-MAX_TERMS:], *shown})
        short = [each for each in values.columns if len(each) <= MAX_ADDENDS][-20:]
        few = [terms] if len(terms) <= MAX_ADDENDS else []
        self.sums = sorted({total for each in short + few for total in _sums(each)})
        self.factors = sorted(count for count in values.counts if count > 1)[:MAX_TERMS]
        self.periods = sorted(values.periods)
        self.per_period = self.terms if values.priced_by_time else []
        self.rates = [
            factor
            for rate in sorted(values.rates)[:MAX_TERMS]
            for factor in (rate, 1 + rate, 1 - rate, 1 / (1 + rate), rate / (1 + rate))
            if factor > 0
        ]

    def gives(self, amount: Written) -> bool:
        for value, error in amount.readings:
            if self._gives(value, error if amount.rough else min(error, CENT)):
                self.shown.append(value)
                self.terms.insert(bisect_left(self.terms, value), value)
                return True
        return False

    def _gives(self, value: float, error: float) -> bool:
        terms, shown = self.terms, self.shown[-MAX_ADDENDS:]
        if _has(self.sums, value, error):
            return True
        if any(_has(terms, value - t, error) or _has(terms, value + t, error) for t in terms):
            return True
        if any(_has(terms, value / n, error / n) for n in (*self.factors, *self.rates)):
            return True
        if any(_has(terms, value * n, error * n) for n in self.factors if n <= MAX_ADDENDS):
            return True
        if any(_has(self.periods, value / a, error / a) for a in self.per_period if a):
            return True
        sums = _sums(shown)
        return _has(sums, value, error) or any(_has(sums, a - value, error) for a in shown)
