"""What runs have in common comes first, and the roles of a prompt's messages alternate."""

import json
from itertools import pairwise
from os.path import commonprefix

import pytest

from callsheet import Role, Task, tool
from callsheet.testing import answer, call
from tests.desk import HOSTED, MODELS, one_task, project_of

RULES = "Settle the claim by the book, and never promise what the policy does not allow."
RULING = "A fair ruling, which names the clause of the policy that it rests on"


@tool(effect="read")
def look(n: int) -> int:
    """Look a page of the policy up."""
    return n


@pytest.mark.parametrize("models", [MODELS, HOSTED])
def test_two_runs_share_all_that_is_the_same_for_them(start, models):
    clerk = Role("Clerk", backstory="You are careful.", goal="Be fair", tools=[look])
    project = project_of(
        Task(name="sort", agent=Role("Sorter"), description="Sort {claim}."),
        Task(
            name="settle",
            agent=clerk,
            description=RULES + " The claim: {claim}",
            expected_output=RULING,
            output={"ruling": "string"},
        ),
        models=models,
    )
    runtime = start(project, lambda request: request["messages"][1]["content"], answer(ruling="No"))
    for claim in ("a dent", "one leak"):
        assert runtime.run(input={"claim": claim}).status == "completed"
    first, second = (
        json.dumps([each.get("tools"), each["messages"]]) for each in runtime.model.requests[1::2]
    )
    shared = commonprefix([first, second])  # noqa: RUF071
    for text in ("careful", "Be fair", "Look a page", "final answer", RULING, RULES):
        assert text in shared
    assert "Sort a dent." in first[len(shared) :]


def test_a_roles_texts_that_take_an_input_come_after_its_others(start):
    role = Role("{topic} researcher", backstory=RULES, goal="Map {topic}", tools=[look])
    runtime = start(
        project_of(Task(name="job", agent=role, description="Go."), models=HOSTED), "Done."
    )
    runtime.run(input={"topic": "Tea"})
    lines = runtime.model.requests[0]["messages"][0]["content"].splitlines()
    assert (lines[0], lines[-2:]) == (RULES, ["You are Tea researcher.", "Goal: Map Tea"])


@pytest.mark.parametrize("models", [MODELS, HOSTED])
def test_a_note_after_a_result_keeps_the_roles_alternating(start, models):
    project = one_task(look, models=models, crew={"budget": {"steps": 3}})
    runtime = start(project, call("look", n=1), call("look", n=2), "Done.")
    assert runtime.run().status == "completed"
    *_, before, last = (each["messages"] for each in runtime.model.requests)
    assert ("Wrap up" in last[-1]["content"], last[: len(before)]) == (True, before)
    assert {a["role"] for a, b in pairwise(last[1:]) if b["role"] == "user"} == {"assistant"}
