"""A result that is about another record is no result, and the reason says so."""

import pytest

from callsheet import Crew, Project, Role, Task
from callsheet.testing import answer, call
from tests.desk import MODELS
from tests.flows import ORDER, Depot, flow


@pytest.mark.parametrize(
    "keys",
    [{"validation_rules": ["total == results.look.total"]}, {"evidence": {"total": "look.total"}}],
)
def test_an_answer_is_told_that_its_lookup_was_for_another_record(start, keys):
    clerk = Role("Clerk", tools=[Depot().look])
    task = Task(description="Price {order_id}.", agent=clerk, output={"total": "number"}, **keys)
    project = Project(models=MODELS, crews={"main": Crew([task])})
    run = start(project, call("look", order_id="O-9"), *[answer(total=40)] * 9).run(input=ORDER)
    assert "look was called for another 'order_id' than \"O-1\"" in run.reason.message


def test_so_is_a_write(start):
    depot = Depot(pay={"requires": ["results.look.total > 0"]})
    run = start(flow(depot.step("look", "'O-9'"), depot.step("pay"))).run(input=ORDER)
    assert "look was called for another 'order_id'" in run.reason.message
