"""The store's own promises: leases, epochs, the chain, the inbox and intents."""

import asyncio

import pytest

from callsheet import Unavailable
from callsheet.contracts import events as e
from callsheet.roles.settings import Service
from callsheet.store.keys import new_run_id
from callsheet.store.redis.connection import Address
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.journal import Append, JournalWriter, LeaseLost
from callsheet.store.store import Store
from tests.desk import one_task

CREW = one_task().compiled.crew(None)
WAITING = e.RunWaiting(waiting={"id": "w", "kind": "in_doubt", "message": "", "decisions": []})


async def submit(store, tenant="default", service=None, **options):
    run = e.RunAccepted(
        run_id=new_run_id(), crew="main", definition=CREW.digest, tenant=tenant, user=None, input={}
    )
    await store.catalog.publish(CREW)
    return (await store.queue.submit(run, service, **options))[1]


async def hold(store):
    run_id = await submit(store)
    return (await store.journal.open(await store.queue.take(run_id)))[0]


def entries(writer, *events):
    return Append(
        [e.Entry(seq=writer.length + i, at=0, event=each) for i, each in enumerate(events)]
    )


async def append(store, writer, *events):
    await store.journal.append(writer, entries(writer, *events))


async def cancel_run(store, run_id):
    stop = e.StopRequested(status="cancelled", reason={"code": "cancelled", "message": ""})
    return await store.journal.post(run_id, "cancel", stop)


async def test_a_tenant_runs_no_more_at_once_than_its_limit_and_by_priority(store):
    service = Service(each_tenant={"concurrency": 1})
    low, normal, high = [
        await submit(store, "t", service, priority=p) for p in ("low", "normal", "high")
    ]
    for expected in (high, normal, low):
        (lease,) = await store.queue.claim(10)
        assert lease.run_id == expected
        await append(store, (await store.journal.open(lease))[0], e.RunEnded(status="completed"))


async def test_only_the_active_generation_claims(store):
    await submit(store)
    await store.maintenance.hold("shift", "new", 60)
    assert [len(await store.queue.claim(1, generation)) for generation in ("old", "new")] == [0, 1]


async def test_a_run_is_claimed_once_until_its_lease_runs_out(store):
    run_id = await submit(store)
    store.queue.lease_seconds = 0.3
    (first,) = await store.queue.claim(10)
    assert await store.queue.claim(10) == []
    await asyncio.sleep(0.35)
    (second,) = await store.queue.claim(10)
    assert (second.run_id, second.epoch) == (run_id, first.epoch + 1)
    assert await store.queue.renew([first]) == ([run_id], [])


async def test_renewing_keeps_a_lease(store):
    await submit(store)
    store.queue.lease_seconds = 0.01
    leases = await store.queue.claim(1)
    store.queue.lease_seconds = 60
    await store.queue.renew(leases)
    await asyncio.sleep(0.02)
    assert await store.queue.claim(1) == []


async def test_tenants_take_turns(store):
    flood = [await submit(store, "big") for _ in range(5)]
    lone = await submit(store, "small")
    assert {each.run_id for each in await store.queue.claim(2)} == {flood[0], lone}


async def test_a_superseded_runner_can_neither_append_nor_start_a_tool(store):
    writer = await hold(store)
    await append(store, writer, e.WriteIntended(call=1))
    run_id, old = writer.lease.run_id, writer.lease.epoch
    new = await store.queue.take(run_id)
    with pytest.raises(LeaseLost):
        await append(store, writer, e.CallRechecked(call=1))
    assert await store.intents.begin(run_id, old, 1, "a") == "fenced"
    assert await store.intents.begin(run_id, old, 2) == "fenced"
    assert await store.intents.begin(run_id, new.epoch, 1, "b") == "go"


async def test_a_write_starts_at_most_once_and_only_with_an_intent(store):
    writer = await hold(store)
    begin = lambda attempt: store.intents.begin(writer.lease.run_id, writer.lease.epoch, 1, attempt)  # noqa: E731
    assert await begin("a") == "fenced"
    await append(store, writer, e.WriteIntended(call=1))
    assert [await begin(each) for each in "aab"] == ["go", "go", "started"]


async def test_no_tool_starts_after_a_cancel(store):
    writer = await hold(store)
    await append(store, writer, e.WriteIntended(call=1))
    await cancel_run(store, writer.lease.run_id)
    assert await store.intents.begin(writer.lease.run_id, writer.lease.epoch, 1, "a") == "halted"


@pytest.mark.parametrize("event", [e.CallRechecked(call=1), e.RunEnded(status="completed")])
async def test_an_append_whose_reply_was_lost_can_be_repeated(store, event):
    writer = await hold(store)
    twin, batch = JournalWriter(writer.lease, writer.length, writer.head), entries(writer, event)
    await store.journal.append(writer, batch)
    await store.journal.append(twin, batch)
    assert (twin, len(await store.journal.read(writer.lease.run_id))) == (writer, 2)


async def test_an_ended_run_takes_nothing_more_and_leaves_no_loose_keys(store):
    writer = await hold(store)
    run_id = writer.lease.run_id
    await cancel_run(store, run_id)
    await append(store, writer, e.WriteIntended(call=1), e.RunEnded(status="completed"))
    with pytest.raises(LeaseLost):
        await append(store, writer, e.CallRechecked(call=1))
    assert (await cancel_run(store, run_id), await store.queue.take(run_id)) == (False, None)
    keys = await store.connection.command("KEYS", f"{store.keys.run(run_id)}*")
    assert sorted(key.decode() for key in keys) == [
        store.keys.run(run_id),
        store.keys.run(run_id, "journal"),
        store.keys.run(run_id, "state"),
    ]


@pytest.mark.parametrize("mail_first", [True, False])
async def test_mail_queues_a_waiting_run_whichever_comes_first(store, mail_first):
    writer = await hold(store)
    steps = [cancel_run(store, writer.lease.run_id), append(store, writer, WAITING)]
    for step in steps if mail_first else reversed(steps):
        assert await store.queue.claim(1) == []
        await step
    (lease,) = await store.queue.claim(1)
    assert (await store.journal.inbox(lease.run_id))["cancel"].status == "cancelled"


async def test_a_forged_message_is_not_read(store):
    writer = await hold(store)
    message = b"0" * 64 + e.ToolReturned(call=1, result=1).model_dump_json().encode()
    await store.connection.command(
        "HSET", store.keys.run(writer.lease.run_id, "inbox"), "x", message
    )
    assert await store.journal.inbox(writer.lease.run_id) == {"x": None}


@pytest.mark.parametrize(
    "change",
    [
        lambda r: [r[0], r[1].replace(b"42", b"99"), r[2]],
        lambda r: [r[0], r[2]],
        lambda r: [r[0], r[2], r[1]],
    ],
)
async def test_an_altered_journal_is_not_continued(store, change):
    writer = await hold(store)
    await append(store, writer, e.ToolReturned(call=1, result=42), e.ToolReturned(call=2, result=1))
    key = store.keys.run(writer.lease.run_id, "journal")
    records = await store.connection.command("LRANGE", key, 0, -1)
    await store.connection.command("DEL", key)
    await store.connection.command("RPUSH", key, *change(records))
    with pytest.raises(BrokenJournal, match="Event 1"):
        await store.journal.open(writer.lease)


async def test_values_survive_exactly_and_large_ones_are_stored_once(store):
    writer = await hold(store)
    small, large = {"a": [], "n": 2**62 + 1, "refs": {"x": "ab"}}, ["é" * 10_000]
    results = [small, large, large]
    await append(store, writer, *(e.ToolReturned(call=1, result=each) for each in results))
    run_id = writer.lease.run_id
    assert [each.event.result for each in await store.journal.read(run_id, 1)] == results
    (ref,) = await store.connection.command("HKEYS", store.keys.run(run_id, "values"))
    await store.connection.command("HSET", store.keys.run(run_id, "values"), ref, '["other"]')
    with pytest.raises(BrokenJournal, match="changed"):
        await store.journal.read(run_id)


async def test_commands_survive_a_dropped_connection_and_forgotten_scripts(store):
    run_id = await submit(store)
    own = await store.connection.command("CLIENT", "ID")
    await store.connection.command("SCRIPT", "FLUSH")
    await store.connection.command("CLIENT", "KILL", "ID", own, "SKIPME", "no")
    assert len(await store.journal.read(run_id)) == 1


async def test_another_chain_key_is_refused(store, address):
    await store.require_own_key()
    async with Store(Address(address.url, address.project, b"another")) as other:
        with pytest.raises(Unavailable, match="CALLSHEET_CHAIN_KEY"):
            await other.require_own_key()
