import asyncio
import datetime
import enum
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_validator

from callsheet import ToolContext, tool
from callsheet.testing import call
from tests.desk import ORDER, events, last_said, one_task
from tests.model_server import eventually


class Speed(enum.Enum):
    SLOW = "slow"


class Parcel(BaseModel):
    kilos: Annotated[float, Field(gt=0)]
    due: datetime.date
    speed: Speed = Speed.SLOW

    @field_validator("due")
    @classmethod
    def weekday(cls, due):
        if due.weekday() > 4:
            raise ValueError("We do not deliver at weekends")
        return due


@tool(requires=["args.parcel.speed == 'slow'", "args.copy == 1"])
async def ship(parcel: Parcel, ctx: ToolContext, copy: int = 1) -> Parcel:
    """Ship a parcel.

    Args:
        copy: How many labels.
    """
    assert isinstance(parcel.due, datetime.date)
    return parcel


def test_schemas_come_from_annotations_and_models_work_both_ways(start):
    runtime = start(one_task(ship), call("ship", parcel={"kilos": 2, "due": "2026-03-02"}), "Sent.")
    assert runtime.run().effects[0].result == {"kilos": 2, "due": "2026-03-02", "speed": "slow"}
    offered = runtime.model.requests[0]["tools"][0]["function"]
    assert offered["description"] == "Ship a parcel."
    assert offered["parameters"]["properties"]["copy"]["description"] == "How many labels."
    assert "ctx" not in str(offered)
    assert "$ref" not in str(offered)


@pytest.mark.parametrize(
    ("parcel", "told"),
    [
        ({"kilos": 0, "due": "2026-03-02"}, "parcel.kilos"),
        ({"kilos": 1, "due": "soon"}, "parcel.due"),
        ({"kilos": 1, "due": "2026-03-01"}, "weekends"),
    ],
)
def test_bad_arguments_leave_no_write_in_doubt(start, parcel, told):
    runtime = start(one_task(ship), call("ship", parcel=parcel), "No.")
    run = runtime.run()
    assert (run.status, run.effects) == ("completed", [])
    assert told in last_said(runtime.model.requests[1])["error"]["message"]


def test_a_tool_is_still_a_plain_function(shop):
    assert shop.tools()[0](ORDER)["total"] == 42.5


def test_a_slow_read_is_cancelled_and_the_model_is_told(start):
    cancelled = threading.Event()

    @tool(effect="read", timeout=0.3)
    async def slow() -> None:
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    runtime = start(one_task(slow), call("slow"), "It is down.")
    assert runtime.run().status == "completed"
    assert last_said(runtime.model.requests[1])["error"]["code"] == "timeout"
    assert cancelled.wait(5)


def test_an_exception_tells_the_model_nothing_and_the_operator_no_secret(start, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2hunter2")

    @tool(effect="read")
    def query() -> None:
        raise OSError("db.internal refused hunter2hunter2")

    runtime = start(one_task(query), call("query"), "It is down.")
    detail = events(runtime, runtime.run(), "tool_failed")[0].detail
    assert detail.startswith("OSError: db.internal refused *** (test_function_tools.py:")
    assert "db.internal" not in str(runtime.model.requests)


@pytest.mark.parametrize(("kind", "count"), [("sync", 80), ("async", 3)])
async def test_blocking_tools_stall_no_other_run(start, kind, count):
    release, blocked = threading.Event(), []

    def work(block: bool) -> bool:
        if block:
            blocked.append(True)
            return release.wait(60)
        return True

    async def async_work(block: bool) -> bool:
        return work(block)

    function = tool(work if kind == "sync" else async_work, name="work", effect="read")
    project = one_task(function, description="{block}")
    runtime = start(
        project, lambda r: call("work", block="true" in r["messages"][1]["content"]), "Done."
    )
    stuck = [asyncio.create_task(runtime.arun(input={"block": True})) for _ in range(count)]
    await asyncio.to_thread(eventually, lambda: len(blocked) == count)
    assert (await runtime.arun(input={"block": False})).status == "completed"
    assert not any(each.done() for each in stuck)
    release.set()
    assert {run.usage.tool_calls for run in await asyncio.gather(*stuck)} == {1}
    assert len(blocked) == count


def test_async_tools_share_one_loop(start):
    loops = set()

    @tool(effect="read")
    async def note(n: int) -> None:
        loops.add(asyncio.get_running_loop())

    start(one_task(note), call("note", n=1), call("note", n=2), "Done.").run()
    assert len(loops) == 1


def test_an_exception_that_cannot_be_printed_is_still_the_tools_error(start):
    class Detached(Exception):
        def __str__(self):
            return self.row

    @tool(effect="read", retries=0)
    def look() -> str:
        raise Detached

    runtime = start(one_task(look), call("look"), "It failed.")
    (failed,) = events(runtime, runtime.run(), "tool_failed")
    assert (failed.problem.code, "Detached" in failed.detail) == ("tool_error", True)
