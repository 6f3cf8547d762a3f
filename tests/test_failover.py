"""A write starts only once its intent is on Redis's replicas."""

import signal
from urllib.parse import urlsplit

import pytest
import redis

from callsheet.store.connection import Address
from callsheet.store.local import local_server
from tests.desk import INPUT, LOOK, PAY, last_said
from tests.model_server import eventually
from tests.test_local_redis import server_process
from tests.test_takeover import clerk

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
    monkeypatch.setattr("callsheet.store.intents._REPLICATION_MS", 200)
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
