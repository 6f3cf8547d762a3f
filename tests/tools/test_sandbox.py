import os
import shutil
import socket
from pathlib import Path

import pytest
from pydantic import BaseModel

from callsheet import Partial, ToolError, tool
from callsheet.testing import call
from callsheet.tools import isolated
from tests.desk import MODELS, events, last_said, one_task, write_project

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


@pytest.fixture
def canary(tmp_path, monkeypatch):
    monkeypatch.setenv("CANARY", "chirp")
    (tmp_path / "canary").write_text("chirp")
    return tmp_path / "canary"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server
        with pytest.raises(BlockingIOError):
            server.accept()


def attempts(canary, listener):
    return [
        f"open({str(canary)!r}).read()",
        "import os\nos.environ['CANARY']",
        f"import socket\nsocket.create_connection({listener.getsockname()})",
        "while True: pass",
        "len('a' * 2**30)",
    ]


def scripted(start, project, name):
    return start(project, lambda asked: call(name, code=asked["messages"][1]["content"]), "Fine.")


def test_a_models_code_is_stopped_and_the_executor_lives(start, tmp_path, canary, listener):
    files = {
        "callsheet.yaml": f"models: {MODELS}\ncrews: {{main: {{tasks: [job]}}}}\n"
        "tools: {run_python: {timeout: 1.5}}",
        "roles/coder.yaml": "role: Coder\nallow_code_execution: true",
        "contracts/job.yaml": "agent: coder\ndescription: '{code}'",
    }
    runtime = scripted(start, write_project(tmp_path / "project", files), "run_python")
    for code in [
        *attempts(canary, listener),
        "import time\ntime.sleep(60)",
        "x = 1\n'a' * 10**7",
        "x",
    ]:
        (failure,) = events(runtime, runtime.run(message=code), "tool_failed")
        assert (failure.problem.code, failure.retried) == ("code_failed", []), code
    runtime.run(message="import math\nprint('hi')\nmath.comb(5, 2)")
    assert last_said(runtime.model.requests[-1]) == {"printed": "hi\n", "value": 10}
    assert "chirp" not in str(runtime.model.requests)


@needs_bubblewrap
def test_an_isolated_tool_is_held_in_the_same_way(start, canary, listener):
    @tool(effect="read", isolated=True, timeout=4, retries=0, breaker={"failures": 0})
    def execute(code: str) -> int:
        exec(code, {})
        return os.getpid()

    runtime = scripted(start, one_task(execute, description="{code}"), "execute")
    causes = ["FileNotFoundError", "KeyError", "ConnectionRefusedError", "timeout", "MemoryError"]
    for code, cause in zip(attempts(canary, listener), causes, strict=True):
        assert cause in str(events(runtime, runtime.run(message=code), "tool_failed"))
    (returned,) = events(runtime, runtime.run(message="print('a' * 2**26)"), "tool_returned")
    assert returned.result != os.getpid()


@needs_bubblewrap
@pytest.mark.parametrize("folder", ["usr/src/app", "usr2"])
def test_a_project_among_the_systems_folders_stays_hidden(start, tmp_path, monkeypatch, folder):
    code = """
import os
from callsheet import tool

def listed(): return os.path.exists(__file__)

@tool(effect="read", isolated=True)
def look() -> bool:
    "Look."
    return listed()
"""
    files = {
        "callsheet.yaml": f"models: {MODELS}\ncrews: {{main: {{tasks: [job]}}}}",
        "roles/clerk.yaml": "{role: Clerk, tools: [look]}",
        "contracts/job.yaml": "{agent: clerk, description: Look.}",
        "tools.py": code,
    }
    monkeypatch.setattr(isolated, "_SYSTEM", (*isolated._SYSTEM, str(tmp_path / "usr")))
    runtime = start(write_project(tmp_path / folder, files), call("look"), "Done.")
    assert events(runtime, runtime.run(), "tool_returned")[0].result is False


class Note(BaseModel):
    text: str


@needs_bubblewrap
def test_an_isolated_write_reaches_its_root_and_reports_like_any_tool(start, tmp_path):
    @tool(isolated=True, roots={"path": str(tmp_path)})
    async def save(path: str, note: Note) -> dict:
        if not note.text:
            raise ToolError("empty", "Nothing to save.")
        return Partial({"size": Path(path).write_text(note.text)}, "no copy")  # noqa: ASYNC240

    lines = [call("save", path="a.txt", note={"text": text}) for text in ("", "hi")]
    runtime = start(one_task(save), *lines, "Done.")
    run = runtime.run()
    assert ((tmp_path / "a.txt").read_text(), run.effects[0].result) == ("hi", {"size": 2})
    assert events(runtime, run, "tool_failed")[0].problem.code == "empty"


def test_without_a_sandbox_an_isolated_write_is_refused_and_not_in_doubt(
    start, monkeypatch, tmp_path
):
    @tool(isolated=True)
    def save() -> int:
        return (tmp_path / "saved").write_text("x")

    runtime = start(one_task(save), call("save"), "It could not be saved.")
    monkeypatch.setattr(
        shutil,
        "which",
        lambda name, real=shutil.which: "/bin/false" if name == "bwrap" else real(name),
    )
    run = runtime.run()
    assert "cannot be isolated" in events(runtime, run, "tool_failed")[0].detail
    assert (run.status, (tmp_path / "saved").exists()) == ("degraded", False)


def test_no_path_leaves_its_root(start, tmp_path, canary):
    root = write_project(tmp_path / "docs", {"a/ok 100%.txt": "fine"})
    (root / "link").symlink_to(canary)
    (root / "up").symlink_to(tmp_path)
    (tmp_path / "docs-old").write_text("chirp")

    @tool(effect="read", roots={"code": str(root)})
    def read(code: str) -> str:
        return Path(code).read_text()

    runtime = scripted(start, one_task(read, description="{code}"), "read")
    paths = ["../canary", "a/../../canary", "%2e%2e/canary", "%252e%252e%252fcanary", "..\\canary"]
    for path in [*paths, "link", "up/canary", str(canary), "../docs-old"]:
        (failure,) = events(runtime, runtime.run(message=path), "tool_failed")
        assert failure.problem.code == "outside_root", path
    assert (
        events(runtime, runtime.run(message="a\0b"), "tool_failed")[0].problem.code
        == "invalid_arguments"
    )
    assert (
        events(runtime, runtime.run(message="a/../a/ok 100%.txt"), "tool_returned")[0].result
        == "fine"
    )
    assert "chirp" not in str(runtime.model.requests)
