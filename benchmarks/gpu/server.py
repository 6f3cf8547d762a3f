"""An OpenAI server in front of the mocker, which gives the time and `usage`. Words are scripted.

It tokenizes what a contestant really sends, so a prefix that changes is a cache miss. It also
checks that each prompt holds its run's request and all of its results.
"""

import asyncio
import itertools
import json
import re
import sys
from collections import Counter
from functools import cache, partial

import aiohttp
from aiohttp import web
from tokenizers import Tokenizer

from benchmarks.gpu.trial import FRONTEND, PORT, SESSION, Trial
from benchmarks.gpu.workloads import CACHE_TOKENS, noisy_seconds, text

_METRICS = (
    "# TYPE vllm:cache_config_info gauge\n"
    f'vllm:cache_config_info{{block_size="16",engine="0",num_gpu_blocks="{CACHE_TOKENS // 16}"}}'
    " 1\n"
)


class Server:
    def __init__(self, trial, session):
        self.trial, self.work, self.session, self.counts = trial, trial.work, session, Counter()
        tokenizer = Tokenizer.from_file(f"{trial.folder}/model/tokenizer.json")
        self.encode = cache(lambda part: json.dumps(tokenizer.encode(part).ids)[1:-1])
        self.text = cache(text)

    async def chat(self, replica, request):
        body = await request.json()
        messages = body["messages"]
        opening = "\n".join(m["content"] for m in messages if m["role"] in ("system", "user"))
        number = int(re.search(r"Job (\d+)\.", opening)[1])
        job, results = self.work.jobs[number], [m for m in messages if m["role"] == "tool"]
        step = len(results)
        whole = self.text(job.request, number) in opening and all(
            self.text(job.steps[at].result, number, at) in each["content"]
            for at, each in enumerate(results)
        )
        self.counts["calls" if whole else "incomplete"] += 1
        parts = [json.dumps(body["tools"])]
        for each in messages:
            calls = [call["function"] for call in each.get("tool_calls", ())]
            parts.append(f"<|im_start|>{each['role']}\n{each['content'] or calls}<|im_end|>\n")
        ids, wanted = ", ".join(map(self.encode, parts)), job.steps[step].reply
        if self.work.limitless:
            await asyncio.sleep(noisy_seconds(number, step) / self.trial.speedup)
            usage = {"prompt_tokens": ids.count(",") + 1, "completion_tokens": wanted}
        else:
            headers = {SESSION: request.headers[SESSION]} if SESSION in request.headers else {}
            usage = await self.generate(replica, ids, wanted, headers)
        details = usage.pop("prompt_tokens_details", None) or {}
        self.counts.update(usage, cached_tokens=details.get("cached_tokens") or 0)
        if "cached" in self.work.tells:
            usage["prompt_tokens_details"] = {"cached_tokens": details.get("cached_tokens") or 0}
        message = {"role": "assistant", "content": "That is all there is to tell."}
        if step + 1 < len(job.steps):
            call = {"name": "lookup", "arguments": json.dumps({"job": number, "step": step})}
            calls = [{"id": f"c{step}", "type": "function", "function": call}]
            message |= {"content": None, "tool_calls": calls}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        return web.json_response({"choices": choices, "usage": usage})

    async def generate(self, replica, ids, tokens, headers):
        asked = {"model": self.trial.models[replica], "max_tokens": tokens, "ignore_eos": True}
        data = f'{json.dumps(asked)[:-1]}, "prompt": [{ids}]}}'
        headers |= {"Content-Type": "application/json"}
        post = self.session.post(f"{FRONTEND}/v1/completions", data=data, headers=headers)
        async with post as response:
            assert response.ok, await response.text()
            usage = (await response.json())["usage"]
        kept = ("prompt_tokens", "completion_tokens", "prompt_tokens_details")
        return {name: usage.get(name) for name in kept}

    async def metrics(self, _):
        return web.Response(text=_METRICS, status=200 if "capacity" in self.work.tells else 404)

    async def tell_counts(self, _):
        return web.json_response(self.counts)


async def main(trial):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        server = Server(trial, session)
        for replica in () if trial.work.limitless else range(len(trial.models)):
            for attempt in itertools.count():  # Until the frontend has found the model.
                try:
                    await server.generate(replica, "1, 2, 3", 2, {})
                    break
                except (aiohttp.ClientError, AssertionError):
                    if attempt > 600:
                        raise
                    await asyncio.sleep(0.5)
        for replica in range(len(trial.models)):
            app = web.Application(client_max_size=10**8)
            app.router.add_post("/v1/chat/completions", partial(server.chat, replica))
            app.router.add_get("/metrics", server.metrics)
            app.router.add_get("/counts", server.tell_counts)
            await (runner := web.AppRunner(app, access_log=None)).setup()
            await web.TCPSite(runner, "127.0.0.1", PORT + replica, backlog=4096).start()
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(Trial(**json.loads(sys.argv[1]))))
