"""Many timers that fall due together, as the queue sees them."""

import asyncio

from callsheet.contracts import events as e
from callsheet.roles.settings import Service
from callsheet.store.keys import new_run_id
from callsheet.store.runs.journal import Append

TIMER = {"id": "t", "kind": "timer", "message": "", "decisions": []}


async def submit(store, tenant, limits=None):
    about = {"crew": "c", "definition": "d", "user": None, "input": {}}
    return await store.queue.submit(
        e.RunAccepted(run_id=new_run_id(), tenant=tenant, **about), limits
    )


async def test_a_tenants_due_timers_neither_shut_another_out_nor_go_before_it(store):
    async def park(lease):
        writer, _ = await store.journal.open(lease)
        parked = e.Entry(seq=1, at=0, event=e.RunWaiting(waiting=TIMER, wake_at=1))
        await store.journal.append(writer, Append([parked]))

    await asyncio.gather(*(submit(store, "many") for _ in range(300)))
    await asyncio.gather(*map(park, await store.queue.claim(300)))
    assert len(await store.queue.claim(2)) == 2
    verdict, run_id = await submit(store, "other", Service(max_runs=10))
    assert verdict == "accepted"
    assert run_id in [each.run_id for each in await store.queue.claim(2)]
    assert len(await store.queue.claim(1000)) == 297
    assert (await submit(store, "other", Service(max_runs=10)))[0] == "service"
