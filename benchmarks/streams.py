"""Streams through `callsheet serve`: what it adds to a lone first sentence, and many at once.

A mock server writes ten sentences, a word every 25 ms. The role has a write, so that the auditor
checks every sentence. What is added is the time from the request to the first sentence, less that
of asking the mock directly.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.mock_model import serve_parent
from benchmarks.service import served
from benchmarks.workload import cpu_seconds, percentile
from callsheet import AsyncClient
from tests.desk import write_project

WORD_SECONDS = 0.025
TOOLS = '''from callsheet import tool

@tool
def cancel_order(order_id: str) -> dict:
    """Cancel an order."""
    return {"cancelled": order_id}
'''


def answer_to(name):
    count = 1 if name == "lone" else 9
    return f"Hello {name}, I can help with that." + " Most of our orders ship in 2 days." * count


async def mock():
    async def chat(request):
        name = (await request.json())["messages"][-1]["content"].rpartition("I am ")[2].split()[0]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for index, word in enumerate(answer_to(name).split()):
            await asyncio.sleep(WORD_SECONDS)
            chunk = {"choices": [{"delta": {"content": " " * bool(index) + word}}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response

    await serve_parent(chat)


async def over_openai(session, url, name):
    body = {
        "model": "desk",
        "stream": True,
        "messages": [{"role": "user", "content": f"I am {name}"}],
    }
    async with session.post(f"{url}/v1/chat/completions", json=body) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                yield json.loads(line[5:])["choices"][0]["delta"].get("content", "")


async def timed(texts, name, until="that."):
    """Seconds to the first sentence, how many pieces came, and whether they make the answer."""
    began, first, said = time.perf_counter(), None, []
    async for text in texts:
        said += filter(None, [str(text)])
        first = first or (until in "".join(said) and time.perf_counter() - began)
    return first, len(said), "".join(said) == answer_to(name)


async def measure(command, model, rounds, count):
    options = {"headers": {"Authorization": f"Bearer {command.key}"}}
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), **options) as session,
        AsyncClient(command.url, command.key, patience=0) as client,
    ):
        ways = {
            "/v1/chat/completions": lambda name: over_openai(session, command.url, name),
            "AsyncClient.stream": lambda name: client.stream("desk", message=f"I am {name}"),
        }
        for label, way in ways.items():
            added = []
            for _ in range(rounds + 3):  # The first three warm it up.
                direct, *_ = await timed(over_openai(session, model, "lone"), "lone")
                first, _, right = await timed(way("lone"), "lone")
                assert right
                added.append(1000 * (first - direct))
            median, worst = statistics.median(added[3:]), percentile(added[3:], 0.9)
            print(f"{label}, alone: {median:.0f} ms added at the median, {worst:.0f} at p90")
        for label, way in ways.items():
            before, began = cpu_seconds(command.processes()).total(), time.perf_counter()
            names = [f"user{chr(97 + n % 26) * (1 + n // 26)}" for n in range(count)]
            results = await asyncio.gather(*(timed(way(name), name) for name in names))
            took = time.perf_counter() - began
            firsts, pieces, right = zip(*results, strict=True)
            cost = 1000 * (cpu_seconds(command.processes()).total() - before) / count
            print(
                f"{label}, {count} at once: {sum(right)} right in {took:.1f} s,",
                f"first sentence after {statistics.median(firsts):.1f} s at the median,",
                f"{statistics.mean(pieces):.1f} pieces and {cost:.0f} CPU-ms each",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inline", action="store_true")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--streams", type=int, default=500)
    given, pipes = parser.parse_args(), dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    start = "import asyncio, benchmarks.streams as s; asyncio.run(s.mock())"
    with (
        subprocess.Popen([sys.executable, "-c", start], text=True, **pipes) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        url = server.stdout.readline().strip()
        settings = {
            "models": {"default": {"url": f"{url}/v1", "name": "mock"}},
            "crews": {"desk": {"tasks": ["talk"]}},
            "service": {"actors": {"max": 1}},
        }
        files = {
            "callsheet.yaml": json.dumps(settings),
            "roles/clerk.yaml": "role: Clerk\ntools: [cancel_order]",
            "contracts/talk.yaml": "agent: clerk\ndescription: '{text}'",
            "tools.py": TOOLS,
        }
        with served(write_project(Path(folder), files), *["--inline"] * given.inline) as command:
            asyncio.run(measure(command, url, given.rounds, given.streams))


if __name__ == "__main__":
    main()
