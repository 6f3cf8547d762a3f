"""A late step does no more work than an early one. Work is counted in function calls, not time."""

import cProfile
import gc
import itertools
import json
from unittest.mock import Mock

import pytest

from callsheet import Role, Task, tool
from callsheet.engine.nodes.task import Task as TaskNode
from callsheet.engine.text import amounts
from callsheet.service.chat.alignment import plain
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


def calls_in(profile):
    return sum(each.callcount for each in profile.getstats())


def growth(*how, **input):
    """Timers add calls of their own on a busy machine, so the lesser of two runs counts."""
    early, late = map(min, work(*how, **input), work(*how, **input))
    return late / early


def work(start, project, reply, last=LATE, **input):
    profiles, steps = {EARLY: cProfile.Profile(), last: cProfile.Profile()}, itertools.count(1)

    def line(_):
        if (step := next(steps)) in profiles:
            profiles[step].enable()
        if step - SPAN in profiles:
            profiles[step - SPAN].disable()
        return reply(step)

    assert start(project, line, repeat_last=True).run(input=input).status == "completed"
    return [calls_in(each) for each in profiles.values()]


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


def crew_of(count, chained):
    role = Role("Worker")
    contexts = ({"context": [f"t{n - 1}"] * bool(n)} if chained else {} for n in range(count))
    tasks = (Task(name=f"t{n}", agent=role, description="Go.", **c) for n, c in enumerate(contexts))
    return project_of(*tasks, parallel=1, budget=BUDGET | {"steps": 400})


@pytest.mark.parametrize("chained", [True, False])
def test_checking_a_crew_of_300_tasks(chained):
    def calls_a_task(count):
        with cProfile.Profile() as profile:
            assert crew_of(count, chained).compiled.crews
        return calls_in(profile) / count

    calls_a_task(3)  # It fills the caches.
    assert calls_a_task(300) / calls_a_task(30) < 1.1


def test_running_a_crew_of_300_tasks(start):
    assert growth(start, crew_of(300, chained=True), lambda _: "Fine.", last=300 - SPAN) < 1.1


def test_an_answer_that_quotes_a_result_reads_no_other_task(start, monkeypatch):
    @tool(effect="read")
    def get_order(number: int) -> dict:
        """Fetch an order."""
        return {"order_id": f"ORD-{1000 + number}", "total": number + 10.25}

    role, lines = Role("Worker", tools=[get_order]), []
    for n in range(30):
        lines += [call("get_order", number=n), f"ORD-{1000 + n} comes to ${n + 10.25}."]
    lines[-1] = "ORD-1029 comes to $1,029."  # A result has these digits, but not as an amount.
    monkeypatch.setattr(amounts, "unverified", whole := Mock(wraps=amounts.unverified))
    tasks = [Task(name=f"t{n}", agent=role, description="Go.") for n in range(30)]
    run = start(project_of(*tasks, budget=BUDGET), *lines).run()
    assert (run.status, run.unverified) == ("completed", ["$1,029"])
    assert whole.call_count == 1


def test_reading_a_chat_that_a_client_sends_again():
    """Chat Completions sends every message in each turn."""
    with cProfile.Profile() as profile:
        assert [plain(" Is it\n in? ") for _ in range(100)] == ["Is it in?"] * 100
    assert calls_in(profile) < 500
    assert plain("Is\u200b it in?") == "Is it in?"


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
