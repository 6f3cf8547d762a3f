"""Runs that each write to an outside ledger, while actors, a node and Redis are killed at random.

The ledger is a file that takes whatever it is sent, so a repeated write would show. Half of the
runs use a tool with `reconcile`. The time to recover is the longest that a run went without an
event, for each run that did so for more than 2 s.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
import redis

from benchmarks.mock_model import mock_model
from benchmarks.workload import percentile, write_project
from callsheet import AsyncClient
from tests.cluster import Cluster, healthy, kill_all
from tests.commands import callsheet
from tests.model_server import eventually

TOOLS = '''import os, random, time
from callsheet import ToolContext, tool


def find(topic, ctx):
    if topic.endswith("blind"):
        raise LookupError("This half of the ledger cannot be searched.")
    with open(os.environ["LEDGER"]) as ledger:
        return topic if f"{ctx.run_id}\\n" in ledger else None


@tool(reconcile=find)
def lookup(topic: str, ctx: ToolContext) -> str:
    """Pay."""
    time.sleep(random.uniform(0, 0.3))
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{ctx.run_id}\\n")
    time.sleep(random.uniform(0, 0.3))
    return topic
'''
VICTIMS = {
    "Runner": 4,
    "Executor": 4,
    "Planner": 2,
    "Auditor": 1,
    "Gateway": 0.5,
    "redis": 2,
    "node": 1,
}
SERVICE = {"actors": {"min": 2, "max": 2}}


class Workload(NamedTuple):
    write: Callable
    start: Callable
    settle: Callable
    judge: Callable


def write(project, url):
    model = {"url": f"{url}/v1", "name": "mock"}
    write_project(project, model, crews={"pay": {"tasks": ["writer"]}}, service=SERVICE)
    (project / "tools.py").write_text(TOOLS)


def start(client, number):
    return client.submit("pay", {"topic": f"t{number}{'blind' * (number % 2)}"})


def strike(cluster, victim, chance):
    if victim == "node":
        cluster.nodes.pop(chance.randrange(1, len(cluster.nodes))).kill()
        return cluster.add_node(cpus=1)
    if victim == "redis":
        with contextlib.suppress(redis.RedisError), redis.Redis.from_url(cluster.redis) as store:
            kill_all([psutil.Process(store.info()["process_id"])])
            return True
    elif found := cluster.actors(victim):
        kill_all([chance.choice(found)])
        return True
    return False


async def storm(cluster, options, workload, ledger):
    chance, kills, runs = random.Random(options.seed), Counter(), []

    async def submit(number):
        await asyncio.sleep(number * options.kills * options.pause / options.runs)
        runs.append(await workload.start(client, number))

    async with AsyncClient(cluster.url, cluster.key, patience=300) as client:
        submitting = asyncio.gather(*map(submit, range(options.runs)))
        while kills.total() < options.kills:
            began, (victim,) = (
                time.monotonic(),
                chance.choices(options.victims, [VICTIMS[each] for each in options.victims]),
            )
            if await asyncio.to_thread(strike, cluster, victim, chance):
                kills[victim] += 1
                await asyncio.sleep(
                    began + chance.uniform(0.5, 1.5) * options.pause - time.monotonic()
                )
        await submitting
        async with asyncio.timeout(300):
            settled = [await workload.settle(client, run, ledger) for run in runs]
        return kills, settled, [await client.trace(run.id) for run in settled]


def judge(runs, traces, ledger, _):
    wrong, pauses = Counter(), []
    for run, trace in zip(runs, traces, strict=True):
        in_doubt = bool(run.waiting and run.waiting.kind == "in_doubt")
        wrong["repeated"] += ledger[run.id] > 1
        wrong["effects that differ from the ledger"] += (
            not in_doubt and len(run.effects) != ledger[run.id]
        )
        wrong["neither completed nor in doubt"] += run.status != "completed" and not in_doubt
        waits = itertools.pairwise(trace)
        pauses.append(max(b.at - a.at for a, b in waits if a.event.type != "run_waiting"))
    doubts = Counter(bool(ledger[run.id]) for run in runs if run.waiting)
    print(
        dict(Counter(run.waiting.kind if run.waiting else run.status for run in runs)), dict(wrong)
    )
    print(f"Of those waiting, {doubts[True]} had paid and {doubts[False]} had not.")
    held_up = [each for each in pauses if each > 2] or [0]
    print(
        f"{len(held_up)} runs were held up: p50 {percentile(held_up, 0.5):.1f} s,",
        f"p95 {percentile(held_up, 0.95):.1f} s, longest {max(held_up):.1f} s",
    )
    return wrong.total()


def main(workload, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--pause", type=float, default=5, help="mean seconds between kills")
    parser.add_argument("--victims", nargs="+", choices=VICTIMS, default=list(VICTIMS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with mock_model() as (url, _), tempfile.TemporaryDirectory() as folder:
        project, ledger = Path(folder, "project"), Path(folder, "ledger")
        project.mkdir()
        ledger.touch()
        workload.write(project, url)
        with Cluster(head_cpus=0, env={"LEDGER": str(ledger)}) as cluster:
            for _ in range(2):
                cluster.add_node(cpus=1)
            assert (done := cluster.deploy(project)).code == 0, done.err
            eventually(lambda: healthy(cluster.url))
            kills, runs, traces = asyncio.run(storm(cluster, options, workload, ledger))
            secrets = {
                name: value for name, value in cluster.env.items() if name.startswith("CALLSHEET_")
            }
            print(
                f"{kills.total()} kills: {dict(kills)}.",
                callsheet("verify", "-p", project, env=secrets).out.strip(),
            )
            wrong = workload.judge(runs, traces, Counter(ledger.read_text().split()), cluster)
        raise SystemExit(wrong)


if __name__ == "__main__":
    main(Workload(write, start, lambda client, run, _: client.wait(run.id), judge), __doc__)
