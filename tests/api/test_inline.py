"""`Project.run` in the caller's process, on the project's own durable Redis."""

import asyncio
import gc
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from callsheet import (
    Conflict,
    Crew,
    InvalidInput,
    Project,
    ProjectError,
    Role,
    Task,
    ToolContext,
    Unavailable,
    tool,
)
from callsheet.api.project import BaseProject
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from callsheet.testing import Reply, ScriptedModel, answer, call
from callsheet.tools.caller import CALLER, InlineCaller
from tests.desk import INPUT, LOOK, MODELS, PAID, PAY, REPORT, cast, events, one_task
from tests.model_server import eventually
from tests.served import Service


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def models(server):
    return {"default": {"url": server.url, "name": "m"}}


@pytest.fixture
def service_beside():
    """A service that works the queue of a project's own Redis."""
    started = []

    def start(project: BaseProject, model):
        started.append(Service(project.compiled, model, project._started().backend.store.address))
        started[-1].store.queue.lease_seconds = 0.2
        started[-1].project = project  # Its Redis has to outlast the service.
        return started[-1]

    yield start
    for service in started:
        service.close()


def test_tools_and_hooks_get_the_very_object_and_nothing_stores_it(server, models, tmp_path):
    deps, seen = {"password": "hunter2-of-the-shop", "lock": threading.Lock()}, []

    @tool
    def pay(ctx: ToolContext) -> str:
        """Pay."""
        seen.append((os.getpid(), ctx.deps is deps, "hunter2" in repr(ctx)))
        return "paid"

    def guard(value, ctx):
        return ctx.deps is deps

    server.by_turn(call("pay"), answer("Done."))
    with one_task(pay, models=models, guardrail=guard) as project:
        assert project.run(deps=deps).status == "completed"
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert seen == [(os.getpid(), True, False)]
    assert (b"run_ended" in stored, b"hunter2" in stored) == (True, False)


def test_deps_are_refused_where_tools_run_elsewhere():
    crews = {"main": Crew([Task(agent=Role("Worker"), description="Do the job.")])}
    project = Project(models=MODELS, crews=crews, ray=True)
    with pytest.raises(InvalidInput, match="ray=False"):
        project.run(deps=[])


def test_what_a_tool_does_to_its_arguments_changes_no_record(start):
    @tool
    def ship(parcel: dict) -> str:
        """Ship."""
        parcel["items"].append("smuggled")
        return "shipped"

    runtime = start(one_task(ship), call("ship", parcel={"items": ["mug"]}), "Done.")
    assert runtime.run().effects[0].args == {"parcel": {"items": ["mug"]}}
    assert "smuggled" not in str(runtime.model.requests)


def test_an_isolated_tool_gets_no_deps(start):
    @tool(effect="read", isolated=True)
    def peek(ctx: ToolContext) -> dict:
        """Look."""
        return {"deps": ctx.deps}

    runtime = start(one_task(peek), call("peek"), "Done.")
    run = runtime.run(deps="the-password")
    assert events(runtime, run, "tool_returned")[0].result == {"deps": None}


def test_a_run_with_deps_goes_on_only_with_deps(start, shop, service_beside):
    script = cast(clerk=[LOOK, PAY, REPORT])
    runtime = start(shop.project({"impact": "high"}), model=script)
    client = service_beside(runtime, script).client()
    run = runtime.run(None, INPUT, deps="first")
    with pytest.raises(InvalidInput, match="begun with `deps`"):
        runtime.resume(run.id, "approve", run.waiting.id)
    assert client.get(run.id).waiting == run.waiting  # The decision was not taken.
    client.resume(run.id, "approve", run.waiting.id)
    assert client.run(None, INPUT).status == "waiting"  # The service has worked its queue since.
    with pytest.raises(InvalidInput, match="begun with `deps`"):
        runtime.resume(run.id)
    assert (client.get(run.id).status, shop.refunds) == ("queued", [])
    assert runtime.resume(run.id, deps="second").output == PAID
    assert [each.deps for each in shop.contexts] == ["second"]


def test_a_service_finishes_a_run_that_was_begun_inline(start, shop, service_beside):
    script = cast(clerk=[LOOK, PAY, REPORT])
    runtime = start(shop.project({"impact": "high"}), model=script)
    run, client = runtime.run(None, INPUT), service_beside(runtime, script).client()
    client.resume(run.id, "approve", run.waiting.id)
    assert (client.wait(run.id).output, len(shop.lookups)) == (PAID, 2)


def test_of_the_runs_that_a_dead_process_left_a_service_takes_those_without_deps(
    start, service_beside
):
    runtime = start(one_task(), "Done.")
    thread = runtime._started()
    thread.backend.store.queue.lease_seconds = 0.1

    async def abandon(deps):
        CALLER.set(InlineCaller(deps))
        return await thread.backend.start(Submission(user="ann", conversation="c"))

    with_deps, without = (thread.loop.call(abandon(each)) for each in ("shop", None))
    client = service_beside(runtime, ScriptedModel("Done.")).client()
    assert client.wait(without).status == "completed"  # Though it is behind in their conversation.
    assert (client.get(with_deps).status, len(client.trace(with_deps))) == ("queued", 1)
    assert client.cancel(with_deps).status == "cancelled"


def test_a_wait_with_deps_outlasts_its_timer_until_its_own_program_comes(
    start, shop, service_beside
):
    script = cast(clerk=[LOOK, PAY, REPORT])
    runtime = start(shop.project({"impact": "high"}, crew={"wait_seconds": 0.3}), model=script)
    client = service_beside(runtime, script).client()
    run, other = runtime.run(None, INPUT, deps=shop), runtime.run(None, INPUT)
    eventually(lambda: client.get(other.id).status not in ("waiting", "queued", "running"))
    assert client.get(run.id).status == "waiting"
    assert runtime.resume(run.id, deps=shop).status == client.get(other.id).status


def test_it_takes_only_its_own_runs(start):
    runtime = start(one_task(), "Done.")
    thread = runtime._started()
    others = LocalBackend(thread.backend.store, runtime.compiled)
    queued = thread.loop.call(others.start(Submission()))
    assert runtime.run().status == "completed"
    assert len(runtime.trace(queued)) == 1


def test_closing_sees_a_write_through_and_the_run_can_be_resumed(server, models, shop):
    server.by_turn(LOOK, PAY, REPORT)
    shop.before_paying = lambda: time.sleep(0.3)
    with shop.project(models=models) as project, ThreadPoolExecutor() as threads:
        running = threads.submit(project.run, None, INPUT)
        run_id = eventually(lambda: shop.contexts)[0].run_id
        project.close()
        with pytest.raises(Unavailable, match=f"Run {run_id} can be resumed"):
            running.result()
        assert project.resume(run_id).output == PAID
    assert (len(shop.contexts), len(server.requests)) == (1, 3)


async def test_cancelling_the_caller_cancels_the_run(server, models):
    server.respond, seen = lambda _: Reply(content="Late.", delay=60), []
    async with one_task(models=models) as project:
        running = asyncio.create_task(project.arun(deps=1, on_event=seen.append))
        await asyncio.to_thread(eventually, lambda: server.requests)
        running.cancel()
        await asyncio.wait([running])
    assert (running.cancelled(), seen[-1].event.status) == (True, "cancelled")


def test_a_project_that_is_dropped_stops_what_it_started(models, tmp_path):
    before = set(threading.enumerate())
    assert one_task(models=models).run().status == "completed"
    gc.collect()
    eventually(lambda: not (tmp_path / ".callsheet/redis/address.json").exists())
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_starts_actors_of_its_own(models):
    with one_task(models=models) as project:
        project.run()
        worker = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(project.run().status != "completed"), daemon=True
        )
        worker.start()
        worker.join(30)
        assert (worker.exitcode, project.run().status) == (0, "completed")


def test_a_model_that_cannot_load_fails_the_run(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("junk")
    with one_task(models={"default": {"source": str(tmp_path)}}) as project:
        run = project.run()
        assert (run.status, run.reason.code) == ("failed", "model_unavailable")
        assert events(project, run, "model_failed")[0].detail


def test_vllm_is_refused_with_the_way_to_get_it():
    with pytest.raises(Unavailable, match="ray=True"):
        one_task(models={"default": {"source": "a/b", "engine": "vllm"}}).run()


class Stock(BaseModel):
    count: int
    due: date

    @field_validator("count")
    @classmethod
    def _whole_boxes(cls, count):
        assert count % 6 == 0, "count whole boxes"
        return count


def test_a_model_class_is_the_contract_and_reads_the_output(start):
    lines = answer(count=5, due="2030-01-02"), answer(count=12, due="2030-01-02")
    run = start(one_task(output=Stock), *lines).run()
    assert (run.parsed(Stock), run.usage.model_calls) == (Stock(count=12, due=date(2030, 1, 2)), 2)


def test_an_output_that_is_no_such_model_says_why(start, shop):
    with pytest.raises(InvalidInput, match=r"no Stock\. output\.due: Field required"):
        start(one_task(output={"count": "integer"}), answer(count=6)).run().parsed(Stock)
    with pytest.raises(Conflict, match="waiting, and has no output"):
        start(shop.project({"impact": "high"}), LOOK, PAY).run(None, INPUT).parsed(Stock)
    with pytest.raises(ProjectError, match="not a pydantic model"):
        one_task(output=dict)


def test_the_next_turn_does_not_repeat_the_write_of_a_program_that_was_killed(
    server, models, tmp_path
):
    ledger = tmp_path / "ledger"

    @tool
    def pay(order_id: str) -> str:
        """Pay."""
        with ledger.open("a") as file:
            print(order_id, file=file)
        if os.getpid() != ours:
            os._exit(9)
        return "paid"

    def turn():
        return project.run(message="Pay ORD-1.", conversation="c")

    server.by_turn(call("pay", order_id="ORD-1"), answer("Noted."))
    ours = os.getpid()
    with one_task(pay, models=models) as project:
        assert project.runs().runs == []  # Its Redis is up from here on.
        (child := multiprocessing.get_context("fork").Process(target=turn)).start()
        child.join()
        [left] = project.runs(status="running").runs
        run = turn()
        assert (run.status, run.not_done[0].reason.code) == ("degraded", "outcome_unknown")
        assert (ledger.read_text(), project.get(left.id).status) == ("ORD-1\n", "running")
