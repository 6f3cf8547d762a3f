"""Several waits at once, each shown and decided while other branches still work."""

import threading

import pytest

from callsheet import Conflict, Role, Task, tool
from callsheet.testing import call
from tests.bank import recorder
from tests.desk import cast, project_of, prompt
from tests.model_server import eventually


def payers(*orders, also=(), **crew):
    pay, paid = recorder("pay", "order_id", impact="high")
    role = Role("Payer", tools=[pay])
    tasks = [Task(description=each, agent=role, async_execution=True) for each in orders]
    model = cast(
        payer=[lambda r: call("pay", order_id=prompt(r)[:3]), "Over."], slow=[call("slow"), "Over."]
    )
    return project_of(*tasks, *also, **crew), model, paid


def test_more_approvals_than_places_are_open_at_once_and_decided_in_any_order(start):
    project, model, paid = payers("O-1", "O-2", "O-3", parallel=2)
    runtime = start(project, model=model)
    run = runtime.run()
    first, second, third = sorted(run.waits, key=lambda each: each.args["order_id"])
    assert run.waiting == run.waits[0]
    assert len(runtime.resume(run.id, "approve", third.id).waits) == 2
    assert runtime.resume(run.id, "reject", first.id).waits == [second]
    assert runtime.resume(run.id, "approve", second.id).waits == []
    assert paid == [("O-3",), ("O-2",)]


def test_the_same_write_of_two_branches_is_asked_about_and_made_once(start):
    project, model, paid = payers("O-1", "O-1", "O-1", parallel=2)
    runtime = start(project, model=model)
    run = runtime.run()
    (asked,) = run.waits
    assert (runtime.resume(run.id, "approve", asked.id).waits, paid) == ([], [("O-1",)])


@pytest.mark.parametrize("expires", [False, True])
def test_a_wait_is_in_the_inbox_and_settled_while_another_branch_works(serve, expires):
    go = threading.Event()

    @tool(effect="read")
    def slow() -> bool:
        """Take a while."""
        return go.wait(20)

    busy = Task(description="Work.", agent=Role("Slow", tools=[slow]), async_execution=True)
    project, model, paid = payers("O-1", also=[busy], wait_seconds=0.5 if expires else None)
    client = serve(project, model=model).client()
    run = client.submit()
    eventually(lambda: "wait_opened" in [each.event.type for each in client.trace(run.id)])
    if not expires:
        run = client.get(run.id)
        assert (run.status, [each.id for each in client.runs(inbox=True).runs]) == (
            "running",
            [run.id],
        )
        assert client.resume(run.id, "approve", run.waiting.id).waits == []
        with pytest.raises(Conflict):
            client.resume(run.id, "reject", run.waiting.id)
    eventually(lambda: client.get(run.id).tasks[0].status == "completed")
    assert (len(paid), client.get(run.id).status) == (int(not expires), "running")
    assert client.runs(inbox=True).runs == []
    go.set()
    assert client.wait(run.id).waits == []
