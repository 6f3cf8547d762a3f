"""Ranking texts by their words and by their meaning, in any language that has either."""

import math
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import snowballstemmer
from numpy.typing import NDArray

from callsheet.base.values import Json
from callsheet.contracts.tools import ToolSpec

Scores: TypeAlias = NDArray[np.floating[Any]]
Vectors: TypeAlias = NDArray[np.int8]

_WORD = re.compile(r"([\u3040-\u9fff]+)|([^\W_\u3040-\u9fff]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can do for from how i in is it me my of on or please that the "
        "this to was what when where which with you your 的 了 是 我 吗",
    )
)
# Accents, the vowels that Hebrew and Arabic usually leave out, and the soft hyphen.
_MARKS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652\u0640\xad]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_JOINED = ("HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")  # A word runs on into its neighbours.
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}
_K1, _B = 1.2, 0.75
_MEANING_WEIGHT = 0.6
_BLOCK = 128  # As floats, this many vectors stay in the processor's cache.


def _stem(word: str, language: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer(language).stemWord(word)) if word.isalpha() else word


def _pairs(text: str) -> list[str]:
    return list(map(str.__add__, text, text[1:]))


@lru_cache(maxsize=200_000)
def _forms(word: str) -> tuple[str, ...]:
    """The word as it is written, which stored facts have, and what it shares with its kin."""
    if word.isascii():
        return (_stem(word, "english"),)
    script = unicodedata.name(next(c for c in word if not c.isascii()), "").partition(" ")[0]
    if script in _JOINED:
        others = [word[0], *_pairs(word)] if script == "HANGUL" else _pairs(word)
    elif script in _STEMMERS:
        others = [_stem(word, _STEMMERS[script])]
    else:
        bare = _MARKS.sub("", unicodedata.normalize("NFD", word)).translate(_STROKED)
        spelt = word.translate(_UMLAUTS)
        others = [_stem(each, "english") for each in (bare, spelt) if each.isascii()]
    return tuple(dict.fromkeys([word, *others]))


def terms(text: str) -> list[str]:
    """Chinese has no spaces, so its terms are its characters and each pair of them."""
    text = _MARKS.sub("", _HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold())
    found: list[str] = []
    for run, word in _WORD.findall(text):
        found += [*run, *_pairs(run)] if run else () if word in _COMMON else _forms(word[:40])
    return [each for each in found if each.isascii() or each not in _COMMON]


def packed(words: Iterable[str]) -> bytes:
    """Each term as eight hex digits, from which an index is built with no work per term."""
    return b"".join(b"%08x" % zlib.crc32(word.encode()) for word in words)


class WordIndex:
    """BM25, over packed terms."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        sizes = np.fromiter(map(len, texts), np.int64, len(texts)) // 8
        self._terms = np.frombuffer(b"".join(texts), np.uint64)
        self._texts = np.repeat(np.arange(len(texts)), sizes)
        self._damping = _K1 * (1 - _B + _B * sizes / max(1, sizes.sum() / max(1, len(sizes))))

    def scores(self, query: Iterable[str]) -> Scores:
        size, total = len(self._damping), np.zeros(len(self._damping))
        for term in np.frombuffer(packed(sorted(set(query))), np.uint64):
            counts = np.bincount(self._texts[self._terms == term], minlength=size)
            holders = np.count_nonzero(counts)
            rarity = math.log(1 + (size - holders + 0.5) / (holders + 0.5))
            total += rarity * counts * (_K1 + 1) / (counts + self._damping)
        return total


def likeness(vectors: Vectors, query: Vectors) -> Scores:
    """Cosines. A text that has no vector yet, and so only zeros, gets 0."""
    wanted, cosines = query.astype(np.float32), np.empty(len(vectors), np.float32)
    for start in range(0, len(vectors), _BLOCK):
        rows = vectors[start : start + _BLOCK].astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows)) * np.linalg.norm(wanted)
        cosines[start : start + _BLOCK] = np.einsum("ij,j->i", rows, wanted) / np.maximum(
            lengths, 1
        )
    return cosines


def combined(words: Scores, meaning: Scores | None) -> Scores:
    """Each as a share of its best, since the two have no common scale. 0 is no match at all."""

    def shares(scores: Scores) -> Scores:
        return np.maximum(scores, 0) / max(float(scores.max(initial=0)), 1e-6)

    if meaning is None:
        return shares(words)
    return (1 - _MEANING_WEIGHT) * shares(words) + _MEANING_WEIGHT * shares(meaning)


def best(scores: Scores, count: int) -> list[int]:
    return [int(each) for each in np.argsort(-scores, kind="stable")[:count]]


def purpose_of(tool: ToolSpec) -> str:
    """What a tool is found by, by meaning."""
    return f"{tool.name.replace('_', ' ')}: {tool.description}"


def words_of(tool: ToolSpec) -> list[str]:
    def told(schema: Json) -> str:
        schema = schema if isinstance(schema, dict) else {}
        return " ".join(map(str, [schema.get("description", ""), *schema.get("enum", ())]))

    arguments = (f"{name} {told(each)}" for name, each in tool.parameters["properties"].items())
    return terms(" ".join([purpose_of(tool), *arguments]))
