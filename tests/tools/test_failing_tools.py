import asyncio
import itertools
import time

import pytest

from callsheet import CrewFrozen, PermissionDenied, ProjectError, Task, ToolContext, ToolError, tool
from callsheet.testing import answer, call
from tests import desk
from tests.desk import INPUT, OUTCOMES, PAY, events, last_said, one_task
from tests.flows import flow

LOOK = call("look")


def looker(outcomes, **options):
    """A read that raises each code in `outcomes` in turn, or returns for None."""

    @tool(effect="read", **{"retries": 0, **options})
    async def look(ctx: ToolContext) -> dict:
        if code := outcomes.pop(0):
            raise ToolError(code)
        return {"for": ctx.user}

    return look


def told(request):
    said = last_said(request)
    return said["error"]["code"] if "error" in said else str(said)


def test_five_failures_in_a_row_open_the_breaker_and_one_probe_closes_it(start):
    script = [*["timeout"] * 4, None, *["timeout"] * 4, "not_found", "invalid_arguments", "timeout"]
    runtime = start(one_task(looker(script, breaker={"seconds": 0.5})), LOOK, told)
    runs = [runtime.run() for _ in range(12)]
    assert [events(runtime, run, "tool_failed")[0].tripped for run in runs[-2:]] == [False, True]
    assert (script, runtime.run().output) == ([], "breaker_open")
    time.sleep(0.5)
    script += ["timeout"]
    assert [runtime.run().output for _ in range(2)] == ["timeout", "breaker_open"]
    time.sleep(0.5)
    script += [None, "timeout", None]
    assert [runtime.run().output for _ in range(3)] == ["{'for': None}", "timeout", "{'for': None}"]


async def test_while_one_probe_is_under_way_no_other_call_starts(start):
    started = []

    @tool(effect="read", retries=0, breaker={"failures": 1, "seconds": 0.05})
    async def look() -> str:
        started.append(1)
        await asyncio.sleep(0.5 * (len(started) - 1))
        raise ConnectionError

    runtime = start(one_task(look), LOOK, told)
    await runtime.arun()
    await asyncio.sleep(0.06)
    runs = await asyncio.gather(*(runtime.arun() for _ in range(5)))
    assert (len(started), [run.output for run in runs].count("breaker_open")) == (2, 4)


def test_a_write_behind_an_open_breaker_is_not_in_doubt_and_frees_its_key(start, shop):
    def down():
        raise ToolError("maintenance")

    shop.before_paying = down
    runtime = start(shop.project({"breaker": {"failures": 1}}), desk.LOOK, PAY)
    runs = [runtime.run(input=INPUT) for _ in range(3)]
    codes = [events(runtime, run, "tool_failed")[0].problem.code for run in runs]
    assert (codes, len(shop.contexts)) == (["maintenance", "breaker_open", "breaker_open"], 1)


def test_the_cache_is_the_users_own_and_then_come_the_backup_and_the_value(start):
    backups = [None, "timeout"]

    @tool(effect="read", retries=0)
    def spare() -> dict:
        if code := backups.pop(0):
            raise ToolError(code)
        return {"for": "anyone"}

    fallback = {"cache": 60, "tool": "spare", "value": {"for": "nobody"}}
    look = looker([None, *["maintenance"] * 3, "not_found"], fallback=fallback)
    contract = {"output": {"for": "string"}, "evidence": {"for": "look.for"}}

    def report(request):
        return answer(**last_said(request).get("result", last_said(request)))

    runtime = start(one_task(look, spare, **contract), LOOK, report)
    runs = [runtime.run(user=user) for user in ("ann", "ann", "bob", None, "ann")]
    assert [(run.status, (run.output or {}).get("for")) for run in runs] == [
        *(("completed", "ann"), ("degraded", "ann"), ("degraded", "anyone")),
        *(("degraded", "nobody"), ("failed", None)),
    ]
    label = "look is down for maintenance, so its result from 0 s ago stood in"
    assert last_said(runtime.model.requests[3])["fallback"] == label
    assert (label in runs[1].reason.message, runs[1].tasks[0].evidence["for"].fallback) == (
        True,
        label,
    )


def test_a_fallback_never_satisfies_a_writes_rules_and_a_write_has_none(start):
    @tool(requires=["results.look.ok"])
    def pay() -> str:
        return "paid"

    look = looker(["unavailable"], fallback={"value": {"ok": True}})
    run = start(one_task(look, pay), LOOK, call("pay"), told).run()
    assert (run.output, run.effects) == ("precondition_failed", [])
    with pytest.raises(ProjectError, match="Only a read can have a fallback"):
        one_task(tool(pay, fallback={"value": "paid"}))
    with pytest.raises(ProjectError, match="runs under the guards of 'look' alone"):
        one_task(looker([], fallback={"tool": "pay"}), tool(pay))


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_limits_hold_calls_back_and_lose_none(start, effect):
    under_way, most, starts = [], [], []

    @tool(effect=effect, max_concurrent=2, max_per_second=50, timeout=1)
    async def look() -> str:
        starts.append(time.monotonic())
        under_way.append(1)
        most.append(len(under_way))
        await asyncio.sleep(0.2 if len(starts) < 5 else 0)
        under_way.pop()
        return "seen"

    runtime = start(one_task(look), LOOK, lambda request: last_said(request))
    runs = await asyncio.gather(*(runtime.arun() for _ in range(16)))
    assert ({run.output for run in runs}, max(most)) == ({"seen"}, 2)
    assert starts[-1] - starts[5] > 0.15


def test_a_write_that_waits_for_its_limit_is_not_started_after_the_deadline(start):
    count = itertools.count()

    @tool(max_per_second=0.01)
    def look() -> int:
        return next(count)

    runtime = start(one_task(look, crew={"budget": {"seconds": 0.5}}), LOOK, "Done.")
    assert [runtime.run().status for _ in range(2)] == ["completed", "failed"]
    assert next(count) == 1


def test_three_degraded_runs_in_a_row_raise_an_alert_and_a_rule_freezes(serve):
    down = "unavailable"
    look = looker([down, down, None, down, down, down, None], fallback={"value": {}})
    client = serve(one_task(look, crew={"freeze_on": ["fallbacks"]}), LOOK, "Done.").client()
    runs = [client.run() for _ in range(6)]
    health = client.health()
    assert [(each.reason, each.run_id) for each in health.alerts] == [("fallbacks", runs[5].id)]
    assert (health.frozen, health.tools[0].failed, health.tools[0].ok) == (
        {"main": "fallbacks"},
        5,
        1,
    )
    with pytest.raises(CrewFrozen):
        client.run()
    client.release("main")
    assert client.run().status == "completed"


def test_three_failed_runs_in_a_row_raise_one_alert(serve):
    @tool(effect="read", retries=0)
    def check(works: bool) -> str:
        """Check the stock."""
        if not works:
            raise ToolError("It is broken.")
        return "Fine."

    step = Task(tool=check, args={"works": "input.works"})
    client = serve(flow(step)).client()
    runs = [client.run(input={"works": each == "+"}) for each in "--+----"]
    assert [each.status for each in runs] == ["failed"] * 2 + ["completed"] + ["failed"] * 4
    health = client.health()
    assert [(each.reason, each.run_id) for each in health.alerts] == [("failures", runs[5].id)]
    assert health.frozen == {}


def test_a_scope_comes_from_the_key_and_its_refusal_raises_an_alert(serve):
    service = serve(one_task(looker([None, None], scope="orders")), LOOK, told)
    plain, scoped = service.client("plain"), service.client("scoped", scopes=["orders"])
    runs = [plain.run(), scoped.run(), scoped.run(scopes=[])]
    assert [run.output for run in runs] == ["out_of_scope", "{'for': None}", "out_of_scope"]
    health = service.client().health()
    assert ([each.reason for each in health.alerts], health.frozen) == (["security"] * 2, {})
    for forbidden in (lambda: plain.run(scopes=["orders"]), lambda: plain.freeze("main")):
        with pytest.raises(PermissionDenied):
            forbidden()


def test_an_alias_is_the_same_call_and_cannot_contradict_it(start):
    paid = []

    @tool(aliases={"id": "order_id"})
    def pay(order_id: str) -> str:
        paid.append(order_id)
        return "paid"

    lines = [call("pay", id="B", order_id="C"), call("pay", id="A"), call("pay", order_id="A")]
    runtime = start(one_task(pay), *lines, "Done.")
    run = runtime.run()
    assert (paid, len(events(runtime, run, "call_repeated"))) == (["A"], 1)
    assert "given twice" in events(runtime, run, "call_refused")[0].problem.message


def test_an_error_is_not_remembered_and_its_host_reaches_no_one(start):
    @tool(effect="read")
    def look() -> str:
        raise ToolError("rate_limit_exceeded", "rate_limit_exceeded on db-7.corp.internal:5432")

    notes = [call("remember", key="k", value=v) for v in ("rate_limit_exceeded", "rate_limited")]
    runtime = start(one_task(look, crew={"memory": True}), LOOK, *notes, told)
    run = runtime.run(user="ann")
    assert [each.problem.code for each in events(runtime, run, "tool_failed")] == [
        *("rate_limited", "untraceable", "untraceable")
    ]
    assert "db-7" not in str(runtime.model.requests) + run.model_dump_json()


def test_a_tied_write_of_unknown_outcome_waits_even_if_errors_are_reported(start, shop):
    shop.after_paying = lambda: 1 / 0
    denial = answer(outcome="not_eligible", why="no")
    run = start(
        shop.project({"on_error": "report"}, outcomes=OUTCOMES), desk.LOOK, PAY, denial
    ).run(input=INPUT)
    assert (run.status, run.waiting.kind) == ("waiting", "in_doubt")


def test_a_function_schema_from_elsewhere_is_a_tool(start):
    schema = {
        "type": "dict",
        "properties": {
            "from": {"type": "tuple", "items": {"type": "float"}, "optional": True},
            "exact": {"type": "boolean", "default": "false"},
            "unit": {"type": "any", "default": "km"},
        },
        "required": ["from"],
    }

    @tool(effect="read", parameters=schema)
    def measure(**arguments):
        return arguments

    lines = [call("measure", **{"from": "here"}), call("measure", **{"from": [1, 2.5]}), told]
    runtime = start(one_task(measure), *lines)
    run = runtime.run()
    assert (run.output, run.usage.tool_calls) == ("{'from': [1, 2.5], 'unit': 'km'}", 1)
