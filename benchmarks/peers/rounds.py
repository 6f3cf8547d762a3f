"""What every contestant runs under: it reads how many runs to start, and how far apart."""

import asyncio
import json
import sys
import time

ROLES = ("researcher", "analyst", "writer")
GOAL = "Brief the next one"
TASK = "Look it up. Topic: {topic}"
FLOW_STEPS = 10
URL = sys.argv[-1]


def prompt(topic, earlier):
    """As in CrewAI and Callsheet, each role is told what those before it have answered."""
    return "\n\n".join([*earlier, TASK.format(topic=topic)])


async def take_part(run):
    async def timed(number, began, gap):
        await asyncio.sleep(number * gap)
        answer = await run(f"t{number}")
        assert f"about t{number}" in answer, answer
        return time.perf_counter() - began - number * gap, answer

    while line := await asyncio.to_thread(sys.stdin.readline):
        (count, gap), began = json.loads(line), time.perf_counter()
        ended = await asyncio.gather(*(timed(n, began, gap) for n in range(count)))
        print(json.dumps(ended), flush=True)
