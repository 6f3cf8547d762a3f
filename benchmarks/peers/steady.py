"""CPU a run under a steady stream of arrivals, against a model that takes 1 to 3 seconds."""

import argparse

from benchmarks.mock_model import mock_model
from benchmarks.peers.contestants import INLINE, OURS, started

PEER = "LangGraph + SQLite"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[PEER, OURS, INLINE])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=20, help="arrivals a second")
    options = parser.parse_args()
    with mock_model(1, 3) as (model, _):
        for name in options.names:
            with started(name, model) as contestant:
                contestant.run(20)
                spent = contestant.run(options.runs, 1 / options.rate)[1]
            parts = ", ".join(f"{part} {cost:.1f}" for part, cost in list(spent.items())[:12])
            print(f"{name}: {sum(spent.values()):.1f} CPU-ms a run ({parts})", flush=True)


if __name__ == "__main__":
    main()
