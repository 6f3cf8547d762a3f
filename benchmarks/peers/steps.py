"""A flow of ten plain steps, beside DBOS on PostgreSQL and LangGraph on SQLite.

It needs `uv`, and PostgreSQL's `pg_config` on the path.
"""

import argparse
import contextlib
import itertools
from collections import defaultdict
from statistics import median

import yaml

from benchmarks.peers.contestants import INLINE, OURS, SCRIPTS, launched, with_children
from benchmarks.peers.rounds import FLOW_STEPS
from tests.postgres import postgres as start_postgres

CONTESTANTS = {
    OURS: SCRIPTS[OURS],
    INLINE: SCRIPTS[INLINE],
    "DBOS": ["steps_on_dbos.py"],
    "DBOS threads": ["steps_on_dbos.py", "threads"],
    "LangGraph + SQLite": ["steps_on_langgraph.py"],
}


def write_flow(folder):
    names = [f"step{n}" for n in range(FLOW_STEPS)]
    (folder / "contracts").mkdir()
    for name in names:
        text = "'about ' + input.topic" if name == names[0] else "previous"
        contract = {"python": "steps.mark", "args": {"text": text}}
        (folder / f"contracts/{name}.yaml").write_text(yaml.safe_dump(contract))
    (folder / "callsheet.yaml").write_text(yaml.safe_dump({"crews": {"brief": {"tasks": names}}}))
    (folder / "steps.py").write_text('def mark(text: str) -> str:\n    return f"{text}."\n')


@contextlib.contextmanager
def postgres():
    """Gives its URL and its processes."""
    with start_postgres() as server:
        yield server.url.replace("/postgres?", "/steps?"), lambda: with_children(server.pid)


def check(answers):
    assert answers == [f"about t{n}{'.' * FLOW_STEPS}" for n in range(len(answers))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONTESTANTS), help=", ".join(CONTESTANTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    contestants, rates = {}, defaultdict(list)
    with contextlib.ExitStack() as stack:
        for name in options.names:
            script = CONTESTANTS[name]
            url, database = stack.enter_context(postgres()) if "dbos" in script[0] else ("", list)
            made = launched(name, script, url, write_flow, check, database)
            contestants[name] = stack.enter_context(made)
            contestants[name].run(50)
        for _, (name, contestant) in itertools.product(range(options.rounds), contestants.items()):
            seconds, spent = contestant.run(options.runs)
            rates[name].append(1000 * FLOW_STEPS / sum(spent.values()))
            parts = ", ".join(f"{part} {cost:.1f}" for part, cost in list(spent.items())[:6])
            print(f"{name}: {max(seconds):.1f} s; CPU-ms a run: {parts}", flush=True)
    best = max((median(rates[name]) for name in rates.keys() - {OURS, INLINE}), default=None)
    for name, each in rates.items():
        times = f", {median(each) / best:.2f} times the best peer's" if best else ""
        print(f"{name}: {median(each):,.0f} steps per CPU-second{times}")


if __name__ == "__main__":
    main()
