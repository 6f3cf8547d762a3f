"""Runs that each write to an outside ledger, while actors, gateways, nodes and Redis are killed.

The ledger is a file that takes whatever it is sent, so a repeated write would show. Half of the
runs use a tool with `reconcile`. Runs are submitted for as long as the kills go on, and each kill
waits until the ledger has had a write since the one before. The time to recover is the longest that
a run went without an event, for each run that did so for more than 2 s.

At the time limit, or on Ctrl-C or SIGTERM, the kills stop and the runs so far are judged.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import redis

from benchmarks.mock_model import mock_model
from benchmarks.workload import percentile, write_project
from callsheet import AsyncClient, CallsheetError, Conflict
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


@tool(reconcile=find, breaker={"failures": 0})  # The kills would open it, and no run would write.
def lookup(topic: str, ctx: ToolContext) -> str:
    """Pay."""
    time.sleep(random.uniform(0, 0.6))
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{ctx.run_id}\\n")
    time.sleep(random.uniform(0, 0.6))
    return topic
'''
VICTIMS = {  # Of a hundred kills. An actor costs 2 CPU-s to replace, a gateway 5 and a node more.
    "Runner": 15,
    "Executor": 9,
    "worker": 33,  # The process in which an executor has a tenant's tools run.
    "Planner": 7,
    "Auditor": 4,
    "Gateway": 2,
    "redis": 29,
    "node": 1,
}
SETTLE_SECONDS = 180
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


async def settle(client, run, _):
    """As an operator would, it retries a run that has lost too many runners in a row."""
    while (run := await client.wait(run.id)).waiting and run.waiting.kind == "review":
        print(f"Retrying {run.id}: {run.waiting.message}")
        with contextlib.suppress(Conflict):
            await client.resume(run.id, "retry", run.waiting.id)
    return run


def deck_of(victims, kills, chance):
    """Each kind comes up as often as its share says, however long it takes to come back."""
    total, dealt = sum(VICTIMS[each] for each in victims), Counter()
    for number in range(1, kills + 1):
        dealt[max(victims, key=lambda each: VICTIMS[each] * number / total - dealt[each])] += 1
    return chance.sample(list(dealt.elements()), kills)


class Killer:
    def __init__(self, cluster, chance):
        self._cluster, self._chance, self.joining = cluster, chance, None

    async def strike(self, victims):
        """Kills the first of these kinds that is up, and returns it."""
        nodes = [psutil.Process(node.process.pid) for node in self._cluster.nodes]
        processes = [each for node in nodes for each in node.children(recursive=True)]
        for victim in dict.fromkeys(victims):
            if victim == "node":
                if self._kill_node():
                    return victim
            elif found := self._redis() if victim == "redis" else self._working(processes, victim):
                kill_all([self._chance.choice(found)])
                return victim
        return None

    def _kill_node(self):
        if free := not self.joining or self.joining.done():
            self._cluster.nodes.pop(self._chance.randrange(1, len(self._cluster.nodes))).kill()
            self.joining = asyncio.create_task(asyncio.to_thread(self._cluster.add_node, cpus=1))
        return free

    def _redis(self):
        url = self._cluster.redis
        with contextlib.suppress(redis.RedisError), redis.Redis.from_url(url, retry=None) as store:
            return store.ping() and [psutil.Process(store.info()["process_id"])]
        return []

    def _workers(self, processes):
        found = []
        for executor in self._connected(processes, "Executor"):
            with contextlib.suppress(psutil.Error):  # A template has no thread for a tool.
                found += [each for each in executor.children(True) if each.num_threads() > 1]
        return found

    def _working(self, processes, title):
        """An actor is spared while it is the last of its kind, so that the work goes on."""
        if title == "worker":
            return self._workers(processes)
        found = self._connected(processes, title)
        return found if len(found) > 1 or title == "Gateway" else []

    def _connected(self, processes, title):
        """Or long since started: a planner does not connect again until it needs to."""
        port, found = urlsplit(self._cluster.redis).port, []
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if title in " ".join(process.cmdline()[:1]):
                    links = process.net_connections("tcp4")
                    linked = any(x.raddr and x.raddr.port == port for x in links)
                    found += [process] * (linked or time.time() - process.create_time() > 10)
        return found


async def storm(cluster, options, workload, ledger):
    """Returns the kills, each run that settled with its trace, and why the others did not."""
    chance, kills, submitted = random.Random(options.seed), Counter(), []
    killer, deck = Killer(cluster, chance), deck_of(options.victims, options.kills, chance)
    stop, began, loop = asyncio.Event(), time.monotonic(), asyncio.get_running_loop()
    loop.call_later(options.minutes * 60, stop.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)

    async def submit():
        while deck and not stop.is_set():
            submitted.append(asyncio.create_task(workload.start(client, len(submitted))))
            await asyncio.sleep(1 / options.rate)

    async def finish(started):
        async with asyncio.timeout_at(deadline):
            run = await started
        async with turns, asyncio.timeout_at(max(deadline, loop.time() + 1)):
            run = await workload.settle(client, run, ledger)
            return run, await client.trace(run.id)

    async with AsyncClient(cluster.url, cluster.key, patience=300) as client:
        submitting, written = asyncio.create_task(submit()), 0
        while deck and not stop.is_set():
            due = began + (kills.total() + chance.uniform(0.5, 1.5)) * options.pause
            await asyncio.sleep(max(options.pause / 3, due - time.monotonic()))
            if ledger.stat().st_size > written and (victim := await killer.strike(deck[:20])):
                written = ledger.stat().st_size
                deck.remove(victim)
                kills[victim] += 1
                if kills.total() % max(1, options.kills // 20) == 0:
                    print(
                        f"{time.monotonic() - began:.0f} s, {len(submitted)} runs,",
                        f"{len(ledger.read_text().split())} writes, {kills.total()} kills:",
                        dict(kills),
                        flush=True,
                    )
        await asyncio.gather(submitting, *filter(None, [killer.joining]))
        deadline, turns = loop.time() + SETTLE_SECONDS, asyncio.Semaphore(50)
        found = await asyncio.gather(*map(finish, submitted), return_exceptions=True)
    for each in found:
        if isinstance(each, Exception) and not isinstance(each, CallsheetError | TimeoutError):
            raise each
    failures = Counter(type(each).__name__ for each in found if isinstance(each, Exception))
    return kills, [each for each in found if isinstance(each, tuple)], failures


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
    wrong["writes of runs that no caller got"] = len(ledger.keys() - {run.id for run in runs})
    events = Counter(entry.event.type for trace in traces for entry in trace)
    print(f"{events['run_claimed']} claims, and {events['write_in_doubt']} writes came into doubt.")
    doubts = Counter(bool(ledger[run.id]) for run in runs if run.waiting)
    print(
        dict(Counter(run.waiting.kind if run.waiting else run.status for run in runs)), dict(wrong)
    )
    print(f"{sum(bool(ledger[run.id]) for run in runs)} runs have paid.")
    print(f"Of those waiting, {doubts[True]} had paid and {doubts[False]} had not.")
    if held_up := [each for each in pauses if each > 2]:
        print(
            f"{len(held_up)} runs were held up: p50 {percentile(held_up, 0.5):.1f} s,",
            f"p95 {percentile(held_up, 0.95):.1f} s, longest {max(held_up):.1f} s",
        )
    return wrong.total()


def main(workload, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=0.85, help="mean seconds between kills")
    parser.add_argument("--rate", type=float, default=4, help="runs a second")
    parser.add_argument("--minutes", type=float, default=30, help="the time limit for the kills")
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
            eventually(lambda: healthy(cluster.url), seconds=120)
            kills, settled, failures = asyncio.run(storm(cluster, options, workload, ledger))
            secrets = {
                name: value for name, value in cluster.env.items() if name.startswith("CALLSHEET_")
            }
            verified = callsheet("verify", "-p", project, env=secrets)
            print(f"{kills.total()} kills: {dict(kills)}.", verified.out.strip())
            runs, traces = [run for run, _ in settled], [trace for _, trace in settled]
            print(f"{len(runs)} runs settled. Lost, refused or stuck: {dict(failures) or 0}.")
            wrong = workload.judge(runs, traces, Counter(ledger.read_text().split()), cluster)
            wrong += failures.total() + verified.code
            print("FAILED" if wrong else "PASSED", f"{kills.total()} of {options.kills} kills.")
    raise SystemExit(1 if wrong else 2 if kills.total() < options.kills else 0)


if __name__ == "__main__":
    main(Workload(write, start, settle, judge), __doc__)
