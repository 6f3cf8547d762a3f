"""Runs that each write to an outside ledger, while Sentinels replace Redis's primary.

Three servers and three Sentinels run on loopback. The first primary is demoted while it still takes
writes, and the second is killed. Two sets of actors share the work. The ledger takes whatever it is
sent, and nothing is reconciled with it. Every second write has a `once_per` key, and is asked for
by two runs.
"""

import argparse
import asyncio
import contextlib
import random
import secrets
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.inline import inline_backend
from callsheet import Crew, NotFound, Overloaded, Project, Task, Unavailable, tool
from callsheet.actors.auditor import Auditor
from callsheet.contracts.runs import Submission
from callsheet.store.redis.connection import Address
from tests.store.sentinels import Sentinels


def project_for(ledger):
    async def pay(order: str) -> str:
        """Pay."""
        await asyncio.sleep(random.uniform(0, 0.2))
        ledger[order] += 1
        await asyncio.sleep(random.uniform(0, 0.2))
        return order

    tools = {"plain": tool(pay), "keyed": tool(pay, name="pay_once", once_per=["order"])}
    steps = {name: Task(tool=each, args={"order": "input.order"}) for name, each in tools.items()}
    return Project(crews={name: Crew([step]) for name, step in steps.items()})


async def patiently(ask):
    """As a client does on 429 and 503."""
    while True:
        with contextlib.suppress(Unavailable, Overloaded):
            return await ask()
        await asyncio.sleep(0.2)


async def play(servers, total, failures, at_once=60, lease_seconds=8):
    """The failures are spread evenly over the runs. Returns the endings, and what went wrong."""
    ledger, runs, numbers = Counter(), {}, iter(range(total))
    address = Address(servers.url, "failover", secrets.token_bytes(32))

    async def send(backend):
        for number in numbers:
            crew, order = ("plain", number) if number % 3 == 0 else ("keyed", number // 3 * 3 + 1)
            wanted = Submission(crew=crew, input={"order": f"o{order}"})
            run_id = await patiently(lambda: backend.start(wanted, f"k{number}"))  # noqa: B023
            try:
                runs[number] = f"o{order}", await patiently(lambda: backend.wait(run_id))  # noqa: B023
            except NotFound:
                runs[number] = f"o{order}", None

    async def disturb(store):
        for part, how in enumerate(failures, 1):
            while len(runs) < part * total // (len(failures) + 2):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            while store.connection.primary.replicas is None:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            print(f"After {len(runs)} runs, the primary is {how}.", flush=True)
            await asyncio.to_thread(servers.fail_over, how)

    project = project_for(ledger)
    async with inline_backend(project, address) as one, inline_backend(project, address) as other:
        one.store.queue.lease_seconds = other.store.queue.lease_seconds = lease_seconds
        await asyncio.gather(disturb(one.store), *map(send, [one, other] * (at_once // 2)))
        count, broken = await Auditor(one.store).verify()
    found = [(order, run) for order, run in runs.values() if run]
    effects = Counter(order for order, run in found for _ in run.effects)
    doubts = {order for order, run in found if run.waiting and run.waiting.kind == "in_doubt"}
    wrong = {
        "repeated writes": sum(times > 1 for times in ledger.values()),
        "lost runs": total - len(found),
        "runs made twice": max(0, count - total),
        "broken journals": len(broken),
        "orders not paid, or with other effects": sum(
            (ledger[order], effects[order]) != (1, 1) for order in dict(found).keys() - doubts
        ),
    }
    endings = Counter(
        run.waiting.kind if run.waiting else run.reason.code if run.reason else run.status
        for _, run in found
    )
    return endings, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    kinds = ["demoted", "killed", "frozen"]
    parser.add_argument("--failures", nargs="+", choices=kinds, default=kinds[:2])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Sentinels(Path(folder), 2000) as servers:
        began = time.monotonic()
        endings, wrong = asyncio.run(play(servers, options.runs, options.failures))
    print(f"{options.runs} runs in {time.monotonic() - began:.0f} s: {dict(endings)}\n{wrong}")
    print("FAILED" if any(wrong.values()) else "PASSED")
    raise SystemExit(any(wrong.values()))


if __name__ == "__main__":
    main()
