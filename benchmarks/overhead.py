"""The runtime's CPU cost per run, summed over all its processes, Ray's and Redis's included."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.mock_model import mock_model
from benchmarks.workload import check_work, cpu_by_process, percentile, write_project
from callsheet import Project


async def burst(project, at_once, runs):
    slots, latencies = asyncio.Semaphore(at_once), []

    async def one(number):
        async with slots:
            began = time.perf_counter()
            run = await project.arun(input={"topic": f"t{number}"})
            latencies.append(time.perf_counter() - began)
        assert run.output == f'The note says "about t{number}".', run

    await asyncio.gather(*map(one, range(runs)))
    return latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=200)
    parser.add_argument("--runs", type=int, default=200, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    costs = []
    with (
        mock_model() as (url, mock),
        tempfile.TemporaryDirectory() as folder,
        Project.load(write_project(Path(folder), {"url": f"{url}/v1", "name": "mock"})) as project,
    ):
        asyncio.run(burst(project, 5, 5))
        check_work(url, 5)
        for _ in range(options.rounds):
            before = cpu_by_process(psutil.Process(), [mock])
            latencies = asyncio.run(burst(project, options.at_once, options.runs))
            spent = cpu_by_process(psutil.Process(), [mock]) - before
            check_work(url, options.runs)
            costs.append(1000 * spent.total() / options.runs)
            parts = ", ".join(f"{n} {1000 * s / options.runs:.1f}" for n, s in spent.most_common(7))
            print(
                f"{costs[-1]:.1f} CPU-ms a run ({parts}); "
                f"p50 {percentile(latencies, 0.5):.2f} s, p99 {percentile(latencies, 0.99):.2f} s"
            )
    print(f"Median: {statistics.median(costs):.1f} CPU-ms a run, {options.at_once} at once")


if __name__ == "__main__":
    main()
