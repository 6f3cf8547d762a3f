"""Whether a run costs more when there are more of them, or a step when there have been more."""

import argparse
import asyncio
import itertools
import json
import tempfile
from pathlib import Path
from statistics import median

from aiohttp import web

from benchmarks.mock_model import listen, mock_model
from benchmarks.peers.contestants import OURS, started
from benchmarks.service import served
from benchmarks.workload import all_at_once, cpu_seconds, megabytes, write_project
from callsheet import AsyncClient

LONG_RUNS, SPAN = 10, 25


def runs_at_once(rounds):
    costs = {500: [], 5000: []}
    with mock_model() as (model, _), started(OURS, model, service=all_at_once(5000)) as ours:
        ours.run(500)
        for _ in range(rounds):
            for at_once, found in costs.items():
                found.append(sum(ours.run(at_once)[1].values()))
        print("MB afterwards:", dict(megabytes(ours.processes()).most_common(6)))
    return {at_once: median(found) for at_once, found in costs.items()}


async def steps_in_a_task(rounds):
    """CPU is read as the runs pass 25 steps before and after the 50th and the 500th."""
    marks = {LONG_RUNS * (step + side) for step in (50, 500) for side in (-SPAN, SPAN)}
    readings, served_so_far = [], 0

    async def chat(request):
        nonlocal served_so_far
        step = (await request.read()).count(b'"tool_call_id"')
        if (served_so_far := served_so_far + 1) in marks:
            readings.append(cpu_seconds(processes))
        call = {"name": "lookup", "arguments": json.dumps({"topic": f"t{step}"})}
        calls = [{"id": "c1", "type": "function", "function": call}]
        message = {"tool_calls": calls} if step < 510 + SPAN else {"content": "Done."}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return web.json_response({"choices": [{"message": message}], "usage": usage})

    model = {"url": f"{await listen(chat)}/v1", "name": "mock"}
    crews = {"long": {"tasks": ["writer"], "budget": {"steps": 600}}}
    with (
        tempfile.TemporaryDirectory() as folder,
        served(write_project(Path(folder), model, crews=crews)) as service,
    ):
        async with AsyncClient(service.url, service.key) as client:
            for _ in range(rounds):
                served_so_far, processes = 0, service.processes()
                runs = [client.run("long", {"topic": "t"}) for _ in range(LONG_RUNS)]
                assert {run.output for run in await asyncio.gather(*runs)} == {"Done."}
    spans = [after - before for before, after in zip(readings[::2], readings[1::2], strict=True)]
    scale = 1000 / (2 * SPAN * LONG_RUNS)
    for step, spent in zip(itertools.cycle((50, 500)), spans):
        parts = ", ".join(f"{name} {scale * each:.1f}" for name, each in spent.most_common(6))
        print(f"Around step {step}: {parts}")
    costs = [scale * each.total() for each in spans]
    return {50: median(costs[::2]), 500: median(costs[1::2])}


def show(what, costs):
    (few, less), (many, more) = costs.items()
    print(f"CPU-ms {what}: {less:.1f} at {few:,}, {more:.1f} at {many:,}: {more / less:.2f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["runs", "steps"], help="runs, steps")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if "runs" in options.parts:
        show("a run, by runs at once", runs_at_once(options.rounds))
    if "steps" in options.parts:
        show("a step, by step", asyncio.run(steps_in_a_task(options.rounds)))


if __name__ == "__main__":
    main()
