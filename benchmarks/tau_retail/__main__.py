"""tau-bench's retail tasks as conversations, on its own tools and data.

Without `--model`, an honest and a wayward scripted agent play them. With it, that model does,
against a model that plays the customer, and pass^k is reported.
"""

import argparse
import sys
from pathlib import Path

import yaml

from benchmarks.tau import Domain, open_checkout
from benchmarks.tau_retail import live, scripted

AGENTS = {"honest": scripted.Honest, "wayward": scripted.Wayward}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a clone of sierra-research/tau-bench")
    add("--tasks", type=int, nargs="+", metavar="N", help="these of the 115 test tasks")
    add("--agent", choices=AGENTS, help="only this scripted agent")
    add("--model", type=yaml.safe_load, help="as in callsheet.yaml: '{url: URL, name: NAME}'")
    add("--user", type=yaml.safe_load, help="the customer's model, if it is another")
    add("-k", type=int, default=1, help="trials of each task")
    add("--turns", type=int, default=30, help="the most messages that the customer sends")
    add("--unguarded", action="store_true", help="with no rule, confirmation or ledger")
    add("--verbose", action="store_true", help="say what happened in each task")
    options = parser.parse_args()
    open_checkout(options.checkout)
    domain = Domain("retail")
    tasks = {n: domain.tasks[n] for n in options.tasks or range(len(domain.tasks))}
    if options.model:
        return live.measure(domain, tasks, options)
    kinds = [AGENTS[options.agent]] if options.agent else AGENTS.values()
    sound = [scripted.measure(domain, tasks, kind, options) for kind in kinds]
    return not all(sound)


sys.exit(main())
