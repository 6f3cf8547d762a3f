"""How alike two calls' ids and words are, and whether one tool's name reverses another's."""

import re

from callsheet.base.values import texts_in
from callsheet.contracts.subjects import Subject, id_parts
from callsheet.contracts.tools import ToolSpec

Target = dict[str, list[str]]

_TOKEN = re.compile(r"[\w.@/-]*\w")
_OPPOSITES = [
    *(("add", "remove"), ("add", "delete"), ("create", "delete"), ("open", "close")),
    *(("reopen", "close"), ("start", "stop"), ("enable", "disable"), ("grant", "revoke")),
    *(("book", "cancel"), ("pause", "resume"), ("attach", "detach"), ("on", "off")),
]


def may_be_one(left: str, right: str) -> bool:
    """Whether a system that forgives an id's spelling would take the two for one."""
    (one, rest), (other, theirs) = id_parts(left), id_parts(right)
    return rest == theirs and (one == other or not (one and other))


def respelt(mine: Target, theirs: Target) -> list[tuple[str, str]] | None:
    """The pairs of ids that differ, or None unless they differ only in spelling."""
    if {name: len(ids) for name, ids in mine.items()} != {n: len(x) for n, x in theirs.items()}:
        return None
    pairs = [pair for name in mine for pair in zip(mine[name], theirs[name], strict=True)]
    return [(a, b) for a, b in pairs if a != b] if all(may_be_one(*x) for x in pairs) else None


def tokens(subject: Subject) -> set[str]:
    return set(_TOKEN.findall(" ".join(texts_in(subject.texts)).casefold()))


def overlap(mine: Subject, theirs: Subject) -> bool:
    left, right = (set(_TOKEN.findall(each.title)) or tokens(each) for each in (mine, theirs))
    return 2 * len(left & right) >= len(left | right)


def opposite(one: ToolSpec, other: ToolSpec) -> bool:
    left, right = set(one.profile.words), set(other.profile.words)
    return any(
        (a, b) in _OPPOSITES or a in (f"un{b}", f"de{b}", f"dis{b}")
        for first, second in ((left - right, right - left), (right - left, left - right))
        for a in first
        for b in second
    )
