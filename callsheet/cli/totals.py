"""Which of a table's rows only add up the others."""

import math
import re
from collections.abc import Iterator

from callsheet.base.cells import numbers
from callsheet.base.tables import Line

_WORDS = (
    "(?:grand |sub-?|sous-)?totals?|sum|overall|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?|"
    "ergebnis|total général|total gen?eral|total geral|somme|suma|soma|totale|(?:eind)?totaal|"
    "summa|totalt|i alt|yhteensä|razem|celkem|összesen|toplam|итого?|всего|разом|σύνολο|المجموع|"
    "合计|合計|总计|總計|総計|小计|小計|합계|총계|소계"
)
_LABEL = re.compile(rf"(?:{_WORDS})\W*|(?:{_WORDS})[ :].{{1,30}}|.{{1,30}} (?:{_WORDS})", re.I)
_WORD = re.compile(_WORDS.casefold())
_ENOUGH = 4
_LARGE = 10


def totals(rows: list[Line]) -> set[int]:
    """Their lines. A firm may be called Total, and 3 is 1 + 2, so it takes two signs."""
    found: set[int] = set()
    earlier: dict[int, list[float]] = {}  # Each column's sum in each group before this one.
    start = 0
    for at, (line, cells) in enumerate(rows):
        last = at == len(rows) - 1
        labelled = _WORD.search(" ".join(cells).casefold()) and any(map(_LABEL.fullmatch, cells))
        if not (at and (labelled or last)):
            continue
        group = [row for _, row in rows[start:at]]
        own = {place: read for place, cell in enumerate(cells) if (read := _amounts(cell))}
        parts = {place: _column(group, place) for place in own}
        summed = [place for place in own if _is_sum(own[place], parts[place], earlier.get(place))]
        texts = [c.casefold().strip(":") for n, c in enumerate(cells) if c and n not in own]
        bare = len(texts) == 1 and _WORD.fullmatch(texts[0])
        addends = max((sum(map(bool, parts[place][0])) for place in summed), default=0)
        lacking = bool(summed) and _lacks_a_cell(cells, group)
        if bare:
            is_total = bool(summed or (last and own))
        elif labelled:
            is_total = lacking or (addends > 1 and len(summed) == len(own))
        else:  # Small numbers, such as counts and row numbers, add up by chance.
            large = any(abs(own[place][0]) >= _LARGE for place in summed)
            is_total = large and addends >= (2 if lacking else _ENOUGH)
        found.update([line] if is_total else [])
        for place in own:
            sums = earlier.setdefault(place, [0.0, 0.0])
            for way, amounts in enumerate(parts[place]):
                sums[way] += math.fsum(amounts)
        start = at + is_total
    return found


def _amounts(cell: str) -> list[float]:
    """With a decimal point if it can have one, and then with a decimal comma."""
    if cell.isdecimal() and len(cell) < 20:
        return [float(cell)] * 2
    read = list(map(float, numbers(cell).values()))
    return read and [read[0], read[-1]]


def _column(rows: list[list[str]], place: int) -> list[list[float]]:
    def cells() -> Iterator[str]:
        return (row[place] for row in rows if place < len(row))

    read = [each for each in map(_amounts, cells()) if each]
    return [[each[way] for each in read] for way in (0, 1)]


def _is_sum(own: list[float], parts: list[list[float]], earlier: list[float] | None) -> bool:
    """Of its group, or of all rows so far. Each part may have been rounded to a cent."""
    for way, amounts in enumerate(parts):
        group = math.fsum(amounts)
        slack = 0.011 + 0.005 * math.sqrt(sum(not each.is_integer() for each in amounts))
        sums = (group, group + (earlier[way] if earlier else 0))
        if own[way] and any(abs(own[way] - each) < slack for each in sums):
            return True
    return False


def _lacks_a_cell(cells: list[str], rows: list[list[str]]) -> bool:
    """One that all the others have."""
    filled = {place for place, cell in enumerate(cells) if cell}
    others = set(range(len(rows[0]))) - filled if rows else ()
    return any(all(place < len(row) and row[place] for row in rows) for place in others)
