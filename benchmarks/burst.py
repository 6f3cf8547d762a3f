"""A burst of runs on pretend GPU nodes, from one replica: out, through, and back.

`target_requests` is out of reach, so only queued tokens can add replicas. While they go again,
each has long calls under way, and none of those may fail.
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from callsheet import AsyncClient
from tests.cluster import Cluster
from tests.cluster.engine import SimulatedEngine
from tests.desk import write_project

PROMPT_TOKENS, LONG_SECONDS, MOST = 1000, 40, 4
TOOLS = '''from callsheet import tool


@tool(effect="read")
def note(step: int, pid: int) -> str:
    """Take a note."""
    return "noted"
'''


class Engine(SimulatedEngine):
    def cache_tokens(self):
        return 20 * PROMPT_TOKENS

    async def complete(self, body):
        if any("Take your time" in each["content"] for each in body["messages"][1:2]):
            await asyncio.sleep(LONG_SECONDS)
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 20}
        return await super().complete(body) | {"usage": usage}


def project(folder):
    model = {
        "source": "simulated",
        "runtime_env": {"env_vars": {"CALLSHEET_ENGINE": "benchmarks.burst:Engine"}},
        "replicas": {"min": 1, "max": MOST, "target_requests": 1000, "idle_seconds": 20},
    }
    crews = {"main": {"tasks": ["job"]}, "slow": {"tasks": ["slow"]}}
    files = {
        "callsheet.yaml": yaml.safe_dump({"models": {"default": model}, "crews": crews}),
        "roles/worker.yaml": "role: Worker\ntools: [note]",
        "roles/thinker.yaml": "role: Thinker",
        "contracts/job.yaml": "agent: worker\ndescription: 'Work on {text}'\ngrounded: none",
        "contracts/slow.yaml": "agent: thinker\ndescription: Take your time.\ngrounded: none",
        "tools.py": TOOLS,
    }
    return write_project(folder, files)


async def burst(cluster, count):
    async def replicas():
        model = (health := await client.health()).models[0]
        running = health.replicas["default"]
        if running != seen[-1]:
            seen.append(running)
            say(f"{running} replicas, {model.admitted} runs admitted, {model.queued} queued")
        return running

    async def keep_busy():
        while seen[-1] > 1:
            slow.append(await client.run("slow"))

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s: {text}", flush=True)

    async with AsyncClient(cluster.url, cluster.key) as client:
        seen, slow, began = [0], [], time.monotonic()
        while not await replicas():  # noqa: ASYNC110
            await asyncio.sleep(1)
        began, given = time.monotonic(), {"text": "word " * 750}
        runs = asyncio.gather(*(client.run("main", given) for _ in range(count)))
        while not runs.done():
            await asyncio.wait([runs], timeout=1)
            await replicas()
        say(f"ended: {dict(Counter(run.status for run in runs.result()))}")
        busy = asyncio.gather(*(keep_busy() for _ in range(2 * MOST)))
        async with asyncio.timeout(300):
            while await replicas() > 1:  # noqa: ASYNC110
                await asyncio.sleep(1)
            await busy
    errors = cluster.metrics().get(("model_errors_total", "default"), 0)
    places = len({run.output for run in slow})
    say(f"{len(slow)} long calls on {places} replicas meanwhile; {errors:.0f} calls failed")
    assert {run.status for run in [*runs.result(), *slow]} == {"completed"}
    assert (max(seen), places > 1, errors) == (MOST, True, 0), (seen, places, errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, Cluster(head_cpus=2, gpu_nodes=MOST) as cluster:
        assert (done := cluster.deploy(project(Path(folder)))).code == 0, done.err
        asyncio.run(burst(cluster, count))


if __name__ == "__main__":
    main()
