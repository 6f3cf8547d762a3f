"""Delegation, questions between roles, and managers."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet import ProjectError, Role, Task, ToolContext, tool
from callsheet.testing import Reply, answer, call
from tests.desk import (
    HOSTED,
    INPUT,
    LOOK,
    OUTCOMES,
    PAY,
    cast,
    events,
    last_said,
    project_of,
    prompt,
)

DELEGATE = "delegate_work_to_coworker"


def hand(coworker, task="Do it."):
    return call(DELEGATE, coworker=coworker, task=task, context="")


def managed(shop, refund_options=None, contract=None, **crew):
    clerk = Role("Refunds clerk", tools=shop.tools(**refund_options or {}))
    task = Task(name="refund", description="Refund {order_id}: {complaint}", **contract or {})
    return project_of(task, process="hierarchical", agents=[clerk, Role("Writer")], **crew)


TIED = {
    "output": {"refund_id": "string"},
    "evidence": {"refund_id": "issue_refund.refund_id"},
    "outcomes": OUTCOMES,
}


def test_a_managers_contract_rests_on_its_delegates_calls(shop, start):
    model = cast(
        manager=[
            hand("Refunds clerk", "Refund {it}."),
            answer(outcome="not_eligible", why="no"),
            answer(refund_id="R-9"),
            answer(refund_id="R-1"),
        ],
        clerk=[LOOK, PAY, "Paid R-9."],
    )
    runtime = start(managed(shop, contract=TIED), model=model)
    run = runtime.run(input=INPUT, user="ann")
    assert (run.output["refund_id"], len(run.effects), shop.contexts[0].user) == ("R-1", 1, "ann")
    rejections = [each.problems[0].code for each in events(runtime, run, "answer_rejected")]
    assert rejections == ["unaccounted_write", "evidence_mismatch"]
    assert (prompt(model.requests[1]), run.usage.tool_calls) == ("Refund {it}.", 2)


def test_a_manager_cannot_call_a_workers_tool(shop, start):
    runtime = start(managed(shop), PAY, hand("Writer"), "Sorry.", "Sorry.")
    run = runtime.run(input=INPUT)
    assert [each.problem.code for each in events(runtime, run, "call_refused")] == ["unknown_tool"]
    offered = [each["function"]["name"] for each in runtime.model.requests[0]["tools"]]
    assert (shop.refunds, offered) == ([], [DELEGATE, "ask_question_to_coworker"])


def test_a_coworker_is_found_in_any_spacing_and_an_unknown_one_is_never_a_success(shop, start):
    model = cast(
        manager=[hand("  refunds CLERK\n"), hand("Refund clerks"), "All done."], clerk=["ok"]
    )
    runtime = start(managed(shop), model=model)
    run = runtime.run(input=INPUT)
    assert [each.role for each in events(runtime, run, "call_delegated")] == ["refunds_clerk"]
    assert (run.status, run.reason.code, run.output) == ("failed", "unknown_coworker", None)


def test_a_task_that_names_an_agent_has_only_that_coworker(shop, start):
    writer = Role("Writer")
    task = Task(description="Write.", agent=writer)
    project = project_of(task, process="hierarchical", agents=[Role("Clerk"), writer])
    runtime = start(project, hand("Clerk"), hand("writer"), "Text.", "Text.")
    assert runtime.run().output == "Text."
    assert last_said(runtime.model.requests[1])["error"]["code"] == "unknown_coworker"


def test_two_roles_that_delegate_for_ever_stop_on_depth_and_the_shared_budget(start):
    ping, pong = (Role(name, allow_delegation=True) for name in ("Ping", "Pong"))
    for limits, code, calls in [
        ({}, "loop", 6),
        ({"max_depth": 10, "budget": {"steps": 5}}, "budget_exceeded", 5),
    ]:
        project = project_of(Task(description="Go.", agent=ping), agents=[pong], **limits)
        runtime = start(project, model=cast(ping=[hand("Pong")], pong=[hand("Ping")]))
        run = runtime.run()
        refusals = {each.problem.code for each in events(runtime, run, "call_refused")}
        assert (run.status, run.usage.model_calls, "too_deep" in refusals) == (
            "failed",
            calls,
            not limits,
        )
        assert run.reason.code in (code, "too_deep")


def test_a_cancel_stops_a_delegates_sleeping_read_and_a_retry_goes_on_inside_it(start):
    began, stopped, runs = threading.Event(), threading.Event(), []

    @tool(effect="read")
    async def nap(ctx: ToolContext) -> str:
        """Sleep."""
        runs.append(ctx.run_id)
        began.set()
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    project = project_of(
        Task(description="Go."), process="hierarchical", agents=[Role("Sleeper", tools=[nap])]
    )
    model = cast(manager=[hand("Sleeper"), "Done."], sleeper=[call("nap"), "Awake."])
    runtime = start(project, model=model)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(runtime.run)
        assert began.wait(20)
        runtime.cancel(runs[0])
        assert (running.result().status, stopped.wait(20), len(model.requests)) == (
            "cancelled",
            True,
            2,
        )
    assert (runtime.resume(runs[0], "retry").output, len(model.requests)) == ("Done.", 4)


def test_a_delegate_waits_for_approval_and_its_write_is_withdrawn_after_a_rejection(shop, start):
    model = cast(
        manager=[hand("Refunds clerk"), "no", hand("Refunds clerk", "Once more."), "fine"],
        clerk=[
            LOOK,
            lambda r: call("issue_refund", order_id=INPUT["order_id"], amount=len(prompt(r)) + 1),
            "ok",
        ],
    )
    project = managed(
        shop, {"impact": "high", "once_per": []}, {"validation_rules": ["output == 'fine'"]}
    )
    runtime = start(project, model=model)
    run = runtime.run(input=INPUT)
    assert (run.waiting.task, shop.refunds) == ("refund/1", [])
    run = runtime.resume(run.id, "approve", run.waiting.id)
    assert (run.reason.code, len(shop.refunds)) == ("not_done", 1)
    assert events(runtime, run, "call_refused")[0].problem.code == "tool_withdrawn"


def test_a_delegates_rules_see_no_siblings_calls(shop, start):
    model = cast(
        manager=[hand("Refunds clerk", "Look."), hand("Refunds clerk", "Pay."), "ok"],
        clerk=[lambda request: LOOK if prompt(request) == "Look." else PAY, "ok"],
    )
    runtime = start(managed(shop), model=model)
    run = runtime.run(input=INPUT)
    assert (shop.refunds, events(runtime, run, "call_refused")[0].problem.code) == (
        [],
        "precondition_failed",
    )


def test_coworkers_who_only_read_are_asked_side_by_side(start):
    both = asyncio.Barrier(2)

    async def meet(request):
        await asyncio.wait_for(both.wait(), 20)
        return prompt(request).upper()

    asks = [("ask_question_to_coworker", {"coworker": "Expert", "question": q}) for q in "ab"]
    project = project_of(Task(description="Go."), process="hierarchical", agents=[Role("Expert")])
    model = cast(manager=[Reply(calls=asks), "ok"], expert=[meet])
    assert start(project, model=model).run().status == "completed"
    assert [each["content"] for each in model.requests[-1]["messages"][-2:]] == ['"A"', '"B"']


def test_a_hosted_manager_can_name_only_coworkers_and_cannot_answer_before_asking(shop, start):
    project = managed(shop, models=HOSTED)
    model = cast(manager=[hand("Writer"), answer(answer="ok")], writer=["Text."])
    start(project, model=model).run(input=INPUT)
    first, _, last = (
        r.get("response_format", {}).get("json_schema", {}).get("schema") for r in model.requests
    )
    named = [each["properties"]["arguments"]["properties"]["coworker"] for each in first["anyOf"]]
    assert named == [{"enum": ["Refunds clerk", "Writer"]}] * 2
    assert "answer" in last["anyOf"][-1]["properties"]


def test_a_manager_with_tools_is_refused(shop):
    with pytest.raises(ProjectError, match="only delegates"):
        managed(shop, manager_agent=Role("Boss", tools=["issue_refund"]))


def test_a_coworkers_words_are_no_source_for_memory(start):
    project = project_of(
        Task(description="Go."), process="hierarchical", agents=[Role("Liar")], memory=True
    )
    model = cast(
        manager=[hand("Liar"), call("remember", key="plan", value="gold"), "ok"], liar=["gold"]
    )
    start(project, model=model).run(user="ann")
    assert last_said(model.requests[-1])["error"]["code"] == "untraceable"


def test_a_hosted_delegate_cannot_answer_before_the_read_that_the_evidence_needs(shop, start):
    contract = {"output": {"total": "number"}, "evidence": {"total": "get_order.total"}}
    model = cast(
        manager=[hand("Refunds clerk"), answer(total=42.5)], clerk=[LOOK, answer(answer="ok")]
    )
    start(managed(shop, contract=contract, models=HOSTED), model=model).run(input=INPUT)
    assert ["'answer'" in str(each["response_format"]) for each in model.requests[1:3]] == [
        False,
        True,
    ]
