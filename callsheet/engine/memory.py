"""Memory's Write and Recall: where a value came from, and which facts are worth the prompt."""

import math
import re
from collections.abc import Iterable, Iterator

from callsheet.contracts.messages import Remember
from callsheet.contracts.runs import Fact
from callsheet.contracts.tools import ASK_USER, BUILT_IN
from callsheet.contracts.values import Json, as_text

_TRUST = {"user": 0.95, "tool": 0.85}
_TOOL_FACT_SECONDS = 300
_DECAY_PER_HOUR = 0.001
_RECALL_FLOOR = 0.7
_RECALLED = 3


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield _plain(as_text(value))


def traced(request: Remember) -> Fact | None:
    """The fact, with the source in which its value really appears, or None if there is none."""
    records, value = request.records, _plain(request.value)
    results = [call.result for call in records.calls if call.tool not in BUILT_IN]
    answers = [call.result for call in records.calls if call.tool == ASK_USER.name]
    # Whole words only: "44" is not in "locker 4417".
    quoted = re.compile(f"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])")
    said = any(map(quoted.search, _leaves([records.input, answers])))
    if not value or not (said or any(map(quoted.search, _leaves(results)))):
        return None
    return Fact(
        key=_plain(request.key),
        value=request.value.strip(),
        source="user" if said else "tool",
        confidence=_TRUST["user" if said else "tool"],
        at=records.now,
        expires=None if said else records.now + _TOOL_FACT_SECONDS,
        run_id=request.caller.run_id,
        call=request.call,
    )


def expired(fact: Fact, now: float) -> bool:
    return fact.expires is not None and fact.expires <= now


def confidence(fact: Fact, now: float) -> float:
    if expired(fact, now):
        return 0
    return fact.confidence * math.exp(-_DECAY_PER_HOUR * max(0, now - fact.at) / 3600)


def replaces(newer: Fact, older: Fact) -> bool:
    """A user's word lasts until they replace it, and a tool's does not outlive five minutes."""
    return newer.confidence >= older.confidence


def _terms(text: str) -> set[str]:
    return set(re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", text.casefold()))


def best(facts: Iterable[Fact], about: str, now: float) -> list[Fact]:
    """The facts that share most words with `about`, and among equals the newest."""
    terms = _terms(about)
    current = [fact for fact in facts if confidence(fact, now) >= _RECALL_FLOOR]
    current.sort(key=lambda f: (len(terms & _terms(f"{f.key} {f.value}")), f.at), reverse=True)
    return current[:_RECALLED]
