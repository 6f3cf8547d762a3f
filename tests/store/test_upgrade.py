"""Releases side by side on one Redis: no runner is given a run that it cannot read."""

import asyncio

import pytest

from callsheet import Conflict, Unavailable
from callsheet.actors.auditor import Auditor
from callsheet.actors.mailbox import Pool
from callsheet.actors.runner import Runner
from callsheet.contracts import events as e
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from callsheet.store.keys import new_run_id
from callsheet.store.runs.journal import Append, JournalWriter
from callsheet.store.store import Store
from tests.desk import one_task
from tests.journals.dump import restore
from tests.store.test_journal import CREW, WAITING, append, cancel_run, entries
from tests.store.test_stored import FOLDER, RUNS


@pytest.fixture
async def newer(address):
    """The store as the next release's scripts use it."""
    async with Store(address) as store:
        store.connection.format += 1
        yield store


async def submit(store, conversation=None, **fields):
    run = e.RunAccepted(
        run_id=new_run_id(),
        crew="main",
        definition=CREW.digest,
        tenant="default",
        user=None,
        conversation=conversation,
        input={},
        **fields,
    )
    await store.catalog.publish(CREW)
    return (await store.queue.submit(run))[1]


async def claimed(store):
    return [each.run_id for each in await store.queue.claim(100)]


async def pen_for(store, run_id):
    """Without reading the journal, which this code cannot do for the next format."""
    lease = await store.queue.take(run_id)
    records = (await store.journal.snapshot(run_id)).records
    return JournalWriter(lease, len(records), records[-1][:64])


@pytest.mark.parametrize("how", ["queued", "lost", "due", "woken"])
@pytest.mark.parametrize("submitter", ["store", "newer"])
async def test_a_run_that_a_newer_release_wrote_to_is_left_to_it(store, newer, how, submitter):
    run_id = await submit(locals()[submitter])
    newer.queue.lease_seconds = 0
    writer = await pen_for(newer, run_id)
    match how:
        case "queued":
            await newer.queue.release(writer.lease)
        case "due":
            await append(newer, writer, WAITING.model_copy(update={"wake_at": 1}))
        case "woken":
            await append(newer, writer, WAITING)
            assert await cancel_run(store, run_id)
    assert (await claimed(store), await store.queue.take(run_id)) == ([], None)
    with pytest.raises(Unavailable, match="newer"):
        await LocalBackend(store).get(run_id)
    assert (await newer.queue.is_stranded(run_id), await claimed(newer)) == (False, [run_id])


async def test_a_newer_release_takes_older_runs_but_none_that_is_being_worked_on(store, newer):
    held, due = await submit(store), await submit(store)
    writer = await pen_for(store, held)
    await append(store, await pen_for(store, due), WAITING.model_copy(update={"wake_at": 1}))
    queued = await submit(store)
    assert await claimed(newer) == [due, queued]
    assert await newer.queue.depths() == {"queued": 0, "running": 3, "waiting": 0}
    assert await cancel_run(newer, held)  # Its letter may be one that the holder cannot read.
    assert (await store.queue.renew([writer.lease]), await claimed(newer)) == (([held], []), [held])


async def test_a_conversation_keeps_its_order_and_stays_with_the_newer_release(store, newer):
    async def finish(store, run_id):
        writer = await pen_for(store, run_id)
        page = Append(entries(writer, e.RunEnded(status="completed")).entries, segments=[b"{}"])
        await store.journal.append(writer, page)

    first, second = await submit(store, "c"), await submit(store, "c")
    assert (await claimed(store), await claimed(newer)) == ([first], [])
    await finish(store, first)
    third, fourth = await submit(newer, "c"), await submit(store, "c")
    for run_id in (second, third, fourth):
        assert (await claimed(store), await claimed(newer)) == ([], [run_id])
        await finish(newer, run_id)
    last, other = await submit(store, "c"), await submit(store, "d")
    assert (await claimed(store), await claimed(newer)) == ([other], [last])
    with pytest.raises(Conflict, match="newer"):
        await LocalBackend(store, one_task().compiled, runners=Pool([])).start(
            Submission(conversation="c")
        )


async def test_a_runner_that_meets_a_newer_journal_passes_it_on_unharmed(store, newer):
    run_id = await submit(store, format=e.FORMAT + 1)
    runner = Runner(store, {"planner": Pool([])})
    runner.work_the_queue(10)
    while (await store.journal.snapshot(run_id)).fields["format"] != str(e.FORMAT + 1):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    await runner.close()
    assert "newer" in (await Auditor(store).verify())[1][run_id]
    (lease,) = await newer.queue.claim(1)
    assert (lease.epoch, lease.losses, len((await store.journal.snapshot(run_id)).records)) == (
        2,
        0,
        1,
    )


async def test_format_1s_scripts_can_neither_find_nor_touch_what_this_release_has_taken(store):
    await restore(store, FOLDER / "redis.json")
    redis, shard = store.connection, store.keys.shard()
    taken = {await submit(store), *await claimed(store), RUNS["approval"]["id"]}
    await cancel_run(store, RUNS["approval"]["id"])
    assert len(taken) > 8
    assert await redis.command("KEYS", f"{shard}ready:*") == []
    assert await redis.command("EXISTS", f"{shard}leases", f"{shard}active") == 0
    waiting = {each.decode() for each in await redis.command("ZRANGE", f"{shard}waiting", 0, -1)}
    assert (len(waiting), waiting & taken) == (8, set())
    for run_id in taken:
        with pytest.raises(Unavailable, match="WRONGTYPE"):
            await redis.command("HGET", store.keys.run(run_id), "status")
