"""How a text tells of payments: which sum went to which record, and how many there were.

Texts are in lower case. A sum is compared as a whole number of cents.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from callsheet.engine.text import amounts, dates, wording
from callsheet.engine.text.amounts import Written

ON = " on "  # Between a sum and its record, where a question names both.
_MOST = 10  # Of one kind of phrase in a clause.
_WORD = re.compile(r"[a-z0-9]+(?:[-_.@/][a-z0-9]+)*")
_NO_ARTICLE = re.compile(r"\W*$|\s*[,:;|)=]| (?:and|got|was|has|received)\b")
_PART = re.compile(r",(?!\d)|[;，、；]|\b(?:and|plus)\b")
THINGS = r" (?!(?:as|plus|was|is|has|goes|less|this|(?:dollar|euro|pound|buck)s)\b)[a-z]{1,30}s\b"
_THINGS = re.compile(THINGS)
_EACH = re.compile(r"\b(?:each|apiece)\b")

_KINDS = r"(?:payment|payout|refund|transfer|credit|charge|instal?lment)"
_SUM = rf"(?:{_KINDS}|compensation|amount|sum)"
_ORDINAL = r"second|third|fourth|2nd|3rd"
_FURTHER = rf"(?:(?:an?|the|your|that) )?\b(?P<word>another|one more|further|{_ORDINAL}"
_FURTHER += r"|(?P<weak>extra|additional|other|remaining))"
_FURTHER_SUM = re.compile(
    rf"(?:{_FURTHER} (?:{_SUM} of )?(?:[a-z]{{3}} )?"
    r"|\b(?:weiteren?|zusätzlich(?:en?)?|noch(?:mals?| einmal)|erneut|otr[oa]s|de nuevo|encore"
    r"|à nouveau|altri|mais) |(?:又|再|另外|额外)\D{0,8})$"
)
_SUM_FURTHER = re.compile(
    r" (?:more\b(?! than)|again\b|más|adicionales|de plus|supplémentaires?)"
    r"|(?P<weak> extra\b|[^\d,]{0,12}(?:\S*\d\S*)?,? (?:on top|in addition)\b)"
)
_FURTHER_KIND = re.compile(rf"{_FURTHER} {_SUM}\b(?! (?:of \W?(?:[a-z]{{3}} )?\d|method|option))")
# What follows these is what a payment was for, or what is left.
_NOT_PAID = re.compile(
    r"\b(?:includ\w+|cover\w*|leav\w+|of|for|from|towards?|no|without) (?:the |your |those )?$"
)
_AFTER_A_VERB = re.compile(r"\b([a-z]+ed) (?:you |it )?$")
_OWN_VERB = re.compile(r"(?: (?:for|on|to) \S+)? (?:is(?! on its)|needs|remains|requires|still)\b")
_PLANNED = re.compile(r"\b(?:will|shall|going to|to pay|to refund)\b|'ll\b")

_NUMBERS = {"both": 2, "two": 2, "three": 3, "four": 4, "five": 5, "twice": 2, "thrice": 3}
_NUMBER = r"(?<![\w$€£¥.,-])(?P<count>both|two|three|four|five|[2-9])"
_COUNTED = re.compile(
    rf"(?P<within>\bin )?{_NUMBER} (?:(?:separate|equal|identical|more|further) )?"
    rf"(?:(?P<before>\S{{0,3}}\d\S{{0,20}}) )?(?P<kind>{_KINDS}|part|lot|time)s\b"
    r"(?: of (?P<after>\S{0,3}\d\S{0,20})(?!\S)(?! (?:and|plus|in)\b| \W?\d))?"
)
_TIMES = re.compile(rf"{_NUMBER} ?[x×] ?(?P<after>\S{{0,3}}\d\S{{0,20}})")
_TWICE = re.compile(r"(?:(?P<before>[$€£¥]?(?<![\w-])\d[\d.,]{0,20}) )?\b(?P<count>twice|thrice)\b")
_LISTED = re.compile(r"(?:\band|\bplus|\+) (?:then )?$")
_ITEM = re.compile(r"\W*$| (?:for|on|to)\b")
_GIVING_BACK = frozenset(map(wording.stem, ("refund", "reimburse", "repay", "credit", "reverse")))

_A_WHOLE = re.compile(r"(?:\bof (?:the|your|its)|\bout of|\bvalue of|\bworth) $")
_IN_FULL = re.compile(
    r"\bin full\b|\b(?:fully|completely) [a-z]*(?:ed|paid)\b"
    r"|(?<!of the )(?<!of your )(?<!as a )\b(?:full|whole|entire) (?:refund|amount|price)\b"
)
_BESIDE_A_SUM = re.compile(r"(?:,| and) (?=[$€£¥]?\d)")
_OF_A_PART = re.compile(
    r"\b(?:fee|deposit|shipping|postage|delivery|tax|item|difference|duplicate|instead|than"
    r"|amount (?:you )?(?:requested|asked)|requested amount)s?\b"
)


def figures_in(text: str) -> list[Written]:
    """Those that may be sums, with or without a currency, in the order of the text."""
    text = _without_dates(text)
    bare = (x for x in amounts.bare(text, True) if not _THINGS.match(text, x.at + len(x.text)))
    found = {each.at: each for each in (*bare, *amounts.written(text)) if each.readings}
    return [found[at] for at in sorted(found)]


def _without_dates(text: str) -> str:
    """All else stays in its place."""
    for day in {each.text for each in islice(dates.written(text), _MOST)}:
        text = text.replace(day, " " * len(day))
    return text


def without_wholes(clause: str, figures: list[Written]) -> list[Written]:
    """Not the 100 of "30 of the 100"."""
    return [x for x in figures if not _A_WHOLE.search(clause, max(0, x.at - 12), x.at)]


def cents(figure: Written) -> int:
    return round(figure.readings[0][0] * 100)


@dataclass
class Share:
    """Records, and the figures that a text gives for them. One of those is the sum."""

    records: list[str] = field(default_factory=list)
    figures: list[Written] = field(default_factory=list)
    each: bool = False

    def add(self, other: "Share") -> None:
        self.records += other.records
        self.figures += other.figures
        self.each |= other.each

    def one_by_one(self) -> list["Share"]:
        """As "A and B got 60 and 10" or "60 each" has it. Otherwise the sum is theirs together."""
        records = list(dict.fromkeys(self.records))
        if self.each:
            return [Share([record], self.figures) for record in records]
        if len(records) == len(self.figures):
            return [Share([r], [f]) for r, f in zip(records, self.figures, strict=True)]
        return [Share(records, self.figures)]


def records_in(text: str, names: Mapping[str, str]) -> Iterator[tuple[re.Match[str], str]]:
    """`names` gives the record that a word stands for."""
    for word in _WORD.finditer(text):
        article = word[0] in ("a", "i") and not _NO_ARTICLE.match(text, word.end(), word.end() + 12)
        if word[0] in names and not (article or text.endswith(tuple("$€£¥"), 0, word.start())):
            yield word, names[word[0]]


def shares(text: str, names: Mapping[str, str]) -> list[Share]:
    """A part with only records, or only figures, goes on a list that the one before ends in."""
    found, begun, ends_in_a_record = list[Share](), Share(), False
    for part in _PART.split(text):
        named = list(records_in(part, names))
        places = {word.start() for word, _ in named}
        figures = [each for each in figures_in(part) if each.at not in places]
        if not (named or figures) or " than " in part:
            continue
        own = Share([record for _, record in named], figures, bool(_EACH.search(part)))
        goes_on = not (begun.records or begun.figures) and bool(named) == ends_in_a_record
        if found and goes_on and not (named and figures):
            found[-1].add(own)
            continue
        begun.add(own)
        if begun.records and begun.figures:
            found.append(begun)
            begun = Share()
            ends_in_a_record = max(places, default=-1) > max((x.at for x in figures), default=-1)
    if found:
        found[-1].add(begun)
    return found


def is_in(value: str, text: str) -> bool:
    """Whether the text has a phrase, or both the sum and the record of a pair."""
    return all(part in text for part in value.split(ON, 1))


@dataclass(frozen=True)
class Further:
    """A payment that is told as one beside another. `weak` words may only describe it."""

    phrase: str
    at: int
    figure: Written | None
    weak: bool
    ordinal: bool


def further(clause: str) -> list[Further]:
    """As "another 20", "20 more" and "a second payment"."""
    clause, found = _asserted(clause), []
    for figure in figures_in(clause):
        start, end = figure.at, figure.at + len(figure.text)
        if before := _FURTHER_SUM.search(clause, max(0, start - 40), start):
            found.append((before, before.start(), end, figure))
        elif after := _SUM_FURTHER.match(clause, end, end + 60):
            found.append((after, start, after.end(), figure))
    kinds = [(each, each.start(), each.end(), None) for each in _FURTHER_KIND.finditer(clause)]
    return [
        Further(
            clause[start:end],
            start,
            figure,
            weak=bool(words["weak"]),
            ordinal=bool(re.search(_ORDINAL, words[0])),
        )
        for words, start, end, figure in [*found[:_MOST], *kinds[:_MOST]]
        if not _NOT_PAID.search(clause, max(0, start - 20), start)
        if not _has_its_own_verb(clause, start, end)
    ]


def _has_its_own_verb(clause: str, start: int, end: int) -> bool:
    """As in "I paid 20 and another 20 is waiting for approval"."""
    follows = clause.endswith((", ", " and "), 0, start) and start > len(" and ")
    return follows and bool(_OWN_VERB.match(clause, end, end + 80))


def _asserted(clause: str) -> str:
    clause = ", ".join(wording.assertions(clause))
    return clause[: plan.start()] if (plan := _PLANNED.search(clause)) else clause


def in_full(clause: str) -> tuple[str, str]:
    """The words that say that all was paid, and their part of the clause. Empty if it has none.

    "The 30" or "the fee" may be paid in full while more is left.
    """
    for part in _BESIDE_A_SUM.split(_asserted(clause)):
        found = _IN_FULL.search(part)
        if found and not (_OF_A_PART.search(part) or figures_in(part[: found.start()])):
            return found[0], part
    return "", ""


@dataclass(frozen=True)
class Count:
    """So many payments, each of `figure` if that is told. `listed` ones may be one's parts."""

    phrase: str
    number: int
    figure: Written | None
    listed: bool = False


def counts(clause: str, verb: str) -> list[Count]:
    """As "two payments of 50", "50 twice" and "50 for the box and 50 for the vase"."""
    clause, found = _asserted(clause), []
    for pattern in (_COUNTED, _TIMES, _TWICE):
        for match in islice(pattern.finditer(clause), _MOST):
            parts = match.groupdict()
            theirs = parts.get("kind") in ("payment", "charge") and verb in _GIVING_BACK
            if (theirs or parts.get("kind") in ("part", "lot")) and not parts.get("within"):
                continue  # What was refunded, and not how.
            before = clause[max(0, match.start() - 30) : match.start()]
            other = _AFTER_A_VERB.search(before)  # As in "for being charged twice".
            if _NOT_PAID.search(before) or (other and verb and wording.stem(other[1]) != verb):
                continue
            told = figures_in(parts.get("after") or parts.get("before") or "")
            number = _NUMBERS.get(match["count"]) or int(match["count"])
            phrase, listed = match[0].rstrip(".,!)"), pattern is _TIMES
            found.append(Count(phrase, number, told[0] if told else None, listed))
    items: dict[int, list[Written]] = {}
    for figure in figures_in(clause):
        same, end = items.setdefault(cents(figure), []), figure.at + len(figure.text)
        joined = _LISTED.search(clause, max(0, figure.at - 12), figure.at)
        if not same or (joined and _ITEM.match(clause, end, end + 6)):
            same.append(figure)
    for first, *others in items.values():
        if others:
            phrase = clause[first.at : others[-1].at + len(others[-1].text)]
            found.append(Count(phrase[:80], len(others) + 1, first, listed=True))
    return found
