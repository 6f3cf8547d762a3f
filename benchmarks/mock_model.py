"""A mock OpenAI server on loopback: each role calls its tool once, and then answers.

Prints its URL. `GET /counts` tells what it has served, and resets the counts.
"""

import asyncio
import contextlib
import json
import random
import subprocess
import sys
from collections import Counter

from aiohttp import web


async def serve(least, most):
    counts, chance = Counter(), random.Random(1)

    async def chat(request):
        body = await request.json()
        await asyncio.sleep(chance.uniform(least, most))
        last = body["messages"][-1]
        if last["role"] == "tool":
            counts["answers"] += 1
            message = {"role": "assistant", "content": f"The note says {last['content']}."}
        else:
            counts["calls"] += 1
            topic = last["content"].rpartition("Topic: ")[2].split()[0]
            call = {"name": "lookup", "arguments": json.dumps({"topic": topic})}
            calls = [{"id": "c1", "type": "function", "function": call}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return web.json_response(
            {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        )

    async def tell(request):
        told = web.json_response(counts)
        counts.clear()
        return told

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/counts", tell)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=8192).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with whoever started it.


@contextlib.contextmanager
def mock_model(least=0.1, most=0.3):
    command = [sys.executable, __file__, str(least), str(most)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process.stdout.readline().strip(), process.pid


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1]), float(sys.argv[2])))
