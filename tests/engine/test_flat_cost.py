"""A late step does no more work than an early one. Work is counted in function calls, not time."""

import cProfile
import gc
import itertools
import json

import pytest

from callsheet import Role, Task, tool
from callsheet.engine.nodes.task import Task as TaskNode
from callsheet.testing import call
from tests.desk import HOSTED, MODELS, project_of

EARLY, LATE, SPAN = 30, 150, 10
BUDGET = {"steps": 200, "tokens": 10**7}
LISTED = {"inputs": {"all": "array"}}
RULES = ["size(calls.look) < 1000", "results.sign_in == 'ok'"]


@tool(effect="read")
def sign_in() -> str:
    """Sign in."""
    return "ok"


def look(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"


@tool
def add_note(note_id: str) -> str:
    """Add a note."""
    return note_id


def growth(start, project, reply, **input):
    profiles, steps = {EARLY: cProfile.Profile(), LATE: cProfile.Profile()}, itertools.count(1)

    def line(_):
        if (step := next(steps)) in profiles:
            profiles[step].enable()
        if step - SPAN in profiles:
            profiles[step - SPAN].disable()
        return reply(step)

    assert start(project, line, repeat_last=True).run(input=input).status == "completed"
    early, late = (sum(each.callcount for each in p.getstats()) for p in profiles.values())
    return late / early


@pytest.mark.parametrize("kind", ["requires", "narrowing", "personal_data", "writes"])
def test_steps_of_one_task(start, kind):
    def reply(step):
        name, args = ("look", {"topic": f"a{step}@example.com"}) if step > 1 else ("sign_in", {})
        if kind == "writes":
            name, args = "add_note", {"note_id": f"N-{step}"}
        if kind == "narrowing":
            last = step > LATE + SPAN
            return json.dumps({"answer": "Fine."} if last else {"tool": name, "arguments": args})
        return "Fine." if step > LATE + SPAN else call(name, **args)

    role = Role("Worker", tools=[sign_in, tool(effect="read", requires=RULES)(look), add_note])
    project = project_of(
        Task(name="work", agent=role, description="Work."),
        models=HOSTED if kind == "narrowing" else MODELS,
        budget=BUDGET,
        personal_data=kind == "personal_data",
    )
    assert growth(start, project, reply) < 1.1


@pytest.mark.parametrize("kind", ["tasks", "items"])
def test_tasks_among_many(start, kind):
    role, count = Role("Worker", tools=[tool(effect="read")(look)]), (LATE + SPAN) // 2 + 1
    tasks = [
        Task(name=f"t{n}", agent=role, description="Work.", context=[f"t{n - 1}"] * bool(n))
        for n in range(count)
    ]
    if kind == "items":
        tasks = [Task(name="t", agent=role, description="{item}", for_each="input.all", **LISTED)]

    def reply(step):
        return call("look", topic=f"t{step}") if step % 2 else f"About t{step - 1}."

    given = {"all": list(range(count))} if kind == "items" else {}
    assert growth(start, project_of(*tasks, parallel=1, budget=BUDGET), reply, **given) < 1.1


def test_an_ended_run_leaves_nothing_for_the_garbage_collector(start):
    def tasks():
        return sum(type(each) is TaskNode for each in gc.get_objects())

    project = project_of(Task(name="greet", agent=Role("Clerk"), description="Say hello."))
    runtime = start(project, "Hello.", repeat_last=True)
    gc.collect()
    gc.disable()
    try:
        before = tasks()
        assert [runtime.run().status for _ in range(5)] == ["completed"] * 5
        assert tasks() - before <= 1
    finally:
        gc.enable()
