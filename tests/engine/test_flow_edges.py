"""Where a flow's parts meet: handlers and undo, branches and clocks, and very many waits."""

import time

from callsheet import Crew, Task
from callsheet.actors import driver, kept
from callsheet.contracts import events as e
from callsheet.engine import fold
from callsheet.engine.policy.history.records import TaskHistory
from callsheet.engine.steps import next_step
from callsheet.store.runs import outside_events
from callsheet.store.runs.outside_events import OutsideEvents
from tests.flows import DECLINED, ORDER, Depot, flow
from tests.model_server import eventually


def parcels(count, key="item", seconds=600):
    wanted = {"event": "parcel", "key": key, "seconds": seconds}
    return Task(wait_for=wanted, for_each=str(list(range(count))))


def test_a_handler_is_undone_beside_the_task_that_it_stood_in_for(start):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    spare = {"task": depot.step("hold", undo=True)}
    book = depot.step("book", undo=True, validation_rules=["output.total == 0"], on_error=spare)
    start(flow(book, depot.step("pay"))).run(input=ORDER)
    assert depot.log == ["book O-1", "release book-O-1", "hold O-1", "release hold-O-1"]


def test_a_handler_may_be_a_task_of_the_child_crew_too(start):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    child = Crew([hold := depot.step("hold", undo=True), depot.step("pay")])
    first = Task(crew=child, args={"order_id": "'O-2'"}, on_error={"task": hold})
    runtime = start(flow(first, Task(sleep=3600), crews={"child": child}))
    runtime.cancel(runtime.run("main", ORDER).id)
    assert depot.log == ["hold O-2", "release hold-O-2", "hold O-1", "release hold-O-1"]


def test_a_function_whose_result_awaits_its_undo_is_not_run_over_it(start):
    depot, made = Depot(), []
    undo = {"tool": depot.release, "args": {"order_id": "string(output)"}}
    keys = {"validation_rules": ["output == 0"], "escalate": True, "undo": undo}
    runtime = start(flow(Task(python=lambda: made.append(1) or len(made), **keys)))
    run = runtime.run()
    for decision in ("retry", "reject"):
        run = runtime.resume(run.id, decision, run.waiting.id)
    assert (made, depot.log) == ([1], ["release 1"])


def test_a_frozen_crew_does_no_task_of_another(serve):
    depot = Depot()
    child = Crew([depot.step("book")])
    task = Task(crew=child, args={"order_id": "'O-1'"})
    client = serve(flow(task, crews={"child": child})).client()
    client.freeze("child")
    run = client.run("main")
    assert (run.status, run.reason.code, depot.log) == ("failed", "frozen", [])
    client.release("child")
    client.resume(run.id, "retry")
    assert (client.wait(run.id).status, depot.log) == ("completed", ["book O-1"])


def test_a_timer_that_rang_by_a_fast_clock_is_set_again(start):
    """The first runner's clock is ahead. It is lost before it has taken the wait off the list."""
    runtime = start(flow(Task(wait_for={"event": "parcel", "seconds": 600}), Task(sleep=0)))
    run = runtime.run()
    entries = runtime.trace(run.id)
    state = fold.fold(runtime.compiled.crews["main"], entries)
    for epoch, at in ((2, run.waiting.expires + 1), (3, run.waiting.expires - 1)):
        claimed = e.RunClaimed(epoch=epoch)
        fold.apply(state, e.Entry(seq=state.lifecycle.length, at=at, event=claimed))
    while not isinstance(step := next_step(state), list):
        fold.apply(state, e.Entry(seq=state.lifecycle.length, at=at, event=step))
        last = step
    assert (last.type, last.wake_at) == ("run_waiting", run.waiting.expires)


def test_an_event_reaches_very_many_waits_in_batches_even_if_its_sender_dies(serve, monkeypatch):
    async def dies(_):
        pass

    monkeypatch.setattr(outside_events, "BATCH_WAITS", 2)
    monkeypatch.setattr(OutsideEvents, "_deliver_rest", dies)
    client = serve(flow(parcels(5, key="'all'"))).client()
    run = client.run()
    sent = client.send_event("parcel", "all", 7)
    assert (sent.waits, sent.kept, client.send_event("parcel", "all", 8).kept) == (5, False, True)
    eventually(lambda: client.get(run.id).output == [7] * 5)


def test_a_wait_that_times_out_gets_the_event_that_is_on_its_way(start, monkeypatch):
    async def dies(_):
        pass

    monkeypatch.setattr(outside_events, "BATCH_WAITS", 1)
    monkeypatch.setattr(OutsideEvents, "_deliver_rest", dies)
    runtime = start(flow(parcels(3, key="'all'", seconds=2)))
    run = runtime.run()
    runtime.send_event("parcel", "all", 7)
    time.sleep(max([0, *(each.expires - time.time() for each in run.waits)]))
    assert runtime.resume(run.id).output == [7] * 3


def test_a_long_run_that_is_woken_for_each_item_reads_each_event_once(start, monkeypatch):
    folds, whole = [], driver.state_of
    monkeypatch.setattr(driver, "state_of", lambda *given: folds.append(1) or whole(*given))
    runtime = start(flow(parcels(count := kept.LONG // 3)))
    run = runtime.run()
    for key in range(count):
        runtime.send_event("parcel", key, -key)
        run = runtime.resume(run.id)
    assert (run.output, folds) == ([-key for key in range(count)], [1])


def test_a_runner_whose_clock_is_behind_is_not_woken_over_and_over(serve, monkeypatch):
    monkeypatch.setattr(time, "time", lambda real=time.time: real() - 60)
    client = serve(flow(Task(sleep=1.5))).client()
    run = client.submit()
    eventually(lambda: client.get(run.id).status == "completed")
    assert sum(entry.event.type == "run_claimed" for entry in client.trace(run.id)) == 2


def test_an_items_contract_does_not_go_through_a_long_list_before_it(start, monkeypatch):
    depot, read, record = Depot(), [], TaskHistory._record
    monkeypatch.setattr(TaskHistory, "_record", lambda *given: read.append(1) or record(*given))
    each = {"for_each": str([f"O-{n}" for n in range(50)])}
    contract = {"output": {"id": "string"}, "evidence": {"id": "pay.id"}}
    steps = depot.step("look", "item", **each), depot.step("pay", "item", **each, **contract)
    assert start(flow(*steps)).run().output[-1] == {"id": "pay-O-49"}
    assert len(read) < 5 * 50


def test_a_cancel_sees_through_the_undos_that_two_branches_have_begun(start):
    depot = Depot()
    depot.broken["release", "hold-O-1"] = ConnectionError()
    child = Crew([depot.step("hold", undo=True), Task(wait_for={"event": "no", "seconds": 0.5})])
    each = Task(crew=child, for_each="['O-1', 'O-2']", args={"order_id": "item"}, on_error="skip")
    runtime = start(flow(each, crews={"child": child}))
    run = runtime.run("main")
    time.sleep(0.55)
    run = runtime.cancel(runtime.resume(run.id).id)
    run = runtime.resume(run.id, "happened", run.waiting.id, result={})
    assert (run.status, sorted(depot.log[2:])) == (
        "cancelled",
        ["release hold-O-1", "release hold-O-2"],
    )
