"""What each event adds to the metrics. It is stored with the event, so it counts exactly once."""

import bisect
import json
from collections.abc import Iterator
from functools import lru_cache

from callsheet.contracts import events as e
from callsheet.engine.results import STANDARD
from callsheet.engine.state import State

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 3600)
COUNTERS = {
    "runs": ("Runs that ended.", ("crew", "status")),
    "tokens": ("Tokens used.", ("model", "kind")),
    "model_errors": ("Model calls that failed.", ("model",)),
    "tool_errors": ("Tool calls that failed, by standard code.", ("tool", "code")),
    "unmapped_tool_errors": ("Those whose own code is in no table.", ("tool",)),
    "tool_retries": ("Further tries of a tool.", ("tool",)),
    "waits": ("Times that a run began to wait for a person.", ("crew", "kind")),
    "takeovers": ("Runs that another runner went on with.", ()),
    "refused_runs": ("Requests for a run that were over a limit.", ("limit",)),
}
HISTOGRAMS = {
    "run_seconds": ("From acceptance to the end of a run.", ("crew",)),
    "queue_seconds": ("From acceptance to the first claim.", ("crew",)),
    "model_call_seconds": ("Model calls that were answered.", ("model",)),
    "tool_call_seconds": ("Tool calls.", ("tool", "outcome")),
}
Measure = tuple[str, float]


@lru_cache(maxsize=10_000)
def series(*parts: str | int) -> str:
    """A metric's name and label values and, for a histogram, a bucket's index or "sum"."""
    return json.dumps(parts)


def _observed(seconds: float, *parts: str) -> list[Measure]:
    return [
        (series(*parts, bisect.bisect_left(BUCKETS, seconds)), 1),
        (series(*parts, "sum"), seconds),
    ]


def measures(state: State, entry: e.Entry) -> Iterator[Measure]:
    """`state` is as before the event."""
    event, took, crew = entry.event, entry.took, state.definition.name
    if isinstance(event, e.ModelReplied):
        yield series("tokens", event.model, "prompt"), event.prompt_tokens
        yield series("tokens", event.model, "completion"), event.completion_tokens
        yield from _observed(took or 0, "model_call_seconds", event.model)
    elif isinstance(event, e.ToolReturned | e.ToolFailed | e.WriteInDoubt) and took is not None:
        outcome, tool = event.type.partition("_")[2], state.call(event.call).tool
        yield from _observed(took, "tool_call_seconds", tool, outcome)
        if event.retried:
            yield series("tool_retries", tool), len(event.retried)
        if isinstance(event, e.ToolFailed):
            code = event.problem.code if event.problem.code in STANDARD else "refused"
            yield series("tool_errors", tool, code), 1
            if event.unmapped:
                yield series("unmapped_tool_errors", tool), 1
    elif isinstance(event, e.ModelFailed):
        yield series("model_errors", event.model), 1
    elif isinstance(event, e.RunClaimed) and not state.epoch:
        yield from _observed(max(0, entry.at - state.began), "queue_seconds", crew)
    elif isinstance(event, e.RunClaimed) and state.phase == "running":
        yield series("takeovers"), 1
    elif isinstance(event, e.RunWaiting) and not state.waiting:
        yield series("waits", crew, event.waiting.kind), 1
    elif isinstance(event, e.RunEnded):
        yield series("runs", crew, event.status), 1
        yield from _observed(max(0, entry.at - state.began), "run_seconds", crew)
