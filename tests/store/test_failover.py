"""A write starts only once its intent is on Redis's replicas."""

import asyncio
import signal
from urllib.parse import urlsplit

import pytest
import redis

from callsheet import Unavailable
from callsheet.store.local import local_server
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from tests.actors.test_takeover import clerk
from tests.desk import INPUT, LOOK, PAY, last_said
from tests.model_server import eventually
from tests.store.test_journal import cancel_run, submit
from tests.store.test_local_redis import server_process

KEY = b"k" * 32


@pytest.fixture
def pair(tmp_path):
    with (
        local_server(tmp_path / "a", print, False) as primary,
        local_server(tmp_path / "b", print, False) as replica,
    ):
        parts = urlsplit(primary)
        with redis.Redis.from_url(primary) as first, redis.Redis.from_url(replica) as second:
            first.config_set("repl-diskless-sync-delay", 0)
            second.config_set("masterauth", parts.password)
            second.replicaof(parts.hostname, parts.port)
            eventually(lambda: second.info()["master_link_status"] == "up")
            yield primary, replica, second


def test_after_a_failover_during_a_write_it_is_in_doubt_and_not_repeated(shop, pair, serve):
    primary, replica, promoted = pair
    shop.before_paying = lambda: promoted.replicaof("NO", "ONE")  # All from here on is lost.
    project = shop.project({"once_per": [], "timeout": 1})
    run = (
        serve(project, model=clerk(), address=Address(primary, "p", KEY)).client().run(input=INPUT)
    )
    survivor = serve(project, model=clerk(), address=Address(replica, "p", KEY))
    assert (survivor.client().wait(run.id).waiting.kind, len(shop.refunds)) == ("in_doubt", 1)


def test_no_write_starts_while_the_replica_does_not_answer(shop, pair, serve, monkeypatch):
    monkeypatch.setattr("callsheet.store.tools.intents._REPLICATION_MS", 200)
    primary, replica, _ = pair
    process = server_process(replica)
    process.send_signal(signal.SIGSTOP)
    try:
        service = serve(shop.project(), LOOK, PAY, address=Address(primary, "p", KEY))
        service.client().run(input=INPUT)
    finally:
        process.send_signal(signal.SIGCONT)
    assert (last_said(service.model.requests[-1])["error"]["code"], shop.refunds) == (
        "not_replicated",
        [],
    )


async def test_an_attempt_that_has_lost_its_claim_cannot_say_that_the_write_failed(store):
    run_id = await submit(store)
    await store.connection.command("HSET", store.keys.run(run_id, "intents"), 1, "another")
    with pytest.raises(Unavailable, match="lost the claim"):
        await store.intents.give_up(run_id, 1, "ours", b"failed")
    assert await store.journal.inbox(run_id) == {}


async def test_a_run_or_a_cancel_is_confirmed_only_once_a_slow_replica_has_it(pair):
    primary, replica, _ = pair
    process = server_process(replica)

    async def confirmed(work):
        process.send_signal(signal.SIGSTOP)
        try:
            early, _ = await asyncio.wait([work := asyncio.create_task(work)], timeout=0.2)
        finally:
            process.send_signal(signal.SIGCONT)
        assert not early
        return await work

    async with (
        Store(Address(primary, "p", KEY)) as store,
        Store(Address(replica, "p", KEY)) as copy,
    ):
        run_id = await confirmed(submit(store))
        await confirmed(cancel_run(store, run_id))
        assert list((await copy.journal.snapshot(run_id)).inbox) == ["cancel"]
