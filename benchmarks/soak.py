"""Many runs through one service that archives at once. Does anything grow?"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path

import redis

from benchmarks.mock_model import mock_model
from benchmarks.service import served
from benchmarks.workload import megabytes, write_project
from callsheet import AsyncClient
from tests.cluster import metrics

TOOLS = '''from callsheet import tool


@tool(lock_on=["topic"])
def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"
'''


async def soak(command, store, total, rounds):
    async def send():
        for number in numbers:
            run = await client.run("brief", {"topic": f"t{number}"}, user=f"u{number}")
            assert (run.output, len(run.effects)) == (f'The note says "about t{number}".', 1), run

    began = time.perf_counter()
    async with AsyncClient(command.url, command.key) as client:
        for part in range(rounds):
            numbers = iter(range(part * total // rounds, (part + 1) * total // rounds))
            await asyncio.gather(*(send() for _ in range(300)))
            while (await client.runs()).runs:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            await asyncio.sleep(4)
            found = metrics(command.url, command.key)
            done = found["runs_total", "brief", "completed"]
            print(
                f"{done:.0f} runs, {time.perf_counter() - began:.0f} s:",
                f"{store.dbsize()} Redis keys in {store.info()['used_memory'] / 1e6:.1f} MB,",
                f"{sum(v for k, v in found.items() if k[0] == 'actor_coroutines'):.0f} coroutines,",
                f"MB {dict(megabytes(command.processes()))}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000)
    with mock_model(0.01, 0.03) as (url, _), tempfile.TemporaryDirectory() as folder:
        project = write_project(
            Path(folder),
            {"url": f"{url}/v1", "name": "mock"},
            archive={"after_days": 0},
            crews={"brief": {"tasks": ["writer"]}},
            service={"actors": {"max": 1}},
        )
        (project / "tools.py").write_text(TOOLS)
        with served(project) as command:
            address = json.loads((project / ".callsheet/redis/address.json").read_text())["url"]
            with redis.Redis.from_url(address) as store:
                asyncio.run(soak(command, store, parser.parse_args().runs, 5))


if __name__ == "__main__":
    main()
