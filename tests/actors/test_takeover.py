"""A run is its journal: another runner can go on from any point of it."""

import asyncio
import itertools
import time

import pytest

from callsheet.actors.driver import Driver
from callsheet.actors.runner import Runner
from callsheet.contracts import events as e
from callsheet.contracts.runs import Decision, Submission
from callsheet.engine.fold import IllegalEvent, fold
from callsheet.engine.report import report
from callsheet.service.local import LocalBackend
from callsheet.store.runs.chain import BrokenJournal
from callsheet.testing import ScriptedModel
from callsheet.testing.runtime import in_process_pools
from tests.desk import INPUT, LOOK, PAID, PAY, REPORT, one_task
from tests.model_server import eventually

APPENDS = 10


def clerk():
    def by_turn(request):
        return [LOOK, PAY, REPORT][sum(m["role"] == "assistant" for m in request["messages"])]

    return ScriptedModel(by_turn, repeat_last=True)


class Crash(Exception):
    pass


async def submit(store, compiled):
    return await LocalBackend(store, compiled).start(Submission(input=INPUT))


async def crash_at(store, pools, run_id, number, committed):
    real, count = store.journal.append, itertools.count()

    async def append(*arguments):
        fatal = next(count) == number
        if committed or not fatal:
            await real(*arguments)
        if fatal:
            raise Crash

    store.journal.append = append
    with pytest.raises(Crash):
        await Driver(store, pools, await store.queue.take(run_id)).drive()
    store.journal.append = real


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("number", range(APPENDS))
async def test_a_crash_at_any_append_loses_nothing_and_pays_once(shop, store, number, committed):
    compiled = shop.project().compiled
    async with in_process_pools(store, compiled, clerk()) as pools:
        run_id = await submit(store, compiled)
        await crash_at(store, pools, run_id, number, committed)
        if lease := await store.queue.take(run_id):
            assert report(await Driver(store, pools, lease).drive()) == await LocalBackend(
                store
            ).get(run_id)
    run = await LocalBackend(store).get(run_id)
    assert (run.status, run.output, len(run.effects), len(shop.refunds)) == (
        "completed",
        PAID,
        1,
        1,
    )


async def test_an_answer_is_stored_together_with_its_verdict(shop, store):
    compiled, real, batches = shop.project().compiled, store.journal.append, []

    async def append(writer, batch, webhook):
        batches.append([entry.event.type for entry in batch.entries])
        await real(writer, batch, webhook)

    store.journal.append = append
    async with in_process_pools(store, compiled, clerk()) as pools:
        await Driver(store, pools, await store.queue.take(await submit(store, compiled))).drive()
    assert (len(batches), batches[-1][:2]) == (APPENDS, ["answer_proposed", "answer_accepted"])


async def test_a_run_that_is_handed_over_during_its_audit_keeps_the_answer(shop, store):
    compiled = shop.project().compiled
    async with in_process_pools(store, compiled, clerk()) as pools:
        run_id = await submit(store, compiled)
        driver = Driver(store, pools, await store.queue.take(run_id))

        async def never(request, topic=""):
            driver.hand_over(urgent=True)
            await asyncio.Event().wait()

        pools["auditor"].ask = never
        await driver.drive()
    assert (await store.journal.read(run_id))[-1].event.type == "answer_proposed"


async def test_a_run_keeps_its_definition_and_waits_if_a_tool_has_changed(shop, store):
    old, new = (
        shop.project().compiled,
        shop.project({"effect": "idempotent", "once_per": []}).compiled,
    )
    await store.catalog.publish(old.crew(None))
    async with in_process_pools(store, new, clerk()) as pools:
        lease = await store.queue.take(await submit(store, old))
        run = report(await Driver(store, pools, lease).drive())
    assert (run.status, run.waiting.kind, shop.refunds) == ("waiting", "review", [])


async def test_a_runner_works_through_the_queue(shop, store):
    compiled = shop.project({"once_per": []}).compiled
    async with in_process_pools(store, compiled, clerk()) as pools:
        runner = Runner(store, pools)
        runner.work_the_queue(capacity=2)
        for run_id in [await submit(store, compiled) for _ in range(5)]:
            assert [each async for each in LocalBackend(store).events(run_id)][
                -1
            ].event.type == "run_ended"
        await runner.close()
    assert len(shop.refunds) == 5


def journal(*timed):
    first = e.RunAccepted(run_id="r", crew="main", definition="d", tenant="t", user=None, input={})
    return [
        e.Entry(seq=i, at=at, event=event) for i, (at, event) in enumerate([(0, first), *timed])
    ]


def test_the_clock_skips_the_queue_outages_and_loading():
    state = fold(
        one_task().compiled.crew(None),
        journal(
            (100, e.RunClaimed(epoch=1)),
            (110, e.TaskStarted(task="job", role="worker")),
            (5000, e.RunClaimed(epoch=2)),
            (5005, e.ModelLoading(task="job", model="m")),
            (6000, e.ModelLoaded(task="job", model="m")),
        ),
    )
    assert state.clock.deadline == 6000 + 600 - 10 - 5


@pytest.mark.parametrize(
    "event",
    [
        e.AnswerAccepted(task="job", output="x"),
        e.ToolReturned(call=1, result=1),
        e.RunEnded(status="completed"),
    ],
)
def test_an_event_out_of_turn_is_refused(event):
    proposal = e.CallsProposed(
        task="job",
        model="m",
        prompt_tokens=0,
        completion_tokens=0,
        calls=[{"tool": "t", "args": {}}],
    )
    events = e.RunClaimed(epoch=1), e.TaskStarted(task="job", role="worker"), proposal, event
    with pytest.raises(IllegalEvent, match="Event 4"):
        fold(one_task().compiled.crew(None), journal(*enumerate(events)))


async def working(store, pools):
    runner = Runner(store, pools)
    runner.work_the_queue(10)
    return runner


async def test_a_tool_that_outlasts_many_leases_starts_once_even_if_its_runner_dies(shop, store):
    store.queue.lease_seconds, shop.before_paying = 0.2, lambda: time.sleep(2)
    compiled = shop.project({"once_per": []}).compiled
    async with in_process_pools(store, compiled, clerk()) as pools:
        first, run_id = await working(store, pools), await submit(store, compiled)
        await asyncio.to_thread(eventually, lambda: shop.contexts)
        second = await working(store, pools)
        await asyncio.sleep(0.8)
        await first.close()
        run = await LocalBackend(store).get(run_id, wait=20)
        await second.close()
    assert (run.output, len(shop.contexts)) == (PAID, 1)


async def test_a_handover_finishes_the_write_and_the_next_runner_goes_on(shop, store):
    shop.before_paying = lambda: time.sleep(0.3)
    compiled, model = shop.project().compiled, clerk()
    async with in_process_pools(store, compiled, model) as pools:
        first, run_id = await working(store, pools), await submit(store, compiled)
        await asyncio.to_thread(eventually, lambda: shop.contexts)
        await first.hand_over()
        run = await LocalBackend(store).get(run_id)
        assert (len(run.effects), await store.queue.depths()) == (
            1,
            {"queued": 1, "running": 0, "waiting": 0},
        )
        second = await working(store, pools)
        assert (await LocalBackend(store).get(run_id, wait=20)).output == PAID
        await asyncio.gather(first.close(), second.close())
    assert len(model.requests) == 3


async def test_a_run_that_keeps_breaking_its_runner_is_set_aside_and_can_be_retried(
    shop, store, monkeypatch
):
    store.queue.lease_seconds, compiled, backend = (
        0.2,
        shop.project().compiled,
        LocalBackend(store, person="ann"),
    )
    async with in_process_pools(store, compiled, clerk()) as pools:
        with monkeypatch.context() as patch:
            patch.setattr("callsheet.actors.driver.request_for", lambda *_: 1 / 0)
            runner, run_id = await working(store, pools), await submit(store, compiled)
            waiting = (await backend.get(run_id, wait=20)).waiting
        assert "5 runners in a row" in waiting.message
        await backend.decide(run_id, Decision(waiting_id=waiting.id, decision="retry"))
        assert (await backend.get(run_id, wait=20)).output == PAID
        await runner.close()


async def test_a_run_whose_journal_was_altered_is_given_up(shop, store):
    compiled = shop.project().compiled
    async with in_process_pools(store, compiled, clerk()) as pools:
        key = store.keys.run(run_id := await submit(store, compiled), "journal")
        record = await store.connection.command("LINDEX", key, 0)
        await store.connection.command("LSET", key, 0, record.replace(b"broken", b"intact"))
        runner = await working(store, pools)
        with pytest.raises(BrokenJournal, match="Event 0"):
            await LocalBackend(store).get(run_id, wait=20)
        await runner.close()
    assert shop.lookups == []


async def test_a_process_on_another_machine_is_dead_only_once_its_connection_is(store, monkeypatch):
    monkeypatch.setattr("callsheet.store.tools.intents.ABSENCE_SECONDS", 0.05)
    await store.connection.command("HSET", store.keys.run("r0", "intents"), 1, "elsewhere.1.1/a")
    async with store.signals.listen(store.intents.presence("elsewhere.1.1"), len):
        assert not await store.intents.is_over("r0", 1)
    await asyncio.sleep(0.1)
    assert await store.intents.is_over("r0", 1)
