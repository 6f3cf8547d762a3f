"""A run's W3C trace context. Its ids come from the run's own, so every actor finds the same."""

import hashlib
import re

_HEADER = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def _hex(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def accepted_parent(header: str | None) -> str | None:
    """The standard has a header that is not valid ignored."""
    return header if header and _HEADER.fullmatch(header) else None


def trace_id(run_id: str, parent: str | None) -> str:
    return parent[3:35] if parent else _hex(run_id, 32)


def span_id(run_id: str, name: str) -> str:
    return _hex(f"{run_id}:{name}", 16)


def model_span(task: str, step: int, attempt: int) -> str:
    return f"model:{task}:{step}:{attempt}"


def call_span(call: int) -> str:
    return f"call:{call}"
