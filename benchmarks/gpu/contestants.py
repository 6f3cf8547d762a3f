"""Each gives a function that makes one run."""

import asyncio
import contextlib
import json

import aiohttp

from benchmarks.gpu.trial import FRONTEND, SESSION, THUNDER
from benchmarks.gpu.workloads import text

_ARGUMENTS = {"job": {"type": "integer"}, "step": {"type": "integer"}}
_LOOKUP = {
    "name": "lookup",
    "description": "Look the next thing up.",
    "parameters": {"type": "object", "properties": _ARGUMENTS, "required": list(_ARGUMENTS)},
}


async def _look_up(trial, job, step):
    scripted = trial.work.jobs[job].steps[step]
    await asyncio.sleep(scripted.tool_seconds / trial.speedup)
    return text(scripted.result, job, step)


@contextlib.asynccontextmanager
async def callsheet(trial):
    """In this process. Only the budget is not the default, since some of the runs are long."""
    from callsheet import Crew, Project, Role, Task, tool

    @tool(effect="read")
    async def lookup(job: int, step: int) -> str:
        """Look the next thing up."""
        return await _look_up(trial, job, step)

    async def run(number, job):
        given = {"job": number, "request": text(job.request, number)}
        chat = {"user": f"u{number}", "conversation": "c"} if job.chat else {}
        ended = await project.arun("work", given, **chat)
        assert ended.status == "completed", ended.reason

    role = Role("Clerk", backstory=text(trial.work.system), tools=[lookup])
    task = Task(agent=role, description="Job {job}. {request}")
    url = trial.urls if len(trial.urls) > 1 else trial.urls[0]
    async with Project(
        models={"default": {"url": url, "name": "m"}},
        crews={"work": Crew([task], budget={"steps": 100, "tokens": 5_000_000})},
    ) as project:
        await asyncio.to_thread(project.runs)  # Its Redis starts before the clock does.
        yield run


@contextlib.asynccontextmanager
async def bare_loop(trial):
    """A run stays on one URL. With a cap, each URL has that many lanes, and runs take any."""
    lanes = asyncio.Queue()
    for _ in range(trial.cap or len(trial.work.jobs)):
        for url in trial.urls:
            lanes.put_nowait(url)

    async def run(number, job):
        url = await lanes.get()
        headers = {SESSION: f"run-{number}"} if trial.contestant == THUNDER else {}
        messages = [
            {"role": "system", "content": text(trial.work.system)},
            {"role": "user", "content": f"Job {number}. {text(job.request, number)}"},
        ]
        body = {"messages": messages, "tools": [{"type": "function", "function": _LOOKUP}]}
        while True:
            async with session.post(f"{url}/chat/completions", json=body, headers=headers) as got:
                reply = (await got.json())["choices"][0]["message"]
            if not (calls := reply.get("tool_calls")):
                break
            result = await _look_up(trial, **json.loads(calls[0]["function"]["arguments"]))
            messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
        if headers:  # It frees the run's place, and reaches no model.
            last = {"model": "m0", "prompt": [1], "max_tokens": 1}
            headers["x-dynamo-session-final"] = "true"
            async with session.post(f"{FRONTEND}/v1/completions", json=last, headers=headers):
                pass
        lanes.put_nowait(url)

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        yield run
