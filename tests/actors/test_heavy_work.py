"""Work that grows with someone's data is done once, and not on an actor's loop."""

import asyncio
import os
import threading
from collections import Counter

import pytest

from callsheet import tool
from callsheet.base import heavy, personal, process_pool
from callsheet.base.sharing import TENANT, Slots, Turns, Window
from callsheet.contracts.cel import program
from callsheet.models.embedder import Embedder
from callsheet.roles.settings import ModelSpec
from callsheet.testing import call
from tests.desk import last_said, one_task

ROWS = [{"id": f"C-{n:04}", "email": f"c{n}@example.com", "note": "x" * 200} for n in range(500)]


def giving(value):
    return tool(name="export", description="List.", effect="read")(lambda: value)


def as_tenant(name, work):
    async def run():
        TENANT.set(name)
        return await work

    return asyncio.create_task(run())


def test_a_large_result_is_scanned_once_and_audited_in_another_process(start, monkeypatch):
    sent, real_call, here, real_scan = Counter(), process_pool.call, [], personal._candidates
    monkeypatch.setattr(
        process_pool, "call", lambda f, a: sent.update([f.__name__]) or real_call(f, a)
    )
    monkeypatch.setattr(personal, "_candidates", lambda t, s: here.append(t) or real_scan(t, s))
    mailed = []

    @tool(effect="read")
    def mail(to: str) -> None:
        """Look an address up."""
        mailed.append(to)

    project = one_task(giving(ROWS), mail, crew={"personal_data": True})

    def mail_one(request):
        return call("mail", to=last_said(request)[7]["email"])

    runtime = start(project, call("export"), mail_one, "It is C-9999.", "It is C-0007.")
    assert (runtime.run().output, mailed) == ("It is C-0007.", ["c7@example.com"])
    assert "example.com" not in str(runtime.model.requests)
    assert sent == {"_scan": 1, "judge_by_text": 2}
    assert "c8@example.com" not in here


def test_a_long_text_is_scanned_in_parts_and_no_number_is_cut():
    lines = [f"On 2024-01-15 we rang +1 415 555 {n:04} and then 020 7946 {n:04}" for n in range(99)]
    for text in (". ".join(lines), "\n".join(lines)):
        masked = personal.masked(text, personal.PersonalData())
        assert (masked.count("***"), masked.count("2024-01-15")) == (198, 99)


def test_a_rule_that_turns_out_long_moves_to_a_thread(start, monkeypatch):
    threads, spend = Counter(), program._spend
    monkeypatch.setattr(
        program, "_spend", lambda *a: threads.update([threading.current_thread()]) or spend(*a)
    )
    rule = "results.export.all(a, results.export.exists(b, b == a))"
    check = tool(name="check", description="Check.", effect="read", requires=[rule])(lambda: "ok")
    runtime = start(one_task(giving(list(range(300))), check), call("export"), call("check"), "Ok.")
    assert runtime.run().usage.tool_calls == 2
    *_, on_the_loop = sorted(threads.values(), reverse=True)
    assert on_the_loop <= 3 * 5001 < threads.total() / 2


async def test_a_worker_that_dies_fails_only_its_own_call():
    with pytest.raises(process_pool.ProcessLost):
        await heavy.off_loop(0, heavy.in_process, os._exit, 1)
    with pytest.raises(ValueError, match="invalid literal"):
        await heavy.off_loop(0, heavy.in_process, int, "x")
    assert await heavy.off_loop(0, heavy.in_process, os.getpid) != os.getpid()


async def test_one_tenants_heavy_work_does_not_hold_up_anothers():
    go = threading.Event()
    busy = [as_tenant("a", heavy.off_loop(heavy.LARGE, go.wait, 30)) for _ in range(20)]
    assert await as_tenant("b", heavy.off_loop(heavy.LARGE, len, "abc")) == 3
    assert not any(each.done() for each in busy)
    go.set()
    await asyncio.gather(*busy)


async def test_a_tenants_step_does_not_wait_behind_all_of_anothers():
    turns, order = Turns(), []

    async def step():
        await turns.take()
        order.append(TENANT.get())

    await as_tenant("b", step())
    await asyncio.gather(*(as_tenant(name, step()) for name in "a" * 100 + "b"))
    assert (len(order), order[1:].index("b")) == (102, 2)


@pytest.mark.parametrize(("tenants", "most"), [("a", 50), ("ba", 2)])
async def test_only_beside_another_is_a_tenant_kept_to_a_window(tenants, most):
    window, under_way, go = Window(), [], asyncio.Event()

    async def trip():
        under_way.append(TENANT.get())
        await go.wait()

    for name in tenants:
        await as_tenant(name, window.take())
    trips = [as_tenant(name, window.send(trip)) for name in "a" * 50 + "b"]
    await asyncio.sleep(0.01)
    assert Counter(under_way) == {"a": most, "b": 1}
    go.set()
    await asyncio.gather(*trips)


async def test_a_slot_that_its_taker_gives_up_is_not_lost():
    slots = Slots(1, each=1)
    holder = await slots.acquire()
    early, late = (asyncio.create_task(slots.acquire()) for _ in range(2))
    await asyncio.sleep(0)
    early.cancel()
    slots.release(holder)
    late.cancel()
    await asyncio.wait([early, late])
    assert await asyncio.wait_for(slots.acquire(), 5) == ""


async def test_tenants_share_an_embedder():
    class Server:
        async def ready(self):
            return True

        async def complete(self, body, *_):
            at_server.extend(body["input"])
            await (go.wait() if body["input"] == ["a"] else asyncio.sleep(0))
            return {"data": [{"index": 0, "embedding": [1.0]}]}

    at_server, go = [], asyncio.Event()
    embedder = Embedder(ModelSpec(source="any", engine="embedding"), Server())
    flood = [as_tenant("a", embedder.embed(["a"])) for _ in range(200)]
    await as_tenant("b", embedder.embed(["b"]))
    assert at_server == ["a"] * 16 + ["b"]
    go.set()
    await asyncio.gather(*flood)
