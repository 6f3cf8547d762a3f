"""Callsheet beside its peers: the same three roles, against one mock model, each in turn.

It needs `uv`, which installs each peer under ~/.cache/callsheet-peers.
"""

import argparse
import contextlib
import itertools
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

from tokenizers import Tokenizer

from benchmarks.mock_model import mock_model
from benchmarks.peers import report
from benchmarks.peers.contestants import SCRIPTS, started
from benchmarks.workload import megabytes, percentile, told_by_mock
from callsheet.models.local.weights import model_folder

TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
STEPS = 6


def prompts(calls, tokenizer):
    """A run's prompt tokens, and how much of each task's first prompt its second begins with."""
    texts = [
        "".join(json.dumps(each) for each in [call["body"]["tools"], *call["body"]["messages"]])
        for call in calls
    ]
    shares = [
        len(list(itertools.takewhile(bool, map(str.__eq__, first, second)))) / len(first)
        for first, second in zip(texts[::2], texts[1::2], strict=True)
    ]
    return {"tokens": sum(len(tokenizer.encode(each)) for each in texts), "prefix": min(shares)}


def alone(contestant, model, tokenizer, runs):
    contestant.run(1)
    ready, calls = time.monotonic() - contestant.began, told_by_mock(model, "calls")
    found = prompts(calls, tokenizer) | {
        "start": ready - sum(call["delay"] for call in calls),
        "memory": megabytes(contestant.processes()).total(),
    }
    added, costs = [], []
    for _ in range(runs):
        [seconds], spent = contestant.run(1)
        added.append(seconds - sum(call["delay"] for call in told_by_mock(model, "calls")))
        costs.append(sum(spent.values()))
    return found | {"added": 1000 * median(added) / STEPS, "lone": mean(costs)}


def crowded(contestants, at_once, rounds):
    """They take turns round by round, so that a slow minute of the machine's falls on all."""
    costs, latencies = defaultdict(list), defaultdict(list)
    for number, (name, contestant) in itertools.product(range(rounds), contestants.items()):
        if name != "CrewAI" or (at_once == 200 and number < 3):  # It takes too long for more.
            seconds, spent = contestant.run(at_once)
            costs[name].append(sum(spent.values()))
            latencies[name].append(percentile(seconds, 0.99))
            parts = ", ".join(f"{part} {cost:.1f}" for part, cost in list(spent.items())[:8])
            print(f"{name}, {at_once}: {costs[name][-1]:.1f} CPU-ms ({parts})", file=sys.stderr)
    for name, each in costs.items():
        yield name, {f"cpu{at_once}": median(each), f"p99_{at_once}": median(latencies[name])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCRIPTS), help=", ".join(SCRIPTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="also write the chart to this SVG file")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(f"{model_folder(TOKENIZER, None, print)}/tokenizer.json")
    with mock_model() as (model, _), contextlib.ExitStack() as stack:
        contestants, found = {}, {}
        for name in options.names:
            contestants[name] = stack.enter_context(started(name, model))
            found[name] = alone(contestants[name], model, tokenizer, 2 * options.rounds)
            contestants[name].run(50)  # For what is imported or built only when it is needed.
        for at_once in (200, 1000):
            for name, figures in crowded(contestants, at_once, options.rounds):
                found[name] |= figures
    print(*report.table(found), "", *report.bars(found), "", *report.targets(found), sep="\n")
    if options.chart:
        options.chart.write_text(report.chart(found))


if __name__ == "__main__":
    main()
