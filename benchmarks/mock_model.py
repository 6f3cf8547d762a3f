"""A mock OpenAI server on loopback: each role calls its tool once, and then answers.

Prints its URL. `GET /counts` tells what it has served, and `GET /calls` gives its last six
requests with their delays. Each resets what it tells.
"""

import asyncio
import contextlib
import json
import random
import subprocess
import sys
import time
from collections import Counter, deque

from aiohttp import web


async def listen(chat, *routes):
    """Serves `chat` on a free port of loopback for as long as the loop runs, and gives its URL."""
    app = web.Application(client_max_size=0)
    app.add_routes([web.post("/v1/chat/completions", chat), *routes])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=8192).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def serve_parent(chat, *routes):
    """Prints the URL, and ends with the process that started this one."""
    print(await listen(chat, *routes), flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def serve(least, most):
    counts, chance, latest = Counter(), random.Random(1), deque(maxlen=6)

    async def chat(request):
        body = await request.json()
        await asyncio.sleep(delay := chance.uniform(least, most))
        latest.append({"body": body, "delay": delay, "at": time.time()})
        said = {each["role"]: each["content"] for each in reversed(body["messages"])}
        topic = said["user"].rpartition("Topic: ")[2].split()[0]
        if "tool" in said:
            counts["answers" if f"about {topic}" in said["tool"] else "wrong"] += 1
            message = {"role": "assistant", "content": f"The note says {said['tool']}."}
        else:
            counts["calls"] += 1
            counts["briefed"] += said["user"].count("The note says")
            call = {"name": "lookup", "arguments": json.dumps({"topic": topic})}
            calls = [{"id": "c1", "type": "function", "function": call}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        about = {"id": "c", "object": "chat.completion", "created": 1, "model": "mock"}
        return web.json_response({"choices": choices, "usage": usage, **about})

    def telling(kept, form):
        async def tell(request):
            told = web.json_response(form(kept))
            kept.clear()
            return told

        return tell

    routes = web.get("/counts", telling(counts, dict)), web.get("/calls", telling(latest, list))
    await serve_parent(chat, *routes)


@contextlib.contextmanager
def mock_model(least=0.1, most=0.3):
    command = [sys.executable, __file__, str(least), str(most)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        yield process.stdout.readline().strip(), process.pid


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1]), float(sys.argv[2])))
