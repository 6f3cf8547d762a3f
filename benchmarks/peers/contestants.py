"""Starting each contestant in its own environment, and having it make a number of runs."""

import compileall
import contextlib
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.service import served
from benchmarks.workload import check_work, cpu_seconds, write_project
from tests.commands import ROOT

HERE = Path(__file__).parent
ENVIRONMENTS = Path.home() / ".cache/callsheet-peers"
OURS, INLINE, FLOOR = "Callsheet", "Callsheet inline", "Bare aiohttp"
SCRIPTS = {
    OURS: ["on_callsheet.py"],
    INLINE: ["on_callsheet_inline.py"],
    "LangGraph + SQLite": ["on_langgraph.py", "durable"],
    "LangGraph": ["on_langgraph.py"],
    "Pydantic AI": ["on_pydantic_ai.py"],
    "CrewAI": ["on_crewai.py"],
    FLOOR: ["on_aiohttp.py"],
}
NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "ANONYMIZED_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
}


class Contestant:
    def __init__(self, process, check, processes, began, folder):
        self._process, self._check = process, check
        self.processes, self.began, self.folder = processes, began, folder

    def run(self, at_once, gap=0):
        """Each run's seconds, and the CPU-ms a run by process."""
        before = cpu_seconds(self.processes())
        print([at_once, gap], file=self._process.stdin, flush=True)
        line = next(each for each in self._process.stdout if each.startswith("["))
        spent = cpu_seconds(self.processes()) - before
        seconds, answers = map(list, zip(*json.loads(line), strict=True))
        self._check(answers)
        return seconds, {name: 1000 * each / at_once for name, each in spent.most_common()}


def with_children(pid):
    """An inline run's Redis, and the process that keeps it up, count as its own."""
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def python_for(script):
    """Its environment has what its first lines ask for, and serves every clone."""
    folder = ENVIRONMENTS / script.stem
    command = ["uv", "sync", "-q", "--compile-bytecode", "--active", "--script", script]
    subprocess.run(command, env=os.environ | {"VIRTUAL_ENV": str(folder)}, check=True)
    return folder / "bin/python"


def own_python():
    """As a user installs it. Ray's processes would import pandas, which only the tests need."""
    folder = ENVIRONMENTS / "callsheet"
    command = ["uv", "sync", "-q", "--compile-bytecode", "--locked", "--no-dev", "--project", ROOT]
    subprocess.run(command, env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(folder)}, check=True)
    return folder / "bin/python"


def started(name, model, **settings):
    write = partial(write_project, model={"url": f"{model}/v1", "name": "mock"}, **settings)
    return launched(name, SCRIPTS[name], model, write, lambda made: check_work(model, len(made)))


@contextlib.contextmanager
def launched(name, command, url, write, check, database=list):
    """`write` makes Callsheet's project, and `database` lists more processes that count."""
    script, *options = command
    python = own_python() if name in (OURS, INLINE) else python_for(HERE / script)
    compileall.compile_dir(ROOT / "callsheet", quiet=1)  # As an installer would.
    with contextlib.ExitStack() as stack:
        folder, began = Path(stack.enter_context(tempfile.TemporaryDirectory())), time.monotonic()
        environment = os.environ | NO_TELEMETRY | {"CREWAI_STORAGE_DIR": str(folder)}
        if name in (OURS, INLINE):
            write(folder)
        if name == OURS:
            service = stack.enter_context(served(folder, python=python))
            url, environment["CALLSHEET_API_KEY"] = service.url, service.key
        process = subprocess.Popen(
            [python, HERE / script, *options, url],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        own = service.processes if name == OURS else partial(with_children, process.pid)
        yield Contestant(process, check, lambda: [*own(), *database()], began, folder)
