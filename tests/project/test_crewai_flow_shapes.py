"""The same flows in real CrewAI and in Callsheet, against one scripted server."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

from callsheet import Project
from callsheet.project.crewai import library
from callsheet.project.crewai.flows import intercepts
from callsheet.testing import Reply, Runtime
from tests.conftest import ModelServer
from tests.models.test_url_models import OverHttp
from tests.project.test_crewai_differential import observed, respond
from tests.project.test_crewai_python import pytestmark  # noqa: F401

FOLDER = Path(__file__).with_name("flow_shapes")
TYPED = ["fine", "please say more", "Approved", "Ann", "Bob"]


def respond_or_classify(body):
    if "TASK-" in (text := json.dumps(body["messages"])):
        return respond(body)
    return Reply(content=json.dumps({"outcome": "revise" if "say more" in text else "approved"}))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with contextlib.closing(ModelServer()) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        for name, value in {"BASE_URL": server.url, "API_KEY": "not-a-real-key"}.items():
            patch.setenv(f"OPENAI_{name}", value)
        patch.setenv("MODEL", "openai/gpt-4o")
        server.respond, project = respond_or_classify, Project.load(FOLDER)
        intercepts.install()
        models = {name: OverHttp(spec) for name, spec in project.compiled.models.items()}
        with Runtime(project, models) as runtime:
            yield server, runtime, sys.modules["shapes"]


def tasks_in(server):
    requests, server.requests = server.requests, []
    return (
        sorted(observed(each for each in requests if "TASK-" in json.dumps(each["messages"])))
        if requests
        else []
    )


@pytest.mark.parametrize(
    "name",
    [
        *("Chain", "Typed", "Joins", "Routes", "Loops", "Race", "Feedback"),
        *("Declared", "Inline", "Together", "Declaration"),
    ],
)
def test_a_flow_does_the_same_here(name, both, monkeypatch):
    server, runtime, module = both
    given = {"topic": "tea", "crewai_trigger_payload": {"by": "mail"}}
    with monkeypatch.context() as patch:
        typed = iter(TYPED)
        patch.setattr("builtins.input", lambda *_: next(typed))
        flow = getattr(module, name, library.crewai().Flow)
        is_class = name != "Declaration"
        flow = flow() if is_class else flow.from_declaration(path=FOLDER / "flow.yaml")
        result = flow.kickoff(dict(given))
    their_log, their_tasks = list(module.LOG), tasks_in(server)
    module.LOG.clear()

    run, typed = runtime.run(name.lower(), given), iter(TYPED)
    while run.waiting:
        run = runtime.resume(run.id, "answer", run.waiting.id, text=next(typed))
    our_log = list(module.LOG)
    module.LOG.clear()

    assert run.status == ("degraded" if name == "Race" else "completed"), run.reason
    order = sorted if name in ("Joins", "Race") else list  # CrewAI starts these in threads.
    assert order(our_log) == order(their_log)
    assert tasks_in(server) == their_tasks
    assert run.output == (result.model_dump() if name == "Inline" else result)
