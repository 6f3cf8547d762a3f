"""What sleeping runs cost, and how timers fire among them. One runner, on a Redis that syncs."""

import argparse
import asyncio
import contextlib
import random
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil

from benchmarks.workload import percentile
from callsheet import Crew, Project, Task
from callsheet.actors.direct import DirectTransport
from callsheet.actors.start import start_actors
from callsheet.base.process import collect_seldom
from callsheet.contracts.flows import NewEvent
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.store.local import project_store
from callsheet.store.store import Store

BATCH = 500
PROJECT = Project(
    crews={
        "sleep": Crew([Task(sleep="timestamp(input.until)")]),
        "step": Crew([Task(python=lambda: 1)]),
        "items": Crew([Task(wait_for={"event": "parcel", "key": "item"}, for_each="input.keys")]),
    },
    service={"each_tenant": {"runs_per_second": 100_000}},
).compiled


class Bench:
    def __init__(self, store, redis):
        self.store, self.redis = store, redis
        self.backend, self.other = (LocalBackend(store, PROJECT, tenant=each) for each in "ab")

    def cpu(self):
        return time.process_time() + sum(self.redis.cpu_times()[:2])

    async def drained(self):
        while (depths := await self.store.queue.depths())["queued"] + depths["running"]:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def put_to_sleep(self, count, until):
        given = {"until": datetime.fromtimestamp(until, UTC).isoformat()}
        wanted, ids = Submission(crew="sleep", input=given), []
        while len(ids) < count:
            size = min(BATCH, count - len(ids))
            ids += await asyncio.gather(*(self.backend.start(wanted) for _ in range(size)))
            await self.drained()
        return ids

    async def idle(self, seconds=8):
        """Percent of a core, and Redis's bytes."""
        while (await self.store.connection.info())["aof_rewrite_in_progress"] != "0":  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        before = self.cpu()
        await asyncio.sleep(seconds)
        share = 100 * (self.cpu() - before) / seconds
        return share, int((await self.store.connection.info("memory"))["used_memory"])

    async def lateness(self, run_id, due):
        *_, last = await self.backend.trace(run_id)
        assert (last.event.type, last.event.status) == ("run_ended", "completed")
        assert last.at >= due
        return last.at - due

    async def lone_timers(self):
        times = sorted(time.time() + random.uniform(3, 8) for _ in range(40))
        ids = [(await self.put_to_sleep(1, at))[0] for at in times]
        await asyncio.sleep(times[-1] + 2 - time.time())
        late = [await self.lateness(*each) for each in zip(ids, times, strict=True)]
        print(f"40 lone timers: {percentile(late, 0.5):.2f} s late, and {max(late):.2f} at most")

    async def burst(self, count, lead):
        ids = await self.put_to_sleep(count, due := time.time() + lead)
        assert time.time() < due, "They were not all asleep in time."
        await asyncio.sleep(due - time.time())
        took, depths = [], self.store.queue.depths
        while time.time() < due + 1 or (await depths())["queued"]:
            began = time.monotonic()
            run = await self.other.wait(await self.other.start(Submission(crew="step")))
            assert run.output == 1
            took.append(time.monotonic() - began)
        await self.drained()
        late = [each for part in range(0, count, BATCH) for each in await asyncio.gather(
            *(self.lateness(run_id, due) for run_id in ids[part : part + BATCH])
        )]  # fmt: skip
        print(
            f"{len(late):,} due together had all ended after {max(late):.1f} s. Meanwhile another",
            f"tenant made {len(took)} runs: p50 {percentile(took, 0.5):.2f} s,",
            f"longest {max(took):.2f} s",
        )

    async def wake_ups(self, items):
        times = min(items, 100)
        wanted = Submission(crew="items", input={"keys": [f"{items}-{n}" for n in range(items)]})
        await self.backend.start(wanted)
        await self.drained()
        before = self.cpu()
        for key in wanted.input["keys"][:times]:
            assert (await self.backend.publish(NewEvent(name="parcel", key=key))).waits == 1
            await self.drained()
        print(f"Waking a run of {items:,} items: {1000 * (self.cpu() - before) / times:.1f} CPU-ms")


async def measure(address, options):
    async with Store(address) as store, DirectTransport(store) as transport:
        await prepare(store, PROJECT)
        await start_actors(transport, PROJECT, {})
        transport.actors["runner"].work_the_queue(PROJECT.settings.service.runs_per_runner)
        bench = Bench(store, psutil.Process(int((await store.connection.info())["process_id"])))
        collect_seldom()
        empty, began = await bench.idle(), time.monotonic()
        await bench.put_to_sleep(options.runs, time.time() + 86_400)
        each = (time.monotonic() - began) / options.runs
        full = await bench.idle()
        assert (await store.queue.depths())["waiting"] == options.runs
        print(
            f"Idle: {empty[0]:.2f}% of a core, and {full[0]:.2f}% with {options.runs:,} asleep.",
            f"Each takes {(full[1] - empty[1]) / options.runs:,.0f} bytes of Redis.",
        )
        await bench.lone_timers()
        await bench.burst(options.runs // 10, 3 + 2 * each * options.runs / 10)
        for items in (options.runs // 100, options.runs // 10):
            await bench.wake_ups(items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=100_000, help="a tenth as many fall due at once"
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = stack.enter_context(project_store(folder, PROJECT.settings, print))
        asyncio.run(measure(address, parser.parse_args()))


if __name__ == "__main__":
    main()
