"""Finished tasks are undone once each, the last first, with a write's guarantees."""

import threading

import pytest

from callsheet import Conflict, Crew, InvalidInput, Task, tool
from tests.flows import DECLINED, ORDER, Depot, flow
from tests.model_server import eventually

UNDONE = ["hold O-1", "book O-1", "release book-O-1", "release hold-O-1"]


def saga(depot, *last):
    steps = depot.step("hold", undo=True), depot.step("book", undo=True)
    return flow(*steps, *(last or [depot.step("pay", undo=True)]))


def test_a_failure_undoes_the_last_first_frees_keys_and_is_final(start):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    runtime = start(saga(depot))
    run = runtime.run(input=ORDER)
    assert (run.status, run.reason.code, depot.log) == ("failed", "declined", UNDONE)
    assert [each.status for each in run.tasks] == ["undone", "undone", "failed"]
    assert [each.task for each in run.undone] == ["book", "hold"]
    with pytest.raises(Conflict, match="undone"):
        runtime.resume(run.id, "retry")
    depot.broken.clear()
    assert runtime.run(input=ORDER).status == "completed"


def test_a_cancel_undoes_too(start):
    depot = Depot()
    runtime = start(saga(depot, Task(sleep=3600)))
    assert (runtime.cancel(runtime.run(input=ORDER).id).status, depot.log) == ("cancelled", UNDONE)


@pytest.mark.parametrize("on_error", ["wait", "report"])
def test_a_write_in_doubt_is_settled_first_and_undone_if_it_happened(start, on_error):
    depot = Depot(pay={"on_error": on_error})
    depot.broken["pay"] = ConnectionError()
    runtime = start(saga(depot))
    run = runtime.cancel(runtime.run(input=ORDER).id)
    assert (run.waiting.kind, depot.log[3:]) == ("in_doubt", [])
    with pytest.raises(InvalidInput, match="'id' is missing, which its undo needs"):
        runtime.resume(run.id, "happened", run.waiting.id, result={"reference": "P"})
    run = runtime.resume(run.id, "happened", run.waiting.id, result={"id": "P"})
    assert (run.status, depot.log[3:]) == ("cancelled", ["release P", *UNDONE[2:]])


@pytest.mark.parametrize(
    ("decision", "undone", "again"),
    [("retry", 2, "declined"), ("happened", 2, "declined"), ("reject", 1, "already_done")],
)
def test_an_undo_that_fails_waits_for_a_person(start, decision, undone, again):
    depot = Depot()
    depot.broken = {"pay": DECLINED, "release": DECLINED}
    runtime = start(saga(depot))
    run = runtime.cancel(runtime.run(input=ORDER).id)
    assert (run.waiting.tool, run.waiting.args, run.undone) == (
        "release",
        {"order_id": "book-O-1"},
        [],
    )
    del depot.broken["release"]
    run = runtime.resume(run.id, decision, run.waiting.id, result="By hand.")
    assert (run.status, len(run.undone)) == ("failed", undone)
    assert ("Not undone: book" in run.reason.message) == (decision == "reject")
    assert depot.log.count("release book-O-1") == (decision == "retry")
    assert runtime.run(input=ORDER).reason.code == again


def test_an_undo_in_doubt_is_never_made_twice(start):
    depot = Depot()
    depot.broken = {"pay": DECLINED, ("release", "book-O-1"): ConnectionError()}
    runtime = start(saga(depot))
    run = runtime.resume(runtime.run(input=ORDER).id)
    run = runtime.resume(run.id, "happened", run.waiting.id, result={})
    assert (run.status, depot.log) == ("failed", UNDONE)


def test_a_write_that_a_cancel_meets_under_way_is_undone(serve):
    began, go, depot = threading.Event(), threading.Event(), Depot()

    @tool
    def slow() -> dict:
        """Take a while."""
        began.set()
        return {"id": "S", "ok": go.wait(20)}

    undo = {"tool": depot.release, "args": {"order_id": "output.id"}}
    client = serve(flow(Task(tool=slow, undo=undo), Task(sleep=9))).client()
    run = client.submit()
    assert began.wait(20)
    client.cancel(run.id)
    eventually(lambda: client.trace(run.id)[-1].event.type == "stop_requested")
    go.set()
    assert (client.wait(run.id).status, depot.log) == ("cancelled", ["release S"])


def test_a_skipped_item_undoes_its_own_work_and_no_others(start):
    depot = Depot()
    depot.broken["pay", "O-2"] = DECLINED
    waiting = Task(sleep="input.order_id == 'O-2' ? 3600 : 0", async_execution=True)
    child = Crew([depot.step("book", undo=True), waiting, depot.step("pay", async_execution=True)])
    each = Task(crew=child, for_each="['O-1', 'O-2']", args={"order_id": "item"}, on_error="skip")
    run = start(flow(each, crews={"child": child})).run("main")
    assert (run.status, run.waits, run.output[0]["id"]) == ("degraded", [], "pay-O-1")
    assert [each.args for each in run.undone] == [{"order_id": "book-O-2"}]


def test_two_equal_steps_are_each_undone(start):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    twice = depot.step("hold", undo=True), depot.step("hold", undo=True)
    twice[1].name = "again"
    start(flow(*twice, depot.step("pay"))).run(input=ORDER)
    assert depot.log == ["hold O-1"] * 2 + ["release hold-O-1"] * 2


def test_a_later_turn_can_make_a_write_that_was_undone(start):
    depot, turn = Depot(), {"input": ORDER, "user": "ann", "conversation": "c"}
    depot.broken["pay"] = DECLINED
    runtime = start(saga(depot))
    runtime.run(**turn)
    assert (runtime.run(**turn).status, depot.log) == ("failed", UNDONE * 2)
