"""Async, conditional, mapped and planned tasks, and calls side by side."""

import asyncio
import threading

import pytest

from callsheet import ProjectError, Role, Task, tool
from callsheet.testing import Reply, answer, call, fail
from tests.desk import cast, events, one_task, project_of, prompt

WORKER = Role("Worker")


def task(name, agent=WORKER, **contract):
    return Task(name=name, agent=agent, description=name, **contract)


def own_line(request):
    """A task's description comes before its context, and a step's part of it after."""
    lines = prompt(request).splitlines()
    return lines[-1] if "The whole task" in lines[0] else lines[0]


def echo(request):
    return f"<{own_line(request)}>"


def meeting(size):
    barrier = asyncio.Barrier(size)

    async def meet(request):
        await asyncio.wait_for(barrier.wait(), 20)
        return echo(request)

    return meet


def prompts(model):
    return {own_line(each): prompt(each) for each in model.requests}


def test_async_tasks_run_side_by_side_and_the_next_plain_one_waits(start):
    pair = [task(name, Role(f"Pair {name}"), async_execution=True) for name in "bc"]
    model = cast(worker=[echo], pair=[meeting(2)])
    assert start(project_of(task("a"), *pair, task("d")), model=model).run().output == "<d>"
    assert prompts(model)["b"] == "b"
    assert all(f"<{name}>" in prompts(model)["d"] for name in "abc")


def test_reads_run_side_by_side_and_writes_in_order(start):
    both, log = threading.Barrier(2), []

    @tool(effect="read")
    def look(n: int) -> int:
        """Look."""
        both.wait(20)
        log.append("look")
        return n

    @tool
    async def put(n: int) -> int:
        """Put."""
        await asyncio.sleep(0.05 / n)
        log.append(n)
        return n

    names = ["look", "look", "put", "put", "look", "look"]
    runtime = start(
        one_task(look, put), Reply(calls=[(t, {"n": n}) for n, t in enumerate(names)]), "ok"
    )
    assert (runtime.run().status, log) == ("completed", ["look", "look", 2, 3, "look", "look"])
    assert [m["content"] for m in runtime.model.requests[1]["messages"][-6:]] == list("012345")


def test_two_tasks_that_propose_one_write_at_once_make_it_once(start):
    sent = []

    @tool(impact="high")
    def send(text: str) -> int:
        """Send."""
        sent.append(text)
        return 1

    role = Role("Worker", tools=[send])
    project = project_of(*(task(name, role, async_execution=True) for name in "ab"))
    runtime = start(project, model=cast(worker=[call("send", text="hi"), "ok"]))
    run = runtime.run()
    assert (runtime.resume(run.id, "approve", run.waiting.id).status, sent) == ("completed", ["hi"])


def test_a_person_is_asked_once_the_other_branches_have_come_as_far_as_they_can(start):
    slow = task("slow", Role("Slow"), async_execution=True)
    project = project_of(task("a", async_execution=True, human_input=True), slow)
    model = cast(worker=[echo], slow=[Reply(content="late", delay=0.1)])
    run = start(project, model=model).run()
    assert ([each.status for each in run.tasks], len(model.requests)) == (
        ["waiting", "completed"],
        2,
    )


@pytest.mark.parametrize(
    ("condition", "status", "output"),
    [
        ("previous == '<a>'", "completed", "<b>"),
        ("context.a.contains('z')", "skipped", "<a>"),
        (lambda previous: previous != "<a>", "skipped", "<a>"),
        ("previous.missing", "pending", None),
        (lambda previous: 1 / 0, "pending", None),
        (lambda previous: "no", "pending", None),
    ],
)
def test_a_condition_runs_or_skips_a_task_and_one_without_a_value_fails(
    start, condition, status, output
):
    run = start(project_of(task("a"), task("b", condition=condition)), echo, echo).run()
    assert (run.tasks[1].status, run.output) == (status, output)


def test_a_task_is_mapped_over_a_list_a_few_items_at_a_time(start):
    @tool(effect="read", requires=["args.city == input.item"])
    def weather(city: str) -> dict:
        """Weather."""
        return {"degrees": len(city)}

    async def look(request):
        await meet(request)
        return call("weather", city=prompt(request).split()[-1])

    meet, cities = meeting(2), ["Rome", "Paris", "Lisbon", "Ulm"] * 10
    first = task("cities", output={"names": "array"})
    each = Task(
        name="each",
        agent=Role("Watcher", tools=[weather]),
        description="In {item}",
        for_each="context.cities.names",
        output={"degrees": "integer"},
        evidence={"degrees": "weather.degrees"},
    )
    model = cast(
        worker=[answer(names=cities)], watcher=[look, lambda r: r["messages"][-1]["content"]]
    )
    run = start(project_of(first, each, parallel=2), model=model).run()
    assert run.output == [{"degrees": len(city)} for city in cities]
    assert run.tasks[1].evidence["39.degrees"].value == 3


@pytest.mark.parametrize(("items", "output"), [([], []), ("abc", None), ([0] * 10_001, None)])
def test_an_empty_list_maps_to_nothing_and_a_non_list_fails(start, items, output):
    project = project_of(task("a", for_each="input.xs", inputs={"xs": {}}))
    run = start(project).run(input={"xs": items})
    assert (run.output, run.status == "completed") == (output, output is not None)


def step(name, *after, agent="helper", **more):
    return {"name": name, "agent": agent, "description": name, "after": list(after), **more}


def planned(**planning):
    planning = {"fallback": [step("plain")], "max_depth": 2, **planning}
    return project_of(task("goal"), process="planned", agents=[Role("Helper")], planning=planning)


def test_a_plans_independent_steps_run_side_by_side_and_see_only_their_own_past(start):
    meet, plan = meeting(2), answer(steps=[step("c", "a"), step("a"), step("b")])
    model = cast(
        planner=[plan],
        worker=[echo],
        helper=[lambda r: echo(r) if prompt(r)[-1] == "c" else meet(r)],
    )
    run = start(planned(), model=model).run()
    assert (run.status, run.output, run.usage.model_calls) == ("completed", "<goal>", 5)
    seen = {key[-1]: text for key, text in prompts(model).items()}
    assert (": a>" in seen["c"], ": b>" in seen["c"]) == (True, False)
    assert all(f": {name}>" in seen["l"] for name in "abc")


@pytest.mark.parametrize(
    ("draft", "why"),
    [
        (answer(steps=[step("a", "b"), step("b", "a")]), "circle"),
        (answer(steps=[step("a", agent="ghost")]), "ghost"),
        (answer(steps=[step("a", tools=["rm"])]), "no tool 'rm'"),
        (answer(steps=[step("a", "z")]), "no step 'z'"),
        (answer(steps=[step("a"), step("a")]), "one name"),
        (answer(steps=[step("a"), step("b", "a"), step("c", "b")]), "2 steps deep"),
        (answer(steps=[step(f"s{n}") for n in range(9)]), "8"),
        ("Let me think.", "JSON"),
        (fail(400), "HTTP 400"),
        (Reply(content="{}", delay=600), "No plan was drafted in 0.5 s"),
    ],
)
def test_a_bad_or_late_plan_gives_way_to_the_fallback_without_a_second_try(start, draft, why):
    model = cast(planner=[draft], worker=[echo], helper=[echo])
    runtime = start(planned(seconds=0.5 if "0.5" in why else 60), model=model)
    run = runtime.run()
    assert (run.status, why in run.reason.message, len(model.requests)) == ("degraded", True, 3)
    assert [each.name for each in events(runtime, run, "plan_adopted")[0].steps] == ["plain"]


def test_a_plan_that_the_budget_cannot_pay_for_is_not_adopted(start):
    project = project_of(task("goal"), process="planned", budget={"steps": 4})
    plan = answer(steps=[step(name, agent="worker") for name in "abc"])
    run = start(project, model=cast(planner=[plan], worker=[echo])).run()
    assert "about 3 model calls, and 2 are left" in run.reason.message


def test_a_bad_fallback_plan_is_a_fault_of_the_project():
    with pytest.raises(ProjectError, match="fallback plan, the role 'ghost'"):
        planned(fallback=[step("a", agent="ghost")])


def test_a_roles_own_limits_hold(start):
    @tool(effect="read")
    def look(n: int) -> int:
        """Look."""
        return n

    def more(request):
        return call("look", n=len(request["messages"]))

    for limit, line, words, calls in [
        ({"max_iter": 2}, more, "2 iterations", 3),
        ({"max_execution_time": 0.2}, Reply(content="x", delay=600), "0.2 seconds", 1),
        ({"max_rpm": 2}, more, "1 seconds", 2),
    ]:
        budget = {"seconds": 1 if "max_rpm" in limit else 60}
        project = project_of(task("a", Role("Worker", tools=[look], **limit)), budget=budget)
        runtime = start(project, line, repeat_last=True)
        assert (words in runtime.run().reason.message, len(runtime.model.requests)) == (True, calls)
