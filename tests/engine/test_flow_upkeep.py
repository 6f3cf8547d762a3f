"""What a flow's operator meets: renames under waiting runs, and decisions on them."""

from datetime import date

import pytest

from callsheet import Conflict, Task, tool
from tests.flows import DECLINED, ORDER, Depot, flow

PAID = {"event": "paid"}


def price():
    return 1


def total():
    return 1


def booking(depot, name, function=price, **options):
    @tool(name=name, **options)
    def release(order_id: str) -> None:
        """Release."""
        depot.log.append(name)

    undo = {"tool": release, "args": {"order_id": "output.id"}}
    hold = Task(tool=depot.hold, args={"order_id": "'O-1'"}, undo=undo)
    return flow(hold, Task(wait_for=PAID), Task(python=function))


def redeployed(serve, address, depot, *changes, **options):
    first = serve(booking(depot, "release"), address=address)
    run = first.client().run()
    first.close()
    return run, serve(booking(depot, *changes, **options), address=address).client()


@pytest.mark.parametrize("renamed_from", [["release"], None])
def test_a_renamed_undo_is_found_or_the_run_says_how_to_mend_it(serve, address, renamed_from):
    depot = Depot()
    run, later = redeployed(serve, address, depot, "let_go", renamed_from=renamed_from)
    later.cancel(run.id)
    run = later.wait(run.id)
    if renamed_from:
        assert (run.status, depot.log) == ("cancelled", ["hold O-1", "let_go"])
    else:
        assert 'renamed_from=["release"]' in run.waiting.message


def test_a_function_that_is_gone_is_named_as_it_was_written(serve, address):
    run, later = redeployed(serve, address, Depot(), "release", total)
    later.send_event("paid")
    waiting = later.wait(run.id).waiting
    assert waiting.tool.endswith("price")
    assert f"The function {waiting.tool}, which this run began with" in waiting.message


def test_a_write_that_returns_none_can_be_said_to_have_happened(start):
    @tool
    def ring() -> None:
        """Ring."""
        raise ConnectionError

    runtime = start(flow(Task(tool=ring)))
    run = runtime.run()
    assert runtime.resume(run.id, "happened", run.waiting.id).status == "completed"


def test_an_undone_run_is_refused_with_no_decision_too(start):
    depot = Depot()
    depot.broken["pay"] = DECLINED
    runtime = start(flow(depot.step("hold", undo=True), depot.step("pay")))
    with pytest.raises(Conflict, match="undone"):
        runtime.resume(runtime.run(input=ORDER).id)


def test_arguments_see_the_index_the_round_and_dates(start):
    made = []
    args = {"at": ["index", "round", "2027-06-01", date(2027, 6, 2)]}
    keys = {"for_each": "['a', 'a']", "until": "round == 2", "max_rounds": 2}
    start(flow(Task(python=lambda at: made.append(at), args=args, **keys))).run()
    assert sorted(made) == [[i, n, "2027-06-01", "2027-06-02"] for i in (0, 1) for n in (1, 2)]
