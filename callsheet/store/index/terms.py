"""The terms by which a run is found. They are made here, so every database gives the same answer.

A term has only letters, digits and `_`, so no query is ever more than text. This is a stored
format: an index has to be rebuilt after a change.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from callsheet.contracts.index import IndexRecord

FACETS = ("tenant", "crew", "status", "version", "user", "conversation", "inbox")
_LONGEST, _MOST_PARTS = 64, 4
# Thai, Lao, Myanmar, Khmer, kana, Chinese and Hangul, where a word runs on into its neighbours.
_JOINED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u9fff\uac00-\ud7a3"
_JOINED += "\U00020000-\U0003ffff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are no letters to `re`.
_WORD = re.compile(f"([{_JOINED}]+)|((?:[^\\W_{_JOINED}]|[{_INDIC}])+)")
_BREAK = re.compile(f"[\\s{_JOINED}]+")
_PADDING = re.compile("([a-z]*)0+([0-9]+)")
_NUMBER = re.compile("[0-9]{3,}")
_ID_START, _ID_CHARS = re.compile("[0-9a-f]{8,20}"), 8
_AMOUNT = re.compile(r"\W*([0-9][0-9,]*)\.([0-9]{1,4})\W*")
_MARKS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u0655\u0640\xad]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_SPACED = bytes(each if chr(each).isalnum() else 32 for each in range(256)).lower()


class Match(NamedTuple):
    """A run with all of these terms, and with `name` as part of its user's."""

    terms: list[str]
    name: str = ""


def _bare(text: str) -> str:
    """Without its case and accents."""
    bare = _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_STROKED)
    return unicodedata.normalize("NFC", bare)


def _split(text: str) -> list[tuple[str, str]]:
    """Stretches of a joined script, and words."""
    return _WORD.findall(_bare(text))


def _word(word: str) -> str:
    padded = "0" in word and len(word) <= _LONGEST and _PADDING.fullmatch(word)
    return padded[1] + padded[2] if padded else word[:_LONGEST]


def _parts(token: str) -> list[str]:
    """The words of a text that has no space or joined script in it."""
    return [_word(word) for _, word in _WORD.findall(token)]


def _compounds(parts: list[str], size: int) -> Iterator[str]:
    """A term for each `size` neighbours. BK-107 is BK107, but 1-23 is not 12-3."""
    for at in range(len(parts) - size + 1):
        term = parts[at]
        for part in parts[at + 1 : at + size]:
            term += f"_{part}" if term[-1].isdigit() and part[0].isdigit() else part
        yield term if len(term) <= _LONGEST else facet("words", term)


def _pairs(text: str) -> list[str]:
    return list(map(str.__add__, text, text[1:]))


def _words(text: str) -> set[str]:
    """With the numbers inside them, so that 4417 finds ORD4417 as it does ORD-004417.

    Words with only punctuation between them are also one term, so that an id is found as a whole.
    """
    found: set[str] = set()
    if text.isascii():  # The same, several times as fast.
        words = set(text.encode().translate(_SPACED).decode().split())
        tokens = text.lower().split()
    else:
        pieces, tokens = set(_WORD.findall(bare := _bare(text))), _BREAK.split(bare)
        words = {word for _, word in pieces if word}
        found.update(each for joined, _ in pieces for each in (*joined, *_pairs(joined)))
    for word in words:
        if word.isalpha():
            found.add(word[:_LONGEST])
        else:
            found.update(map(_word, [word, *_NUMBER.findall(word)]))
    for parts in (_parts(each) for each in set(tokens) if not each.rstrip(".,").isalnum()):
        for size in range(2, min(len(parts), _MOST_PARTS) + 1):
            found.update(_compounds(parts, size))
    return found


def _query_terms(query: str) -> list[str]:
    found = [each for joined, _ in _split(query) if joined for each in _pairs(joined) or [joined]]
    for parts in filter(None, map(_parts, _BREAK.split(_bare(query)))):
        found += _compounds(parts, min(len(parts), _MOST_PARTS))
    return list(dict.fromkeys(found))


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return "_".join(joined or word for joined, word in _split(name))


def name_terms(name: str) -> list[str]:
    """Each three characters of a `plain_name`."""
    return [f"_{name[at : at + 3]}" for at in range(len(name) - 2)]


def in_name(text: str) -> list[Match]:
    found = name_terms(name := plain_name(text))
    return [Match(found, name)] if found else []


def in_words(word: str) -> list[Match]:
    """An amount is the same with or without its last zeros and its commas."""
    spellings = [word]
    if amount := _AMOUNT.fullmatch(word):
        whole, fraction = amount[1], amount[2].rstrip("0")
        ends = [fraction, fraction and fraction.ljust(2, "0")]
        spellings += [f"{each}.{end}" for each in (whole, whole.replace(",", "")) for end in ends]
    found = dict.fromkeys(tuple(_query_terms(each)) for each in spellings)
    ids = [Match([_id_term(word)])] if _ID_START.fullmatch(word) else []
    return [Match(list(each)) for each in found if each] + ids


def _id_term(run_id: str) -> str:
    return f"_{run_id[:_ID_CHARS]}"


@lru_cache(maxsize=4096)
def facet(field: str, value: object) -> str:
    data = f"{field}={value}".encode(errors="replace")
    return f"_{hashlib.blake2b(data, digest_size=8).hexdigest()}"


def terms_of(record: IndexRecord) -> str:
    run = record.summary
    found = _words(f"{record.text} {run.user or ''}")
    found.update(name_terms(plain_name(run.user or "")), [_word(run.id), _id_term(run.id)])
    found.update(facet(each, value) for each in FACETS if (value := getattr(run, each)) is not None)
    return " ".join(found)
