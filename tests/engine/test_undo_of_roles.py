"""A role chooses its own writes. Each is undone, or a person or the run's reason is told of it."""

import pytest

from callsheet import Crew, Project, Task, ToolError
from callsheet.testing import answer, call, fail
from tests.bank import recorder
from tests.desk import MODELS
from tests.flows import DECLINED, Depot, flow
from tests.till import Till

RESULT = "results.charge.charge_id"
TIED = {"output": {"id": "string"}, "evidence": {"id": "charge.charge_id"}}


def project(*tasks):
    return Project(models=MODELS, crews={"main": Crew(tasks)})


def decline():
    raise ToolError("declined", "No.")


@pytest.mark.parametrize(
    ("undo", "keys", "then"),
    [(RESULT, {}, [fail(400)]), ("output.id", TIED, [answer(id="C-9")] * 9)],
)
def test_a_roles_write_is_undone_when_its_task_fails(start, undo, keys, then):
    till = Till()
    run = start(project(till.role(undo, **keys)), till.call(), *then).run()
    assert (run.status, till.log, run.tasks[0].status) == ("failed", [100, "C-1"], "undone")


def test_it_is_undone_before_a_handler_runs(start):
    till = Till()
    pay = till.role(RESULT, on_error={"task": till.step("spare")})
    run = start(project(pay), till.call(), fail(400)).run()
    assert (run.status, till.log) == ("completed", [100, "C-1", 100])


@pytest.mark.parametrize(
    ("decision", "status"), [("happened", "completed"), ("reject", "degraded")]
)
def test_a_person_is_asked_first_where_the_undo_needs_the_answer(start, decision, status):
    till = Till()
    pay = till.role("string(output)", on_error={"task": till.step("spare", "90")})
    runtime = start(project(pay), till.call(), fail(400))
    run = runtime.run()
    assert ("C-1" in run.waiting.message, till.log) == (True, [100])
    run = runtime.resume(run.id, decision, run.waiting.id, result="By hand.")
    assert (run.status, till.log) == (status, [100, 90])


def test_a_handled_failure_that_leaves_a_write_is_degraded_and_says_so(start):
    till = Till()
    pay = till.role(on_error={"task": till.step("spare", "90")})
    run = start(project(pay), till.call(), fail(400)).run()
    assert (run.status, run.reason.code) == ("degraded", "not_undone")
    assert "'pay' did not finish, and its charge still stands" in run.reason.message


@pytest.mark.parametrize(
    ("undo", "refunds"),
    [(RESULT, ["C-3", "C-2"]), ("calls.charge.map(c, c.result.charge_id).join()", None)],
)
def test_each_of_a_roles_writes_is_undone_and_no_other_tasks(start, undo, refunds):
    till = Till()
    tasks = till.step("fee", "5"), till.role(undo), Task(python=decline)
    run = start(project(*tasks), till.call(), till.call(110), "Over.").run()
    assert (till.log[3:], run.tasks[1].status) == (refunds or ["C-2C-3"], "undone")


@pytest.mark.parametrize(("decision", "status"), [("happened", "undone"), ("reject", "completed")])
@pytest.mark.parametrize("undo", [RESULT, "'C-1'"])
def test_a_person_is_asked_about_the_writes_that_are_left(start, undo, decision, status):
    till, (reserve, _) = Till(), recorder("reserve_seat", "seat_id")
    tasks = till.role(undo, tools=[reserve]), Task(python=decline)
    runtime = start(project(*tasks), till.call(), call("reserve_seat", seat_id="S-1"), "Over.")
    run = runtime.run()
    assert (till.log, "reserve_seat(" in run.waiting.message) == ([100, "C-1"], True)
    assert run.tasks[0].status == "completed"
    run = runtime.resume(run.id, decision, run.waiting.id, result="By hand.")
    assert (run.status, run.tasks[0].status, till.log) == ("failed", status, [100, "C-1"])
    assert ("Not undone: pay" in run.reason.message) == (decision == "reject")


def test_nobody_is_asked_about_a_message(start):
    till, (send, _) = Till(), recorder("send_receipt", "to")
    tasks = till.role(RESULT, tools=[send]), Task(python=decline)
    run = start(project(*tasks), till.call(), call("send_receipt", to="ann"), "Over.").run()
    assert (run.status, till.log, run.tasks[0].status) == ("failed", [100, "C-1"], "undone")


@pytest.mark.parametrize("keys", [{"for_each": "[1, 2]"}, {"until": "round > 1", "max_rounds": 2}])
def test_a_list_or_loop_is_undone_once_all_of_it_is(start, keys):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    run = start(flow(depot.step("hold", "'O-1'", True, **keys), depot.step("pay", "'O-1'"))).run()
    assert (len(run.undone), [each.status for each in run.tasks]) == (2, ["undone", "failed"])
