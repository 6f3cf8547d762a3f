"""Each step, item and round is a write of its own, unless a model may have repeated it."""

import pytest

from callsheet import Crew, Project, Role, Task
from callsheet.testing import answer
from tests.desk import MODELS
from tests.till import Till

WRITER = Role("Writer")


def project(*tasks, **crews):
    return Project(models=MODELS, crews={"main": Crew(tasks), **crews})


def in_a_child(*tasks, before=(), **keys):
    child = Crew(tasks)
    return project(*before, Task(name="inner", crew=child, **keys), child=child)


@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        (lambda t: project(t.step("a"), Task(sleep=0), t.step("b")), [100] * 2),
        (lambda t: project(t.step("a", "item", for_each="[100, 200, 100]")), [100, 200, 100]),
        (lambda t: project(t.step("a", until="round == 3", max_rounds=3)), [100] * 3),
        (lambda t: in_a_child(t.step("a"), for_each="['ann', 'ann', 'cy']"), [100] * 3),
        (lambda t: in_a_child(t.step("a"), until="round == 3", max_rounds=3), [100] * 3),
    ],
)
def test_equal_steps_items_and_rounds_each_write_with_a_key_of_their_own(start, shape, amounts):
    till = Till()
    run = start(shape(till)).run("main")
    assert (run.status, till.log, len(run.effects)) == ("completed", amounts, len(amounts))
    assert len(set(till.keys)) == len(amounts)


def test_equal_items_of_a_function_have_keys_of_their_own(start):
    task = Task(python=lambda ctx: ctx.idempotency_key, for_each="[1, 1]")
    assert len(set(start(project(task)).run().output)) == 2


def test_once_per_still_refuses_a_second_step(start):
    till = Till(once_per=["booking_id"])
    run = start(project(till.step("a"), till.step("b"))).run()
    assert (run.reason.code, till.log) == ("already_done", [100])


@pytest.mark.parametrize(("decision", "status"), [("approve", "completed"), ("reject", "failed")])
def test_a_step_that_repeats_a_models_write_waits_for_a_person(start, decision, status):
    till = Till()
    runtime = start(project(till.role(), till.step("again")), till.call(), "Over.")
    run = runtime.run()
    assert ("what a model has done" in run.waiting.message, till.log) == (True, [100])
    run = runtime.resume(run.id, decision, run.waiting.id)
    assert (run.status, len(till.log)) == (status, 1 + (decision == "approve"))


@pytest.mark.parametrize(
    ("names", "listed", "status", "charges"),
    [
        (["Ann", "Bob"], "context.read.names", "completed", 2),
        (["Ann", "ann"], "context.read.names", "waiting", 1),
        (["Ann", "Ann"], "context.copy", "waiting", 1),
        (["Ann"], "['Cy', 'Cy']", "completed", 2),
    ],
)
def test_only_a_models_list_is_doubted_for_an_item_twice(start, names, listed, status, charges):
    till = Till()
    read = Task(name="read", description="List.", agent=WRITER, output={"names": {"type": "array"}})
    copy = Task(name="copy", python=lambda previous: previous["names"])
    each = in_a_child(till.step("fee"), before=[read, copy], for_each=listed)
    run = start(each, answer(names=names)).run("main")
    assert (run.status, len(till.log)) == (status, charges)


def test_a_role_in_each_items_crew_is_not_given_another_items_receipt(start):
    till = Till()

    def clerk(request):
        return "Not charged." if request["messages"][-1]["role"] == "tool" else till.call()

    each = in_a_child(till.role(), for_each="['ann', 'bob']")
    run = start(each, *[clerk] * 8).run("main")
    assert (till.log, [x.reason.code for x in run.not_done]) == ([100], ["unclear_repeat"])


@pytest.mark.parametrize(
    ("said", "doubted"),
    [
        ("I have charged your card $9999.", True),
        ("I have refunded $750.", True),
        ("I have charged your card $100.", False),
    ],
)
def test_a_child_crews_claims_are_held_against_its_parents_writes(start, said, doubted):
    till = Till()
    never = Task(tool=till.refund, args={"charge_id": "'C-0'"}, condition="false")
    writing = Task(description="Write.", agent=WRITER)
    runtime = start(in_a_child(writing, before=[till.step("pay"), never]), said, "Enjoy.")
    assert runtime.run("main").output == ("Enjoy." if doubted else said)
