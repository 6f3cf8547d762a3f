"""`max_rpm` counts requests, and a machine's sleep is not taken from a budget."""

import asyncio
import time

import pytest

from callsheet import Role, Task, tool
from callsheet.actors import pacing
from callsheet.testing import Reply, call, fail
from tests.desk import one_task, project_of


@pytest.mark.parametrize("line", [Reply(content="Done.", delay=0.05), fail(500)])
def test_requests_side_by_side_and_failed_ones_count_against_max_rpm(start, line):
    role = Role("Worker", max_rpm=2)
    task = Task(agent=role, description="Do {item}.", for_each="[1, 2, 3, 4, 5]")
    runtime = start(project_of(task, budget={"seconds": 0.4}), line, repeat_last=True)
    assert (runtime.run().reason.code, len(runtime.model.requests)) == ("budget_exceeded", 2)


def test_those_that_were_held_go_on_when_their_turn_comes(start, monkeypatch):
    monkeypatch.setattr(pacing, "_MINUTE", 0.2)
    sent = []
    task = Task(agent=Role("Worker", max_rpm=2), description="Do {item}.", for_each="[1, 2, 3]")
    runtime = start(project_of(task), lambda _: sent.append(time.time()) or "Hi.", repeat_last=True)
    assert runtime.run().status == "completed"
    assert sent[2] - sent[0] > 0.1


def test_ten_minutes_of_sleep_do_not_spend_the_budget(start, monkeypatch):
    @tool(effect="read")
    def look() -> str:
        return "seen"

    def close_the_lid(_):
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 601)
        return call("look")

    runtime = start(one_task(look), close_the_lid, "Seen.")
    run = runtime.run()
    assert run.status == "completed"
    assert [round(each.slept, -1) for each in runtime.trace(run.id) if each.slept] == [600]


def test_a_stopped_process_keeps_its_budget_and_the_budget_still_ends(start, monkeypatch):
    monkeypatch.setattr(pacing, "_TICK_SECONDS", 0.05)
    monkeypatch.setattr(pacing, "_ASLEEP_AFTER", 0.5)
    went_on = []

    async def stand_still(_):
        time.sleep(0.7)  # noqa: ASYNC251
        await asyncio.sleep(0.05)
        went_on.append(True)
        await asyncio.sleep(600)

    run = start(one_task(crew={"budget": {"seconds": 0.6}}), stand_still).run()
    assert (run.reason.code, went_on) == ("budget_exceeded", [True])
