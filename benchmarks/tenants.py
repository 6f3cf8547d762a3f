"""A quiet tenant's runs: alone, and then beside a tenant that does its worst.

The other tenant floods the service from 200 connections, crashes executors, holds the GIL, and has
a tool return a megabyte of personal data, a different one each time. It has a process of its own.
It begins with the quiet tenant's second half, so its first offence and the queue's filling count.
"""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import yaml

from benchmarks.flood import Flood
from benchmarks.mock_model import mock_model
from benchmarks.service import served
from benchmarks.workload import ROLES, TOOLS, all_hold, cpu_seconds, percentile, write_project
from callsheet import AsyncClient, CallsheetError, Overloaded
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.access import Grant

CAPACITY, MOST_SLOWER, ROWS, FIRST_STALL_SECONDS = 1000, 2, 9000, 4
MORE_TOOLS = '''

def note(deed):
    with open(DEEDS, "a") as file:
        file.write(f"{deed} {time.time()}\\n")


@tool
def record(topic: str) -> str:
    """Write a topic down."""
    with open(WRITTEN, "a") as file:
        file.write(topic + "\\n")
    time.sleep(0.05)
    return "written"


@tool(effect="read", breaker={"failures": 0})  # A breaker would spare the service.
def crash(topic: str) -> str:
    """End the process."""
    note("crashes")
    os._exit(1)


@tool(effect="read", timeout=3, breaker={"failures": 0})
def stall(topic: str) -> str:
    """Hold the GIL."""
    note("stalls")
    return str(re.fullmatch("(a+)+", "a" * 60 + "b"))


@tool(effect="read")
def export(topic: str) -> list:
    """List customers."""
    note("exports")
    return [
        {
            "name": f"Customer {n}",
            "email": f"{topic}.{n}@example.com",
            "phone": f"+1 415 555 {n:04}",
            "since": f"20{10 + n % 15}-0{1 + n % 9}-1{n % 10}",
        }
        for n in range(ROWS)
    ]
'''


def write_tenants_project(folder, url):
    crews = {
        "brief": {"tasks": [*ROLES, "record"]},
        "crash": {"tasks": ["crash"]},
        "stall": {"tasks": ["stall"]},
        "export": {"tasks": ["export", "writer"], "personal_data": True},
    }
    service = {"max_runs": CAPACITY, "actors": {"max": 1}}
    write_project(folder, {"url": f"{url}/v1", "name": "mock"}, service=service, crews=crews)
    logs = str(folder / "written.log"), str(folder / "deeds.log")
    (folder / "deeds.log").touch()
    (folder / "tools.py").write_text(
        f"import os, re, time\n{TOOLS}{MORE_TOOLS}\nWRITTEN, DEEDS, ROWS = {(*logs, ROWS)!r}\n"
    )
    for name in ("record", "crash", "stall", "export"):
        step = {"tool": name, "args": {"topic": "input.topic"}, "inputs": {"topic": "string"}}
        (folder / f"contracts/{name}.yaml").write_text(yaml.safe_dump(step))
    return folder


def is_masked(run):
    rows = run.tasks[0].output if run.status == "completed" else []
    hidden = all("***" in row["email"] and "***" in row["phone"] for row in rows)
    return hidden and len(rows) == ROWS


async def make_noise(url, key, until):
    told, numbers = Counter(), itertools.count()

    async def keep_running(crew, run):
        while True:
            run = await client.wait(run.id)
            told[f"{crew} {'masked' if crew == 'export' and is_masked(run) else run.status}"] += 1
            if not (run := await submit(crew)):
                return

    async def submit(crew):
        while (
            time.time() < until
        ):  # It competes with the flood for a place, and then goes before it.
            with contextlib.suppress(Overloaded):
                return await client.submit(crew, {"topic": f"n{next(numbers)}"}, priority="high")
            await asyncio.sleep(0.01)
        return None

    flood = Flood(url, key, itertools.takewhile(lambda _: time.time() < until, numbers))
    async with AsyncClient(url, key, patience=0) as client:
        # A first offence takes the tenant's own calls with it, which would hold its flood back.
        crashed = await client.wait((await submit("crash")).id)
        firsts = [("crash", crashed), ("stall", await submit("stall"))]
        await asyncio.sleep(FIRST_STALL_SECONDS)
        firsts += [("export", await submit("export")) for _ in range(2)]
        others = [asyncio.create_task(keep_running(*each)) for each in firsts]
        await flood.send()
        if not told["export masked"]:  # Its scans have had a low priority.
            await asyncio.wait(others[2:], timeout=60, return_when=asyncio.FIRST_COMPLETED)
        await cancel_and_wait(*others)
    return told + Counter(accepted=len(flood.accepted), refused=len(flood.refusals))


def noise(*given):
    return asyncio.run(make_noise(*given))


async def be_quiet(client, name, seconds, rate):
    """At a steady rate, however slow the answers. Returns each run's seconds, and the faults."""

    async def one(number):
        await asyncio.sleep(number / rate)
        began, run = time.perf_counter(), None
        try:
            run = await client.run("brief", {"topic": f"{name}{number}"})
            right = run.status == "completed" and not run.unknown_effects
            fault = None if right else run.waiting.kind if run.waiting else run.status
        except CallsheetError as error:
            fault = error.code
        return time.perf_counter() - began, fault, run

    results = await asyncio.gather(*map(one, range(int(seconds * rate))))
    took, faults, runs = zip(*results, strict=True)
    print(f"{name}: {len(took)} runs, p50 {percentile(took, 0.5):.2f} s,", end=" ")
    print(f"p99 {percentile(took, 0.99):.2f} s, {sum(map(bool, faults))} faults", flush=True)
    if slowest := runs[took.index(max(took))]:
        before = Counter()
        for earlier, entry in itertools.pairwise(await client.trace(slowest.id)):
            before[entry.event.type] += entry.at - earlier.at
        print("  The slowest one waited for:", {k: round(v, 2) for k, v in before.most_common(6)})
    return took, Counter(filter(None, faults))


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


async def measure(command, folder, seconds, rate):
    async with AsyncClient(command.url, command.key) as operator:
        quiet, noisy = [
            (await operator.create_key(Grant(name=each, tenant=each))).secret
            for each in ("quiet", "noisy")
        ]
    spawn = multiprocessing.get_context("spawn")
    async with AsyncClient(command.url, quiet, patience=0) as client:
        await client.run("brief", {"topic": "first"})
        alone, faults = await be_quiet(client, "alone", seconds, rate)
        with ProcessPoolExecutor(1, spawn) as pool:
            await asyncio.wrap_future(pool.submit(percentile, [0], 0))  # It has started.
            machine = busy_seconds()
            before, until = cpu_seconds(command.processes()), time.time() + seconds + 2
            other = pool.submit(noise, command.url, noisy, until)
            beside, more = await be_quiet(client, "beside", seconds, rate)
            told = await asyncio.wrap_future(other)
    spent = cpu_seconds(command.processes()) - before
    deeds = map(str.split, (folder / "deeds.log").read_text().splitlines())
    told.update(deed for deed, at in deeds if float(at) < until)  # As its tools have noted them.
    print("The other tenant:", dict(told))
    most = {name: round(each) for name, each in spent.most_common(8)}
    print(f"CPU-seconds: {spent.total():.0f} of the machine's {busy_seconds() - machine:.0f}", most)
    written = Counter((folder / "written.log").read_text().split())
    topics = [f"{name}{n}" for name in ("alone", "beside") for n in range(len(alone))]
    slower = percentile(beside, 0.99) / percentile(alone, 0.99)
    promises = {
        f"no failure and no write in doubt {dict(faults + more) or ''}": not faults + more,
        "each write made once": all(written[each] == 1 for each in topics),
        f"p99 within {MOST_SLOWER} times ({slower:.2f})": slower <= MOST_SLOWER,
        "meanwhile the other tenant was refused": told["refused"] > told["accepted"] > 0,
        "it crashed workers, and held the GIL": told["crashes"] > 1 and told["stalls"] > 0,
        "it returned megabytes of personal data": told["exports"] > 1,
        "an export ended, with every row masked": told["export masked"] > 0,
    }
    return all_hold(promises.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=35, help="for each half")
    parser.add_argument("--rate", type=float, default=4, help="the quiet tenant's runs a second")
    options = parser.parse_args()
    with mock_model() as (url, _), tempfile.TemporaryDirectory() as name:
        folder = write_tenants_project(Path(name), url)
        with served(folder) as command:
            sys.exit(not asyncio.run(measure(command, folder, options.seconds, options.rate)))


if __name__ == "__main__":
    main()
