"""Writes that cannot be undone or made twice: who is asked, and how the run can go on."""

import time

import pytest

from callsheet import Conflict, Crew, Project, Role, Task, tool
from callsheet.testing import Reply, call
from tests.bank import codes
from tests.desk import MODELS
from tests.flows import DECLINED, ORDER, Depot, flow

LATE = {"event": "paid", "seconds": 0.05}


def decide(runtime, run, decision, **more):
    return runtime.resume(run.id, decision, run.waiting.id, **more)


def statuses(run):
    return [each.status for each in run.tasks]


def test_a_run_whose_undos_were_all_skipped_is_resumed_and_finds_its_late_event(start):
    depot = Depot()
    depot.broken["release"] = DECLINED
    runtime = start(flow(depot.step("book", undo=True), Task(wait_for=LATE), depot.step("pay")))
    run = runtime.run(input=ORDER)
    time.sleep(0.06)
    run = decide(runtime, runtime.resume(run.id), "reject")
    assert (runtime.resume(run.id).status, statuses(run)[2]) == ("failed", "pending")
    runtime.send_event("paid")
    run = runtime.resume(run.id, "retry")
    assert (run.status, run.not_done, depot.log) == ("completed", [], ["book O-1", "pay O-1"])
    assert runtime.run(input=ORDER).reason.code == "already_done"


def test_a_run_that_is_partly_undone_says_what_was_and_what_stands(start):
    depot = Depot()
    depot.broken = {"pay": DECLINED, ("release", "book-O-1"): DECLINED}
    steps = depot.step("hold", undo=True), depot.step("book", undo=True), depot.step("pay")
    runtime = start(flow(*steps, depot.step("look")))
    run = decide(runtime, runtime.run(input=ORDER), "reject")
    assert statuses(run) == ["undone", "completed", "failed", "skipped"]
    told = "has undone 'hold'. Its 'book' was not undone. A new run will be refused 'book'"
    with pytest.raises(Conflict, match=told):
        runtime.resume(run.id, "retry")


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_one_decision_is_for_all_undos_before_a_write_that_has_none(start, decision):
    depot = Depot()
    depot.broken["pay"] = ConnectionError()
    steps = depot.step("hold", undo=True), depot.step("book", undo=True), depot.step("pay")
    runtime = start(flow(*steps))
    run = runtime.cancel(runtime.run(input=ORDER).id)
    run = decide(runtime, run, "happened", result={"id": "P"})
    assert (run.waiting.kind, depot.log[3:]) == ("review", [])
    assert 'pay(order_id="O-1")' in run.waiting.message
    assert "'book', 'hold'" in run.waiting.message
    run = decide(runtime, runtime.cancel(run.id), decision)
    assert run.status == "cancelled"
    if decision == "approve":
        assert depot.log[3:] == ["release book-O-1", "release hold-O-1"]
    else:
        assert "Not undone: book, hold." in run.reason.message
        assert (runtime.resume(run.id, "retry").status, depot.log[3:]) == ("completed", [])


def test_what_came_after_such_a_write_is_undone_unasked(start):
    depot = Depot()
    steps = depot.step("hold", undo=True), depot.step("pay"), depot.step("book", undo=True)
    runtime = start(flow(*steps, Task(sleep=3600)))
    run = runtime.cancel(runtime.run(input=ORDER).id)
    assert depot.log[3:] == ["release book-O-1"]
    assert run.waiting.message.endswith("approve to undo 'hold'.")


@pytest.mark.parametrize(
    ("name", "options", "asks"),
    [
        ("send_receipt", {}, False),
        ("notify_customer", {}, False),
        ("send_refund_email", {}, False),
        ("log_visit", {"impact": "low"}, False),
        ("send_payment", {}, True),
        ("send_parcel", {}, True),
    ],
)
def test_a_message_or_a_harmless_write_is_no_point_of_no_return(start, name, options, asks):
    @tool(name=name, **options)
    def later(order_id: str) -> None:
        """Do it."""

    depot = Depot()
    depot.broken["pay"] = DECLINED
    steps = depot.step("hold", undo=True), Task(tool=later, args={"order_id": "'O-1'"})
    run = start(flow(*steps, Task(python=lambda: 1), depot.step("pay"))).run(input=ORDER)
    assert (run.status, len(run.undone)) == (("waiting", 0) if asks else ("failed", 1))


def test_a_handled_failure_asks_about_its_own_writes_and_no_other_items(start):
    depot = Depot()
    depot.broken = {("pay", "O-2"): DECLINED, ("look", "O-3"): DECLINED}
    child = Crew([depot.step("hold", undo=True), depot.step("pay"), depot.step("look")])
    keys = {"for_each": "['O-2', 'O-1', 'O-3']", "args": {"order_id": "item"}, "on_error": "skip"}
    runtime = start(flow(Task(crew=child, **keys), crews={"child": child}))
    run = runtime.run("main")
    assert [each.args for each in run.undone] == [{"order_id": "hold-O-2"}]
    assert [("O-3" in x.message, "O-1" in x.message) for x in run.waits] == [(True, False)]
    run = decide(runtime, run, "reject")
    assert (run.status, "Not undone" in run.reason.message) == ("degraded", True)


@pytest.mark.parametrize("guard", [{"impact": "high"}, {"confirm": True}])
def test_nobody_is_asked_about_a_write_whose_key_is_used(start, guard):
    depot = Depot(book=guard)
    runtime = start(flow(depot.step("book")))
    first, second = runtime.run(input=ORDER), runtime.run(input=ORDER)
    assert decide(runtime, first, "approve").status == "completed"
    assert runtime.run(input=ORDER).reason.code == "already_done"
    assert decide(runtime, second, "approve").reason.code == "already_done"
    assert depot.log == ["book O-1"]


def test_nor_is_it_among_the_calls_that_are_confirmed_together(start):
    depot = Depot(book={"confirm": True})
    one, two = (call("book", order_id=order) for order in ("O-1", "O-2"))
    role = Task(description="Book both.", agent=Role("Clerk", tools=[depot.book]))
    project = Project(
        models=MODELS, crews={"step": Crew([depot.step("book")]), "role": Crew([role])}
    )
    runtime = start(project, Reply(calls=two.calls + one.calls), "Over.")
    decide(runtime, runtime.run("step", ORDER), "approve")
    run = runtime.run("role")
    assert [each.args for each in run.waiting.calls] == [{"order_id": "O-2"}]
    assert codes(decide(runtime, run, "approve")) == ["already_done"]
    assert depot.log == ["book O-1", "book O-2"]


def test_a_call_that_asks_nobody_has_no_extra_look_at_its_key(start):
    runtime = start(flow(Depot().step("book")))
    types = [each.event.type for each in runtime.trace(runtime.run(input=ORDER).id)]
    assert ("key_reserved" in types, "key_unused" in types) == (True, False)
