"""`sleep` and `wait_for`, which hold nothing while they wait."""

import time

import pytest

from callsheet import Conflict, Crew, NotFound, PermissionDenied, Task
from callsheet.contracts.flows import NewEvent
from callsheet.store.runs.outside_events import OutsideEvents
from tests.flows import ORDER, flow
from tests.model_server import eventually


def parcel(seconds=600, key="input.order_id", **keys):
    return Task(wait_for={"event": "parcel", "key": key, "seconds": seconds}, **keys)


def test_with_no_service_a_run_sits_out_a_timer_that_fits_its_budget(start):
    began = time.time()
    assert start(flow(Task(sleep=0.2), Task(python=lambda: 1))).run().output == 1
    assert time.time() - began >= 0.2


def test_a_longer_one_waits_for_resume_and_costs_no_budget(start):
    task = Task(sleep="now + duration('600ms')")
    runtime = start(flow(task, Task(python=lambda: 1), budget={"seconds": 0.4}))
    run = runtime.run()
    assert (run.status, run.waiting.kind, runtime.runs(inbox=True).runs) == ("waiting", "timer", [])
    with pytest.raises(Conflict):
        runtime.resume(run.id, "approve", run.waiting.id)
    time.sleep(max(0, run.waiting.expires - time.time()))
    assert runtime.resume(run.id).output == 1


@pytest.mark.parametrize("sleep", ["'soon'", "input.when", "1900000000"])
def test_a_time_that_is_none_fails_by_name(start, sleep):
    task = Task(sleep=sleep, inputs={"when": {}})
    assert "'sleep" in start(flow(task)).run(input={"when": None}).reason.message


def test_a_timer_outlasts_its_service(serve, address):
    project = flow(Task(sleep=1), Task(python=lambda: 1))
    first = serve(project, address=address)
    run = first.client().run()
    first.close()
    client = serve(project, address=address).client()
    eventually(lambda: client.get(run.id).output == 1)
    assert client.trace(run.id)[-1].at >= run.waiting.expires


def test_an_event_goes_to_every_open_wait_of_its_tenant_once(serve):
    service = serve(flow(parcel()))
    client, other = service.client(), service.client("other", tenant="other")
    runs = [client.run(input=ORDER), client.run(input=ORDER)]
    apart, theirs = client.run(input={"order_id": "O-2"}), other.run(input=ORDER)
    assert (runs[0].waiting.event, runs[0].waiting.key) == ("parcel", "O-1")
    for _ in range(2):
        sent = client.send_event("parcel", "O-1", {"kg": 2}, idempotency_key="k")
        assert (sent.waits, sent.kept, set(sent.runs)) == (2, False, {run.id for run in runs})
    assert [client.wait(run.id).output for run in runs] == [{"kg": 2}] * 2
    left = client.get(apart.id), other.get(theirs.id), client.run(input=ORDER)
    assert {each.status for each in left} == {"waiting"}
    with pytest.raises(Conflict):
        client.send_event("parcel", "O-1", {"kg": 3}, idempotency_key="k")


def test_events_that_come_early_are_each_used_up_by_one_wait_in_their_order(start):
    runtime = start(flow(parcel()))
    assert all(runtime.send_event("parcel", 7, n).kept for n in (1, 2))
    runs = [runtime.run(input={"order_id": "7"}) for _ in range(3)]
    assert [run.output or run.status for run in runs] == [1, 2, "waiting"]


def test_many_items_wait_at_once(start):
    runtime = start(flow(parcel(key="item", for_each="[1, 2, 3]"), parallel=1))
    run = runtime.run()
    assert [each.key for each in run.waits] == ["1", "2", "3"]
    for key in (3, 1, 2):
        runtime.send_event("parcel", key, -key)
        run = runtime.resume(run.id)
    assert run.output == [-1, -2, -3]


def test_a_timeout_is_a_failure_to_handle_and_a_late_event_is_kept(start):
    remind = Task(python=lambda error: error["code"])
    runtime = start(flow(parcel(0.05, on_error={"task": remind})))
    run = runtime.run(input=ORDER)
    time.sleep(0.06)
    assert runtime.resume(run.id).output == "timeout"
    assert runtime.send_event("parcel", "O-1").kept


def test_an_event_that_comes_as_its_wait_times_out_is_not_lost(start, monkeypatch):
    listen = OutsideEvents.listen

    async def just_then(self, lease, task, topic, until, on):
        if not on:
            await self.send("default", NewEvent(name="parcel", key="O-1", data="here"), None)
        return await listen(self, lease, task, topic, until, on)

    monkeypatch.setattr(OutsideEvents, "listen", just_then)
    runtime = start(flow(parcel(0.05), crews={"next": Crew([parcel()])}))
    run = runtime.run("main", ORDER)
    time.sleep(0.06)
    assert runtime.resume(run.id).reason.code == "timeout"
    assert runtime.run("next", ORDER).output == "here"


def test_with_no_service_an_event_after_the_limit_is_a_timeout_and_is_kept(start):
    runtime = start(flow(parcel(0.2)))
    run = runtime.run(input=ORDER)
    time.sleep(0.21)
    assert runtime.send_event("parcel", "O-1", "late").kept
    assert runtime.resume(run.id).reason.code == "timeout"
    assert runtime.run(input=ORDER).output == "late"


@pytest.mark.parametrize("between", [False, True])
def test_an_event_that_breaks_the_contract_leaves_the_wait_open_to_the_same_limit(start, between):
    runtime = start(flow(parcel(output={"kg": "number"}, validation_rules=["kg > 0"])))
    run = runtime.run(input=ORDER)
    for data in ({"gk": 1}, {"kg": 0}):
        runtime.send_event("parcel", "O-1", data)
    if between:
        (waiting,) = runtime.resume(run.id).waits
        assert (waiting.expires, "`kg > 0`" in waiting.message) == (run.waiting.expires, True)
    runtime.send_event("parcel", "O-1", {"kg": "100.00"})
    assert runtime.resume(run.id).output == {"kg": 100}


def test_a_wait_that_has_passed_an_event_over_takes_no_late_one_and_says_why(start):
    runtime = start(flow(parcel(0.5, output={"kg": "number"})))
    runtime.send_event("parcel", "O-1", {})
    run = runtime.run(input=ORDER)
    time.sleep(0.51)
    runtime.send_event("parcel", "O-1", {"kg": 1})
    reason = runtime.resume(run.id).reason
    assert (reason.code, "passed over" in reason.message) == ("timeout", True)


def test_a_cancelled_run_takes_no_event_until_it_is_resumed(start):
    runtime = start(flow(parcel()))
    run = runtime.cancel(runtime.run(input=ORDER).id)
    assert (run.waits, runtime.send_event("parcel", "O-1", 5).kept) == ([], True)
    assert runtime.resume(run.id, "retry").output == 5


def test_a_key_needs_the_right_and_the_crews_and_sees_no_run_without_read(serve):
    service = serve(flow(parcel(), crews={"other": Crew([Task(sleep=1)])}))
    service.client().run("main", ORDER)
    for grant in ({"rights": ["read"]}, {"crews": ["other"]}):
        with pytest.raises(PermissionDenied):
            service.client("key", **grant).send_event("parcel", "O-1")
    sent = service.client("key", rights=["run"], crews=["main"]).send_event("parcel", "O-1")
    assert (sent.waits, sent.runs) == (1, [])


def test_erasure_covers_events(serve):
    service = serve(flow(parcel()))
    client = service.client()
    client.cancel(run_id := client.run(input=ORDER, user="ann").id)
    client.wait(run_id)
    for key, user in (("O-1", None), ("O-2", "ann"), ("O-3", "bob")):
        client.send_event("parcel", key, key, user=user)
    client.erase("ann")
    with pytest.raises(NotFound):
        client.erase("ann")
    assert [client.run(input={"order_id": f"O-{n}"}).output for n in (1, 2, 3)] == [
        None,
        None,
        "O-3",
    ]
