"""Playing many seeds from the command line."""

import argparse
import sys
import time
from collections import Counter


def play_series(simulate):
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    options = parser.parse_args()
    count, first = options.count, options.first
    faults, statuses, failures = Counter(), Counter(), 0
    for played, seed in enumerate(range(first, first + count), start=1):
        try:
            story = simulate(seed)
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise
        faults.update(story.world.faults)
        statuses.update(f"{run.crew} {run.status}" for run in story.runs)
        if story.world.violations:
            failures += 1
            print(f"Seed {seed}:", *story.world.violations, sep="\n  ", flush=True)
        if played % 100 == 0 or played == count:
            print(
                f"{failures} of {played} failed, at {1000 * time.process_time() / played:.0f}",
                f"CPU-ms each. {faults.total()} faults at {len({p for p, _ in faults})} points.",
                dict(sorted(statuses.items())),
                flush=True,
            )
    sys.exit(bool(failures))
