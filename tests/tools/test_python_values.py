"""Whatever a Python tool returns, and arguments that contain themselves."""

import dataclasses
import datetime
import math
import sqlite3
import subprocess
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal

import httpx
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict, Field

from callsheet import tool
from callsheet.testing import call
from tests.desk import last_said, one_task
from tests.tools.test_sandbox import needs_bubblewrap


@dataclasses.dataclass
class Stock:
    count: object
    seen: datetime.date = datetime.date(2026, 3, 1)


class Scan(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    raw: bytes = Field(serialization_alias="data")
    weights: np.ndarray


class Client:
    def __init__(self):
        self.key = "hunter2"


def cursor():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("SELECT 7 AS id, 'mug' AS item, 8 AS id")


def orders():
    days = pd.to_datetime(["2026-03-01", None])
    columns = {"who": ["ann", None], "sum": np.float32([0.1, 2]), "day": days}
    return pd.DataFrame(columns | {"n": pd.array([None, 2], "Int64")})


BINARY = "data:application/octet-stream;base64,/wA="
VALUES = {
    "numpy": (
        lambda: [np.int64(2**60 + 1), np.float32(0.1), np.bool_(True), np.str_("a"), np.array(3)],
        [2**60 + 1, 0.1, True, "a", 3],
    ),
    "arrays": (
        lambda: {
            np.int64(1): np.float32([[0.1, np.nan]]),
            (2, 3): np.ma.array([1, 2], mask=[0, 1]),
        },
        {"1": [[0.1, None]], "2,3": [1, None]},
    ),
    "times": (
        lambda: [np.datetime64("2026-03-01T10:00", "ns"), np.timedelta64(90, "s"), pd.NaT],
        ["2026-03-01T10:00:00", "PT1M30S", None],
    ),
    "frame": (
        orders,
        [
            {"who": "ann", "sum": 0.1, "day": "2026-03-01T00:00:00", "n": None},
            {"who": None, "sum": 2, "day": None, "n": 2},
        ],
    ),
    "groups": (lambda: orders().groupby("who")[["sum"]].sum(), [{"who": "ann", "sum": 0.1}]),
    "series": (lambda: orders().who.value_counts(), {"ann": 1}),
    "numbers": (
        lambda: [math.nan, -math.inf, Decimal("NaN"), Decimal("42.50")],
        [None, "-Infinity", None, "42.50"],
    ),
    "row": (lambda: cursor().fetchone(), {"id": 7, "item": "mug", "id_3": 8}),
    "cursor": (cursor, [{"id": 7, "item": "mug", "id_3": 8}]),
    "statement": (lambda: cursor().execute("CREATE TABLE t (a)"), {"rowcount": -1}),
    "text": (lambda: {"a\ud83d": "b\ud83d", "c": "\ud83d\ude00"}, {"a�": "b�", "c": "😀"}),
    "bytes": (lambda: [b"caf\xc3\xa9", memoryview(b"\xff\0")], ["café", BINARY]),
    "dataclass": (lambda: Stock(np.int8(2)), {"count": 2, "seen": "2026-03-01"}),
    "model": (lambda: Scan(raw=b"\xff\0", weights=np.ones(1)), {"data": BINARY, "weights": [1]}),
    "objects": (lambda: [SimpleNamespace(a=range(2)), Client()], [{"a": [0, 1]}, "<Client>"]),
    "response": (lambda: httpx.Response(201, text="R-1"), {"status": 201, "body": "R-1"}),
    "large": (lambda: {"id": "R-1", "log": "x" * 2_000_000}, {"id": "R-1", "log": "…"}),
    "cycle": (lambda: (loop := {"id": 1}).update(me=loop) or loop, {"id": 1, "me": "…"}),
}


def test_a_write_has_happened_whatever_it_returns(start):
    @tool(repeatable=True)
    def act(kind: str):
        return VALUES[kind][0]()

    run = start(one_task(act), *(call("act", kind=kind) for kind in VALUES), "Done.").run()
    assert run.status == "completed"
    assert {e.args["kind"]: e.result for e in run.effects} == {k: v for k, (_, v) in VALUES.items()}


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=needs_bubblewrap)])
def test_a_nan_fits_the_annotation_of_a_float(start, isolated):
    def act() -> dict[str, float]:
        return {"mean": float("nan")}

    run = start(one_task(tool(act, isolated=isolated)), call("act"), "Done.").run()
    assert (run.status, run.effects[0].result) == ("completed", {"mean": None})


@pytest.mark.parametrize(
    "result", [httpx.Response(500), OSError("no"), subprocess.CompletedProcess("x", 1)]
)
def test_a_failure_that_is_returned_is_no_success(start, result):
    run = start(one_task(tool(lambda: result, name="act")), call("act")).run()
    assert (run.waiting.kind, run.effects) == ("in_doubt", [])


class Equals(BaseModel):
    op: Literal["eq"]
    value: int


class Both(BaseModel):
    op: Literal["and"]
    parts: list["Filter"]


class Not(BaseModel):
    op: Literal["not"]
    part: "Filter"


Filter = Annotated[Equals | Both | Not, Field(discriminator="op")]


def test_an_argument_that_contains_itself_is_checked_at_every_depth(start):
    @tool(effect="read")
    def find(where: Filter) -> int:
        return where.part.parts[0].part.value

    def nested(value):
        inner = {"op": "not", "part": {"op": "eq", "value": value}}
        return call("find", where={"op": "not", "part": {"op": "and", "parts": [inner]}})

    runtime = start(one_task(find), nested("x"), nested(7), "Done.")
    assert runtime.run().status == "completed"
    refusal, result = map(last_said, runtime.model.requests[1:])
    assert (refusal["error"]["code"], result) == ("invalid_arguments", 7)
    assert "$ref" not in str(runtime.model.requests[0]["tools"])
