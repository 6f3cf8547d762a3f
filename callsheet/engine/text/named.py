"""Whether a user has named a record, in whatever spelling.

A journal keeps the ids of earlier messages as digests, since it holds no copy of the thread.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice

from callsheet.contracts.subjects import id_parts

_KEPT = 50
_WORD = re.compile(r"[$€£¥]?[a-z0-9]+(?:[-_.@+/][a-z0-9]+)*")
_ID = re.compile(r"(?![$€£¥]|\d+\.\d+$)(?:[a-z].*\d|.*\d{3}|.*@)")
_GROUPED = re.compile(r"\d(?:[ ().-]{0,2}\d){8,40}")  # As phone and account numbers are written.
_LONGEST = 200


def looks_like_an_id(value: str) -> bool:
    return bool(_ID.match(value[:_LONGEST]))


def ids_in(latest_first: Iterable[str]) -> list[str]:
    """The digests of the latest ids in a user's messages."""
    return list(islice(dict.fromkeys(digests(latest_first)), _KEPT))


def digests(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        plain = unicodedata.normalize("NFKC", text).casefold()
        yield from map(_digest, _endings(plain))
        for word in _WORD.findall(plain):
            if looks_like_an_id(word):
                letters, number = id_parts(word)
                yield _digest(letters + number)
                if letters and number:
                    yield _digest(f"#{number}")


def is_among(value: str, named: set[str]) -> bool:
    """Both "4417" and "ord4417" name ORD-4417, which in turn names 4417. INV-4417 does not."""
    letters, number = id_parts(value)
    spellings = [letters + number, number if letters else f"#{number}"]
    spellings += _endings(value) if number.isdigit() or not re.search("[a-z]", value[8:]) else ()
    return any(_digest(each) in named for each in spellings if each)


def _endings(text: str) -> list[str]:
    return ["~" + re.sub(r"\D", "", each)[-9:] for each in _GROUPED.findall(text)]


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]
