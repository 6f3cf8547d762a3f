"""Search and usage among a million runs, and what indexing adds to a run's CPU.

Made-up runs of one month go into the index through its own writer. Queries take a gateway's path,
short of HTTP. Then real runs of the peers' workload are made inline, and indexed among the others.
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.mock_model import mock_model
from benchmarks.workload import write_project
from callsheet import Project
from callsheet.actors import driver
from callsheet.api.local import open_local
from callsheet.contracts.access import RIGHTS, Grant
from callsheet.contracts.index import IndexRecord
from callsheet.contracts.runs import RunFilter, RunSummary, Submission
from callsheet.contracts.usage import UsageFilter
from callsheet.service import indexer
from callsheet.service.local import LocalBackend
from callsheet.store.index.dialects import open_database
from callsheet.store.index.terms import facet
from callsheet.store.local import SQLITE, local_server
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from tests.postgres import postgres

MILLISECONDS, CPU_SHARE = 100, 0.1
MONTH = {"since": "2026-03-01", "until": "2026-03-31"}
CREWS = ("refunds", "returns", "billing", "shipping", "accounts")
_BEGAN, _SECONDS = datetime(2026, 3, 1, tzinfo=UTC).timestamp(), 31 * 86_400
_FIRST = "ann bo carla dev elif femi greta hana ivan jose kenji lena mei noor omar priya"
_LAST = "adler brook costa diaz evans fischer gupta haddad ito jensen kim lopez meyer novak"
_THINGS = "kettle lamp chair jacket mug phone desk boots blender tent monitor backpack"
_FAULTS = (
    "arrived broken",
    "never came",
    "is the wrong size",
    "stopped working",
    "was charged twice",
)


def made_up(runs):
    """Half are the default tenant's, and the rest those of 200 others. There are 50,000 users."""
    chance = random.Random(1)
    first, last, things = _FIRST.split(), _LAST.split(), _THINGS.split()
    for number in range(runs):
        who, amount = chance.randrange(50_000), f"{chance.uniform(5, 500):.2f}"
        order, refund = f"ORD-{number + 1000}", f"R-{chance.getrandbits(32):08x}"
        asked = f"{order} · My {chance.choice(things)} {chance.choice(_FAULTS)}, please help"
        status = chance.choices(("completed", "degraded", "failed"), (96, 3, 1))[0]
        result = f"We are sorry. Your refund {refund} of {amount} for the order is on its way."
        result = result if status == "completed" else "The payment provider did not answer."
        prompt, began = chance.randrange(800, 9000), _BEGAN + _SECONDS * number / runs
        models = {chance.choice(("large", "small")): (4, prompt, 200, prompt // 2, prompt * 900, 0)}
        summary = RunSummary(
            id=f"{chance.getrandbits(80):020x}0",
            crew=chance.choice(CREWS),
            status=status,
            tenant=f"tenant-{who % 400 // 2}" if who % 2 else "default",
            user=f"{first[who // 2 % 16]}.{last[who // 32 % 14]}{who}",
            created=began,
            version=f"v{1 + 10 * number // runs}",
            ended=began + 4,
            asked=asked,
            result=result,
            outcome="refunded" if status == "completed" else "tool_unavailable",
            tokens=prompt + 200,
            cost=prompt * 900 / 1e9,
        )
        text = f"{asked}\n{result}\nissue_refund\n{order}\n{amount}\n{refund}"
        yield IndexRecord(summary=summary, text=text, models=models)


def fill(database, runs):
    """PostgreSQL's further indexes are built at the end, which saves minutes."""
    stamp, records = database.reset(), made_up(runs)
    for index in database.runs.indexes:
        index.drop(database.engine)
    while batch := list(islice(records, 5000)):
        stamp, _ = database.write(stamp, batch)
    for index in database.runs.indexes:
        index.create(database.engine)


def filled(folder, runs=1_000_000):
    """The URL of a SQLite index of so many runs. It is kept in the folder, and made only once."""
    url, mark = f"{SQLITE}{Path(folder).absolute()}/{runs}.db", Path(folder, f"{runs}.whole")
    if not mark.exists():
        fill(open_database(url, ""), runs)
        mark.touch()
    return url


def remove_real_runs(database):
    return database.remove([[facet("crew", "brief")]], 0, ())


async def attach(address):
    """Have a new store take the filled index at its address for its own, and not rebuild it.

    Those runs have no journals, so they can be listed but not opened.
    """
    async with Store(address) as store:
        stamp = await store.index.call(remove_real_runs)  # An earlier round may have been stopped.
        await store.index.backlog.begin(stamp.build)
        await store.index.backlog.done(stamp.build, 0, scanned=0)


def searches(runs):
    """Each with whether it should find anything."""
    oldest = next(made_up(runs)).summary
    return {
        "the latest runs": ({}, True),
        "an order's number": ({"q": "1000", "all_tenants": True}, True),
        "an order's id": ({"q": f"ord-{runs // 2}", "all_tenants": True}, True),
        "a word in nearly every run": ({"q": "refund"}, True),
        "three common words": ({"q": "kettle broken refund"}, True),
        "a word in no run": ({"q": "giraffe"}, False),
        "common words that never meet": ({"q": "kettle lamp"}, False),
        "part of many names": ({"q": "ische"}, True),
        "part of one name": ({"q": oldest.user[2:], "all_tenants": True}, True),
        "part of a name and a number": (
            {"q": f"{oldest.user[1:6]} 1000", "all_tenants": True},
            True,
        ),
        "part of many names and a common word": ({"q": "ische kettle"}, True),
        "a common word, with status and crew": (
            {"q": "please", "status": "failed", "crew": "billing"},
            True,
        ),
        "a common word, in a small tenant": ({"q": "broken", "tenant": "tenant-7"}, True),
        "a common word, on an early day": ({"q": "refund", "until": "2026-03-02"}, True),
        "a common word, in the oldest version": ({"q": "refund", "version": "v1"}, True),
        "a common word that no failed run has": ({"q": "sorry", "status": "failed"}, False),
    }


async def timed(ask, pid):
    """The answer, the milliseconds of five tries, and the CPU-ms of one."""
    times, cpu = [], cpu_seconds(pid)
    for _ in range(5):
        began = time.perf_counter()
        answer = await ask()
        times.append(1000 * (time.perf_counter() - began))
    assert not answer.partial, answer.partial
    return answer, times, 200 * (cpu_seconds(pid) - cpu)


async def query_times(address, runs, pid):
    async with Store(address) as store:
        backend = LocalBackend(store, grant=Grant(name="operator", rights=list(RIGHTS)))
        await backend.page(RunFilter())
        for name, (wanted, finds) in searches(runs).items():
            page, *took = await timed(partial(backend.page, RunFilter(limit=50, **wanted)), pid)
            assert bool(page.runs) == finds, name
            yield name, *took
        for by in ("tenant", "crew", "model", "day"):
            report, *took = await timed(partial(backend.totals, UsageFilter(by=by, **MONTH)), pid)
            assert report.total.runs == sum(each.runs for each in report.rows) == runs
            yield f"a month's usage by {by}", *took


def cpu_seconds(database_pid):
    """Ours and the database server's, with its children that have ended."""
    total = time.process_time()
    if database_pid:
        for each in [server := psutil.Process(database_pid), *server.children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


def cpu_shares(address, folder, runs, database_pid):
    """CPU-ms of a run, and of indexing it: in its runner, in Redis and in the indexer.

    The index catches up after every 400 runs, as a service's does at 130 runs a second.
    """
    in_runner, make = [], driver.quick_record

    def measured(state):
        began = time.thread_time()
        (record := make(state)).model_dump_json(exclude_defaults=True)
        in_runner.append(time.thread_time() - began)
        return record

    async def spent(store):
        info = await store.connection.info("cpu")
        in_redis = float(info["used_cpu_sys"]) + float(info["used_cpu_user"])
        return cpu_seconds(database_pid) + in_redis

    async def rounds(backend):
        async def one(number):
            wanted = Submission(input={"topic": f"t{number}"}, user=f"user-{number}")
            assert (await backend.wait(await backend.start(wanted))).status == "completed"

        store, running, indexing = backend.store, 0, 0
        await one(-1)
        await indexer.catch_up(store)
        in_runner.clear()
        for start in range(0, runs, 400):
            began = await spent(store)
            await asyncio.gather(*map(one, range(start, min(runs, start + 400))))
            ran = await spent(store)
            await indexer.catch_up(store)
            running, indexing = running + ran - began, indexing + await spent(store) - ran
        assert (await backend.totals(UsageFilter(crew="brief"))).total.runs == runs + 1
        # A run's scripts note four changes at most, and store one record.
        stats = await store.connection.info("commandstats")
        each = {x: stats[f"cmdstat_{x}"].split(",")[2].partition("=")[2] for x in ("zadd", "hset")}
        beside = sum(in_runner) + runs * (4 * float(each["zadd"]) + float(each["hset"])) / 1e6
        await store.index.call(remove_real_runs)
        return 1000 * (running - beside) / runs, 1000 * (indexing + beside) / runs

    with mock_model(0, 0) as (url, _), contextlib.ExitStack() as stack:
        project = Project.load(write_project(folder, {"url": f"{url}/v1", "name": "mock"}))
        thread = open_local(project.compiled, print, ray=False, address=address)
        stack.callback(thread.close)
        stack.callback(setattr, driver, "quick_record", make)
        driver.quick_record = measured
        return thread.loop.call(rounds(thread.backend))


async def report_times(address, runs, pid):
    slowest = 0
    async for name, times, cpu in query_times(address, runs, pid):
        slowest = max(slowest, median := statistics.median(times))
        print(f"  {name}: {median:.1f} ms (first {times[0]:.0f}, CPU {cpu:.0f})", flush=True)
    return slowest


def measure(kind, options):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = Address(
            stack.enter_context(local_server(folder / "redis", print)), "p", b"k" * 32
        )
        began, pid = time.monotonic(), None
        if kind == "sqlite":
            address = replace(address, index=filled(options.folder or folder, options.runs))
        else:
            server = stack.enter_context(postgres())
            address, pid = replace(address, index=server.url), server.pid
            asyncio.run(fill_store(address, options.runs))
        print(f"{kind}: {options.runs:,} runs, ready in {time.monotonic() - began:.0f} s")
        asyncio.run(attach(address))
        slowest = asyncio.run(report_times(address, options.runs, pid))
        (folder / "project").mkdir()
        run, indexing = cpu_shares(address, folder / "project", options.real_runs, pid)
    print(f"  a run takes {run:.2f} CPU-ms, and indexing {indexing:.2f} more: {indexing / run:.1%}")
    kept = slowest < MILLISECONDS and indexing < CPU_SHARE * run
    promise = f"every query under {MILLISECONDS} ms, and indexing under {CPU_SHARE:.0%}"
    print(f"  {'KEPT' if kept else 'BROKEN'}: {promise}")
    return kept


async def fill_store(address, runs):
    async with Store(address) as store:
        await store.index.call(partial(fill, runs=runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("databases", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--real-runs", type=int, default=1200)
    parser.add_argument("--folder", help="Keep the SQLite index here, and use it again.")
    options = parser.parse_args()
    verdicts = [measure(kind, options) for kind in options.databases]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
