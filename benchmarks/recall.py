"""The time to recall for a user with 1,000 facts, by words and meaning, as other users grow.

It is the governor's whole answer, with Redis. The embedding call is replaced by a ready vector.
"""

import asyncio
import gc
import random
import time

import numpy as np

from benchmarks.workload import percentile
from callsheet.actors.governor import MemoryGovernor
from callsheet.contracts.messages import Caller, Recall
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.store.store import Store
from callsheet.testing.runtime import scratch_address
from tests.desk import one_task

chance = random.Random(1)
WORDS = ["".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(2000)]


class ReadyVectors:
    name, _vectors = "ready", np.random.default_rng(1).integers(-127, 127, (999, 384), np.int8)

    async def embed(self, texts, traceparent=""):
        return self._vectors[[hash(text) % 999 for text in texts]]


def sentence(length):
    return " ".join(chance.choices(WORDS, k=length))


async def main():
    compiled = one_task(crew={"memory": True}).compiled
    async with Store(scratch_address()) as store:
        await prepare(store, compiled)
        users, others = LocalBackend(store, tenant="default"), 0
        governor = MemoryGovernor(store, compiled.settings.memory, ReadyVectors())
        for number in range(1000):
            await users.remember("ann", f"{sentence(1)} {number}", sentence(8))
        caller = Caller(run_id="r", tenant="default", user="ann", trace_id="0" * 32)
        gc.freeze()  # As an actor does once it has started.
        for size in (1000, 10_000):
            for other in range(others, others := size):
                await asyncio.gather(
                    *(users.remember(f"u{other}", f"k{n}", sentence(8)) for n in range(5))
                )
            times = []
            for _ in range(1010):
                asked = Recall(
                    caller=caller, definition=compiled.crew(None).digest, about=sentence(15)
                )
                began = time.perf_counter()
                recalled = await governor.handle(asked)
                times.append(1000 * (time.perf_counter() - began))
                assert (len(recalled.facts), recalled.problem) == (3, None)
            p50, p99 = (percentile(times[10:], share) for share in (0.5, 0.99))
            print(f"{size:,} other users: p50 {p50:.1f} ms, p99 {p99:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
