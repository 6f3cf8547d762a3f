"""Tenants' breakers and limits, equal sources, and what a model is offered."""

import asyncio
import threading
from collections import Counter

import pytest

from callsheet import ProjectError, ToolContext, ToolError, tool
from callsheet.actors import executor
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from callsheet.testing import ScriptedModel, answer, call
from callsheet.testing.runtime import in_process_pools
from tests.desk import events, last_said, one_task
from tests.model_server import eventually
from tests.tools.test_failing_tools import LOOK, told


async def as_tenant(store, project, pools, tenant, **more):
    backend = LocalBackend(store, project.compiled, runners=pools["runner"], tenant=tenant)
    return (await backend.wait(await backend.start(Submission(**more)))).output


async def test_a_breaker_opens_for_all_only_when_several_tenants_fail_and_none_succeeds(store):
    failing = {"a"}

    @tool(effect="read", retries=0)
    def look(ctx: ToolContext) -> str:
        if ctx.tenant in failing:
            raise RuntimeError("401")
        return "seen"

    project = one_task(look)
    async with in_process_pools(store, project.compiled, ScriptedModel(LOOK, told)) as pools:

        async def outputs(tenants, **more):
            return [await as_tenant(store, project, pools, each, **more) for each in tenants]

        assert (await outputs("aaaaaab"))[4:] == ["tool_error", "breaker_open", "seen"]
        assert [(await store.health.of("look", x)).breaker for x in "ab"] == ["open", "closed"]
        failing.update("cdefg")
        await outputs("cdefg", secrets={"token": "expired"})
        assert await outputs("h") == ["seen"]
        assert await outputs("cdefgi") == ["tool_error"] * 5 + ["breaker_open"]
        assert await outputs("bia") == ["seen", "seen", "breaker_open"]


@pytest.mark.parametrize("limit", [{"max_concurrent": 1}, {"max_per_second": 25}])
async def test_a_quiet_tenant_does_not_queue_behind_a_flood(store, limit):
    order, flooded = [], asyncio.Event()
    loop = asyncio.get_running_loop()

    @tool(effect="read", **limit)
    async def look(ctx: ToolContext) -> str:
        order.append(ctx.tenant)
        if len(order) == 2:
            loop.call_soon_threadsafe(flooded.set)
        await asyncio.sleep(0.03)
        return "seen"

    project = one_task(look)
    async with in_process_pools(store, project.compiled, ScriptedModel(LOOK, told)) as pools:
        flood = asyncio.gather(*(as_tenant(store, project, pools, "loud") for _ in range(25)))
        await flooded.wait()
        await as_tenant(store, project, pools, "quiet")
        assert set(await flood) == {"seen"}
    assert order.index("quiet") < 20


def source(name, state, **options):
    @tool(effect="read", name=name, **options)
    async def find(item: str) -> dict:
        state["calls"][name] += 1
        if name in state["down"]:
            raise ToolError("unavailable")
        await asyncio.sleep(0.4 * (name == state["slow"]))
        return {"price": 5}

    return find


def test_the_best_source_is_taken_the_others_are_probed_and_rules_still_hold(start):
    state = {"calls": Counter(), "down": set(), "slow": "price"}

    @tool(requires=["args.amount == results.price.price"])
    def pay(item: str, amount: int) -> str:
        return "paid"

    price = source("price", state, alternatives=["mirror"], reread=False)
    tools = [price, source("mirror", state), pay]
    lines = [call("price", item="mug"), call("pay", item="mug", amount=5), answer(price=5)]
    contract = {"output": {"price": "integer"}, "evidence": {"price": "price.price"}}
    runtime = start(one_task(*tools, **contract), *lines)
    runs = [runtime.run() for _ in range(24)]
    assert {(run.status, len(run.effects)) for run in runs} == {("completed", 1)}
    ran = [events(runtime, run, "tool_returned")[0].via for run in runs]
    assert ran == ["price", *["mirror"] * 19, "price", *["mirror"] * 3]
    state["down"] = {"mirror"}
    first, second = (events(runtime, runtime.run(), "tool_returned")[0] for _ in range(2))
    assert (first.via, [each.code for each in first.retried]) == ("price", ["unavailable"])
    assert (second.via, second.retried, second.label) == ("price", [], None)


def equal(item: str) -> dict: ...
def other_arguments(item: int) -> dict: ...
def other_result(item: str) -> list: ...


@pytest.mark.parametrize(
    ("function", "options", "fault"),
    [
        (equal, {"effect": "write"}, "is not a read"),
        (equal, {"scope": "prices"}, "Give both the same 'scope'"),
        (equal, {"name": "mirrors"}, "Unknown tool 'mirror'"),
        (other_arguments, {}, "takes other arguments"),
        (other_result, {}, "returns something else"),
    ],
)
def test_an_alternative_has_to_be_an_equal_read(function, options, fault):
    mirror = tool(function, **{"name": "mirror", "effect": "read"} | options)
    with pytest.raises(ProjectError, match=fault):
        one_task(source("price", {}, alternatives=["mirror"]), mirror)


def test_a_tool_that_is_down_is_not_offered_until_it_may_have_recovered(start, away):
    @tool(breaker={"failures": 1})
    def pay() -> str:
        raise ToolError("maintenance")

    @tool(effect="read")
    def wait() -> str:
        away(31)
        return "waited"

    def offered(request):
        return [each["function"]["name"] for each in request["tools"]]

    plan = [call("pay")]
    runtime = start(one_task(pay, wait), lambda _: plan.pop(0) if plan else "No.", repeat_last=True)
    assert runtime.run().reason.code == "not_done"
    run = eventually(lambda: (run := runtime.run()).status == "degraded" and run)
    assert (run.reason.code, events(runtime, run, "tools_withheld")[0].tools) == (
        "tool_down",
        ["pay"],
    )
    plan += [call("wait")]
    assert runtime.run().status == "completed"
    first, second = runtime.model.requests[-2:]
    assert ("pay" in offered(first), "pay" in offered(second)) == (False, True)
    assert "pay is down" in first["messages"][-1]["content"]
    assert second["messages"][: len(first["messages"])] == first["messages"]
    assert last_said(second)["correction"][0]["message"] == "pay can be called again."


def test_no_answer_is_forced_for_want_of_a_tool_and_a_hosted_prompt_keeps_its_start(start):
    @tool(breaker={"failures": 1})
    def pay() -> dict:
        raise ToolError("maintenance")

    contract = {"output": {"id": "string"}, "evidence": {"id": "pay.id"}, "outcomes": {"none": {}}}
    plan, none = [answer(tool="pay", arguments={})], answer(outcome="none")
    project = one_task(pay, models={"default": {"source": "some/model"}}, **contract)
    runtime = start(project, lambda _: plan.pop() if plan else none, none, skip_forced=True)
    runtime.run()
    run = eventually(lambda: events(runtime, run := runtime.run(), "tools_withheld") and run)
    assert (run.status, run.reason.code, run.usage.model_calls) == ("degraded", "tool_down", 1)
    first, last = ({**runtime.model.requests[n]} for n in (0, -1))
    assert first.pop("messages")[0] == last.pop("messages")[0]
    assert ("'pay'" in str(first), "'pay'" in str(last)) == (True, False)


def test_a_write_that_never_returns_can_be_cancelled_and_erased(serve, monkeypatch):
    monkeypatch.setattr(executor, "_LEAST_LATE_SECONDS", 0)
    never, calls = threading.Event(), []

    @tool(timeout=0.05, once_per=["order"])
    def pay(order: str) -> None:
        calls.append(order)
        never.wait()

    client = serve(one_task(pay), call("pay", order="A")).client()
    run = client.run(user="ann")
    assert run.waiting.kind == "in_doubt"
    client.cancel(run.id)
    run = eventually(lambda: (now := client.get(run.id)).status == "cancelled" and now)
    assert [(each.tool, each.reason.code) for each in run.not_done] == [("pay", "outcome_unknown")]
    assert client.erase("ann").runs == 1
    client.run(user="bo")
    never.set()
    assert calls == ["A"]
