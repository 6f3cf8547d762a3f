"""Throughput by the number of model replicas.

With no arguments: a local cluster with pretend GPUs and a simulated engine.
With --address and --server: a real cluster and a real model, such as one with GPUs.
"""

import argparse
import asyncio
import contextlib
import os
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.workload import percentile
from callsheet import AsyncClient
from tests.cluster import SIMULATED, Cluster, metrics
from tests.cluster.engine import SLOTS
from tests.commands import callsheet
from tests.desk import write_project
from tests.model_server import eventually


async def saturate(url, key, at_once, seconds):
    """Runs that end in a window which begins once the first ones are through."""
    begins = time.perf_counter() + seconds / 4
    latencies, tokens = [], []

    async def send(lane):
        while (began := time.perf_counter()) < begins + seconds:
            run = await client.run(input={"n": f"{lane} {began}"})
            assert run.status == "completed", run
            if begins <= time.perf_counter() < begins + seconds:
                latencies.append(time.perf_counter() - began)
                tokens.append(run.usage.completion_tokens)

    async with AsyncClient(url, key) as client:
        await asyncio.gather(*map(send, range(at_once)))
    return len(latencies) / seconds, sum(tokens) / seconds, percentile(latencies, 0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="the cluster, as for `callsheet deploy`")
    parser.add_argument("--server", help="where its port 8100 is reached. Set CALLSHEET_API_KEY.")
    parser.add_argument("--model", default="Qwen/Qwen2.5-7B-Instruct")
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--seconds", type=int, default=30)
    options, first = parser.parse_args(), None
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.address:
            url, key, target = options.server, os.environ["CALLSHEET_API_KEY"], 32
            model = {"source": options.model, "engine": "vllm"}

            def deploy():
                return callsheet("deploy", folder, "--address", options.address, "--port", 8100)
        else:
            cluster = stack.enter_context(Cluster(head_cpus=1, gpu_nodes=max(options.replicas)))
            url, key, target, model = cluster.url, cluster.key, SLOTS, SIMULATED

            def deploy():
                return cluster.deploy(folder)

        for count in options.replicas:
            replicas = {"min": count, "max": count, "target_requests": target}
            settings = {
                "name": "benchmark",
                "models": {"default": model | {"replicas": replicas}},
                "crews": {"main": {"tasks": ["job"]}},
            }
            write_project(
                folder,
                {
                    "callsheet.yaml": yaml.safe_dump(settings),
                    "roles/writer.yaml": "role: Writer",
                    "contracts/job.yaml": "agent: writer\ndescription: 'Write on order {n}.'",
                },
            )
            assert (done := deploy()).code == 0, done.err
            eventually(
                lambda count=count: (
                    time.sleep(1) or metrics(url, key).get(("model_replicas", "default")) == count
                ),
                1800,
            )
            runs, tokens, latency = asyncio.run(
                saturate(url, key, 2 * target * count, options.seconds)
            )
            first = first or runs
            print(
                f"{count} replicas: {runs:.1f} runs and {tokens:.0f} tokens a second,",
                f"p50 {latency:.2f} s, {runs / first:.2f} times the first",
                flush=True,
            )


if __name__ == "__main__":
    main()
