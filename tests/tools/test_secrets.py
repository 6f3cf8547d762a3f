"""A run's secrets reach its tools, and nothing else."""

from urllib.parse import quote

import pytest
import redis

from callsheet import Crew, Project, Role, Task, ToolContext, ToolError, tool
from callsheet.base.errors import InvalidInput, PermissionDenied
from callsheet.cli.common import secrets_from
from callsheet.testing import call
from tests.desk import MODELS, last_said

TOKEN = "ann/+" + "t0k3n" * 600  # Longer than any message that is cut short.
ANNS = {"token": TOKEN}


@pytest.fixture
def seen():
    return []


@pytest.fixture
def project(seen):
    def found(ctx: ToolContext):
        seen.append(dict(ctx.secrets))
        return {"paid_as": ctx.secrets["token"]}

    @tool(effect="read", retries=0)
    def look(how: str, ctx: ToolContext):
        """Look."""
        seen.append(dict(ctx.secrets))
        said = f"{ctx} {ctx.secrets} ?t={quote(ctx.secrets.get('token', ''), safe='')}"
        if how == "raise":
            raise ValueError(said)
        if how == "refuse":
            raise ToolError(said, said)
        return {
            "said": said,
            "odd": float("nan") if how == "odd" else 1,
            ctx.secrets.get("token", "none"): "10 pins",
        }

    @tool(impact="high", reconcile=found)
    def pay(ctx: ToolContext):
        """Pay."""
        seen.append(dict(ctx.secrets))
        raise TimeoutError

    task = Task(description="Go.", agent=Role("Worker", tools=[look, pay]))
    return Project(models=MODELS, crews={"main": Crew([task])})


def stored(service):
    with redis.from_url(service.address.url) as client:
        read = {b"hash": client.hgetall, b"list": lambda key: client.lrange(key, 0, -1)}
        keys = client.keys(f"*{service.address.project}*")
        return str([read.get(client.type(key), str)(key) for key in keys])


@pytest.mark.parametrize("how", ["return", "odd", "raise", "refuse"])
def test_what_a_tool_lets_slip_reaches_no_model_trace_or_other_run(project, seen, start, how):
    runtime = start(project, call("look", how=how), "ok")
    run = runtime.run(secrets=ANNS)
    runtime.run()
    assert seen == [ANNS, {}]
    assert "t0k3n" not in str([run, runtime.trace(run.id), runtime.model.requests])


def test_a_short_secret_is_hidden_only_as_a_whole_word(project, start):
    runtime = start(project, call("look", how="return"), "ok")
    runtime.run(secrets={"token": "pin"})
    assert last_said(runtime.model.requests[-1])["***"] == "10 pins"


def test_they_are_stored_encrypted_outlast_a_wait_and_go_when_the_run_ends(project, seen, serve):
    service = serve(project, call("pay"), "Paid.")
    client = service.client()
    run = client.run(secrets=ANNS | {"other": "kept"})
    assert ("t0k3n" in stored(service), "b'secrets'" in stored(service)) == (False, True)
    fresh = {"token": "a-fresh-one"}
    approver = service.client("boss", rights=["approve"])
    with pytest.raises(PermissionDenied, match="'run'"):
        approver.resume(run.id, "approve", run.waiting.id, secrets=fresh)
    client.resume(run.id, "approve", run.waiting.id, secrets=fresh)
    assert [each.result for each in client.wait(run.id).effects] == [{"paid_as": "***"}]
    assert seen == [fresh | {"other": "kept"}] * 2  # The write, and its reconcile.
    assert not any(each in stored(service) for each in ("a-fresh-one", "b'secrets'"))


def test_a_run_that_has_ended_is_tried_again_only_with_its_secrets(project, seen, start):
    runtime = start(project, call("pay"), call("pay"), "Paid.")
    run = runtime.cancel(runtime.run(secrets=ANNS).id)
    with pytest.raises(InvalidInput, match=r"secrets \(token\) were deleted"):
        runtime.resume(run.id, "retry")
    waiting = runtime.resume(run.id, "retry", secrets=ANNS).waiting
    runtime.resume(run.id, "approve", waiting.id)
    assert seen[0] == ANNS


def test_an_error_about_a_secret_does_not_show_it(project, start, monkeypatch):
    with pytest.raises(InvalidInput, match=r"secrets\.token") as raised:
        start(project).run(secrets={"token": TOKEN * 10})
    assert "t0k3n" not in str(raised.value)
    monkeypatch.setenv("hub", "x")
    assert secrets_from(["hub", "b=c=d"]) == {"hub": "x", "b": "c=d"}
    with pytest.raises(InvalidInput, match="empty") as raised:
        secrets_from([TOKEN])
    assert "t0k3n" not in str(raised.value)
