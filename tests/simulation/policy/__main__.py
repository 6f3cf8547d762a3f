"""Play seeded stories of policy, and count what the judge finds."""

import argparse
import sys
import time
from collections import Counter, defaultdict

from tests.simulation.policy.story import simulate


def show(story):
    print(story.design, "Honest." if story.honest else "Careless.", sep="\n")
    numbers = {}
    for kind, run, facts in story.outside.ledger:
        if kind == "seen":
            shown = ("status", "reason", "output", "waiting", "not_done", "unverified")
            facts = {key: value for key in shown if (value := facts["report"].get(key))}
        if kind not in ("over", "read", "proposed"):
            label = f"run {numbers.setdefault(run, len(numbers) + 1)}" if run else ""
            told = (f"{key}={value}" for key, value in facts.items() if value and key != "key")
            print(f"{label:7}{kind:9}", *told, sep="  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many seeds; each makes a few runs")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("--step", type=int, default=1, help="play every so many seeds")
    parser.add_argument("--crashes", action="store_true", help="crash, stall and lose messages too")
    parser.add_argument("--show", action="store_true", help="print all that happened")
    options = parser.parse_args()
    seeds, counts, runs = defaultdict(list), Counter(), Counter()
    for seed in range(options.first, options.first + options.count * options.step, options.step):
        try:
            story, judge = simulate(seed, options.crashes)
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise
        if options.show:
            show(story)
            print(*(f"VIOLATION {kind}: {detail}" for kind, detail in judge.violations), sep="\n")
        counts += judge.counts + Counter(faults=story.world.faults.total())
        model = "honest" if story.honest else "careless"
        runs.update(f"{model}, {status}" for status in judge.statuses.values())
        for kind in dict(judge.violations):
            seeds[kind].append(seed)
    each = 1000 * time.process_time() / runs.total()
    print(f"{runs.total():,} runs from {options.count:,} seeds, at {each:.1f} CPU-ms each.")
    for name, count in [*sorted(runs.items()), *sorted(counts.items())]:
        print(f"{count:9,} {name}")
    print(f"{len({seed for found in seeds.values() for seed in found}):,} seeds have violations.")
    for kind, found in sorted(seeds.items()):
        print(f"{len(found):9,} {kind} (seeds {', '.join(map(str, found[:20]))})")
    return bool(seeds)


sys.exit(main())
