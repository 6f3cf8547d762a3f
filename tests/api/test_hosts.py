"""The places where people keep a Project: a web app, a notebook and a script."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys

import aiohttp
import psutil
import pytest
import uvicorn
from fastapi import FastAPI
from jupyter_client.manager import start_new_kernel

from callsheet import ToolContext, tool
from callsheet.testing import answer, call
from tests.cli.test_run_command import MODEL
from tests.desk import one_task, prompt
from tests.embedding import MODEL as EMBEDDER
from tests.model_server import eventually

HEAVY = {"ray", "numpy", "fastapi", "cel_expr_python"}
CELL = """
from callsheet import Crew, Project, Role, Task, ToolContext, tool

@tool
def note(ctx: ToolContext) -> str:
    "Take a note."
    ctx.deps.append({edit})
    return "noted"

task = Task(agent=Role("Clerk", tools=[note]), description="Take a note.")
models = {{"default": {{"url": {url!r}, "name": "m"}}}}
project = Project(models=models, crews={{"c": Crew([task])}})
assert project.run(deps=notes).status == "completed"
assert (await project.arun(deps=notes)).status == "completed"
"""
SCRIPT = """
import json, os, sys, psutil
from pydantic import BaseModel
from callsheet import Crew, Project, Role, Task

class Answer(BaseModel):
    yes: bool

task = Task(agent=Role("Judge"), description="Is the sky blue?", output=Answer)
models = {"default": {"source": sys.argv[1]}, "meaning": {"source": sys.argv[2], "engine": "embedding"}}
project = Project(models=models, memory={"embedder": "meaning"}, crews={"c": Crew([task], memory=True)})
thread = project._started()
thread.loop.call(thread.backend.remember("ann", "colour", "She likes blue."))
run = project.run(user="ann")
recalled = [each.event for each in project.trace(run.id) if each.event.type == "facts_recalled"][0]
print(json.dumps({
    "answer": type(run.parsed(Answer).yes).__name__,
    "recalled": [len(recalled.facts), recalled.problem and recalled.problem.code],
    "ray": "ray" in sys.modules,
    "offline": os.environ.get("HF_HUB_OFFLINE"),
    "processes": len(psutil.Process().children(recursive=True)),
}))
"""  # noqa: E501


async def test_a_web_app_keeps_one_project_and_awaits_200_runs_at_once(
    server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    everyone, paid = asyncio.Barrier(200), []  # Like a database's pool, it works on one loop.

    @tool(timeout=120)
    async def pay(order: str, ctx: ToolContext) -> str:
        """Pay."""
        await everyone.wait()
        paid.append((order, ctx.deps["order"], asyncio.get_running_loop()))
        return "paid"

    server.respond = lambda body: (
        answer("Done.")
        if body["messages"][-1]["role"] == "tool"
        else call("pay", order=prompt(body).split()[0])
    )
    models = {"default": {"url": server.url, "name": "m"}}
    project = one_task(pay, models=models, description="{order} is due.")

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with project:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/pay/{order}")
    async def pay_order(order: str):
        return await project.arun("main", {"order": order}, deps={"order": order})

    web = uvicorn.Server(uvicorn.Config(app, log_config=None))
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    url, orders = f"http://127.0.0.1:{listener.getsockname()[1]}", [f"o{n}" for n in range(200)]
    serving = asyncio.create_task(web.serve([listener]))
    try:
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http:
            replies = await asyncio.gather(*(http.post(f"/pay/{each}") for each in orders))
            runs = [await each.json() for each in replies]
    finally:
        web.should_exit = True
        await serving
    assert [(run["status"], run["effects"][0]["args"]["order"]) for run in runs] == [
        ("completed", each) for each in orders
    ]
    assert sorted(paid) == sorted((each, each, asyncio.get_running_loop()) for each in orders)


def test_a_notebook_runs_its_cell_again_and_gains_no_process_or_thread(server, tmp_path):
    server.by_turn(call("note"), answer("Done."))
    manager, kernel = start_new_kernel(cwd=str(tmp_path))

    def run(code, *asked):
        wanted = {each: each for each in asked}
        reply = kernel.execute(code, user_expressions=wanted, reply=True, timeout=120)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return [reply["user_expressions"][each]["data"]["text/plain"] for each in asked]

    def held():
        ours = "sum(each.name.startswith('callsheet') for each in threading.enumerate())"
        return len(process.children(recursive=True)), run("", ours)

    try:
        process = psutil.Process(int(*run("import os, sys, threading; notes = []", "os.getpid()")))
        run("from callsheet.tools import threads; threads._IDLE_SECONDS = 0.1")
        for edit in range(3):
            run(CELL.format(url=server.url, edit=edit))
            eventually(lambda: held() == (2, ["1"]))  # Redis with its keeper, and the actors' loop.
        assert run("", "notes", f"{HEAVY} & set(sys.modules)") == ["[0, 0, 1, 1, 2, 2]", "set()"]
        children = process.children(recursive=True)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    eventually(lambda: not any(map(_alive, children)))


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.model
def test_a_script_hosts_its_model_and_its_embedder(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    command = [sys.executable, "-c", SCRIPT, MODEL, EMBEDDER]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "answer": "bool",
        "recalled": [1, None],
        "ray": False,
        "offline": None,
        "processes": 2,
    }
