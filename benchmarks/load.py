"""The service over HTTP: a burst of runs, ten times its capacity, and many runs that wait."""

import argparse
import asyncio
import itertools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.flood import Flood
from benchmarks.mock_model import mock_model
from benchmarks.service import served
from benchmarks.workload import (
    all_hold,
    check_work,
    cpu_seconds,
    megabytes,
    percentile,
    write_project,
)
from callsheet import AsyncClient, Client, Overloaded

CAPACITY, MOST_REFUSAL_MS = 1000, 50


def right(run, number):
    return run.output == f'The note says "about t{number}".'


def cpu(command):
    return cpu_seconds(command.processes()).total()


async def burst(client, command, model):
    before, began = cpu(command), time.perf_counter()
    runs = await asyncio.gather(*(client.run("brief", {"topic": f"t{n}"}) for n in range(CAPACITY)))
    seconds, cost = time.perf_counter() - began, 1000 * (cpu(command) - before) / CAPACITY
    check_work(model, CAPACITY)
    good = sum(map(right, runs, range(CAPACITY)))
    print(
        f"{good} of {CAPACITY} right in {seconds:.1f} s,",
        f"{cost:.1f} CPU-ms a run, MB {dict(megabytes(command.processes()))}",
    )
    return {"every run was right": good == CAPACITY}


def probe(url, key, pipe):
    """A second client, in a process of its own, that submits 20 runs a second until it is told."""
    accepted, refusals = {}, []
    with Client(url, key, patience=0) as client:
        pipe.send(client.crews())
        for number in itertools.takewhile(lambda _: not pipe.poll(0.05), itertools.count(10**6)):
            began = time.perf_counter()
            try:
                accepted[number] = client.submit("brief", {"topic": f"t{number}"}).id
            except Overloaded:
                refusals.append(1000 * (time.perf_counter() - began))
    pipe.send((accepted, refusals))


async def flood(client, command, model):
    """Ten times the capacity, from 200 connections that each send as fast as they are answered."""
    sent = Flood(command.url, command.key, iter(range(10 * CAPACITY)))
    spawn = multiprocessing.get_context("spawn")
    pipe, theirs = spawn.Pipe()
    spawn.Process(target=probe, args=(command.url, command.key, theirs), daemon=True).start()
    pipe.recv()
    processes = command.processes()
    before, began, own = cpu_seconds(processes), time.perf_counter(), time.process_time()
    await sent.send()
    seconds, own = time.perf_counter() - began, time.process_time() - own
    pipe.send(None)
    spent, (also, probed) = cpu_seconds(processes) - before, pipe.recv()
    rate, memory = 10 * CAPACITY / seconds, dict(megabytes(processes))
    accepted, refusals = sent.accepted | also, sent.refusals
    good = sum([right(await client.wait(run_id), number) for number, run_id in accepted.items()])
    check_work(model, len(accepted))
    print(
        f"{rate:.0f} requests a second; {good} of {len(accepted)} accepted were right;",
        f"{len(refusals)} got 429 ({spread(refusals)}); MB {memory}",
    )
    print(
        f"A second client got {len(probed)} ({spread(probed)}). CPU-ms a request: the generator",
        f"{100 * own / CAPACITY:.2f}, the gateway {100 * spent['Gateway'] / CAPACITY:.2f}",
    )
    quick = bool(refusals) and percentile(refusals, 0.5) < MOST_REFUSAL_MS
    return {
        "every accepted run was right": good == len(accepted),
        f"a 429 takes under {MOST_REFUSAL_MS} ms at p50": quick,
    }


def spread(took):
    return ", ".join(f"p{n} {percentile(took, n / 100):.0f} ms" for n in (50, 99) if took)


async def waiting(client, command, model, count=10_000):
    async def idle_share():
        before = cpu(command)
        await asyncio.sleep(15)
        return f"{(cpu(command) - before) / 15:.1%} of a core"

    async def send():
        for _ in numbers:
            assert (await client.run("held", {"topic": "t"})).status == "waiting"

    without, numbers = await idle_share(), iter(range(count))
    await asyncio.gather(*(send() for _ in range(500)))
    await asyncio.sleep(3)
    print(f"Idle: {without}. With {count} runs waiting: {await idle_share()}")


PARTS = {"burst": burst, "flood": flood, "waiting": waiting}


async def measure(command, model, parts, rounds):
    broken = False
    async with AsyncClient(command.url, command.key, patience=0) as client:
        for part in parts:
            for _ in range(1 if part == "waiting" else rounds):
                promises = await PARTS[part](client, command, model)
                broken |= not all_hold((promises or {}).items())
    return broken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with mock_model() as (url, _), tempfile.TemporaryDirectory() as folder:
        # One actor of each kind, so that memory compares from round to round.
        service = {"max_runs": CAPACITY, "actors": {"max": 1}}
        crews = {
            "brief": {"tasks": ["researcher", "analyst", "writer"]},
            "held": {"tasks": ["held"]},
        }
        project = write_project(
            Path(folder), {"url": f"{url}/v1", "name": "mock"}, service=service, crews=crews
        )
        (project / "contracts/held.yaml").write_text(
            "agent: writer\ndescription: 'Topic: {topic}'\nhuman_input: true"
        )
        with served(project) as command:
            sys.exit(asyncio.run(measure(command, url, options.parts, options.rounds)))


if __name__ == "__main__":
    main()
