"""Real Sentinels replace the primary, under runs that write."""

import asyncio
import subprocess

import pytest

from benchmarks.failover import play
from callsheet import Unavailable
from callsheet.store.redis.connection import Address, Connection
from callsheet.store.redis.primary import blocking_client
from callsheet.store.redis.rewrite import rewrite_files
from callsheet.store.store import Store
from tests.store.sentinels import Sentinels
from tests.store.test_journal import submit

KEY = b"k" * 32


async def test_no_run_is_lost_and_no_write_repeated_when_the_primary_hangs(tmp_path):
    with Sentinels(tmp_path) as servers:
        endings, wrong = await play(servers, 90, ["frozen"], at_once=20, lease_seconds=2)
    assert wrong == dict.fromkeys(wrong, 0)
    assert endings.keys() - {"in_doubt"} == {"completed", "already_done"}


async def test_over_tls_all_follows_a_primary_that_is_demoted_and_still_takes_writes(tmp_path):
    pem = tmp_path / "both.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "-", *subject]
    pem.write_bytes(subprocess.check_output(make, stderr=subprocess.DEVNULL))  # noqa: ASYNC221
    with Sentinels(tmp_path, certificate=str(pem)) as servers:
        heard = asyncio.Event()
        async with (
            Store(Address(servers.url, "p", KEY)) as store,
            store.signals.listen("news", lambda _: heard.set()),
        ):
            await store.require_durable()
            await rewrite_files(servers.url)
            accepted, former = [await submit(store)], store.connection.primary.url
            failing = asyncio.create_task(asyncio.to_thread(servers.fail_over, "demoted"))
            while store.connection.primary.url == former:
                accepted.append(await submit(store))
            await failing
            assert set(await store.catalog.run_ids()) == set(accepted)
            with blocking_client(servers.url) as client:
                assert client.connection_pool.connection_kwargs["port"] == servers.primary
                async with asyncio.timeout(10):
                    while not heard.is_set():
                        client.publish("news", "")
                        await asyncio.sleep(0.05)
        wrong = Connection(servers.url.replace("watch", "guess"), patience=0)
        with pytest.raises(Unavailable, match="No Sentinel names 'main'") as refusal:
            await wrong.command("PING")
        await wrong.close()
        assert "guess" not in str(refusal.value)


@pytest.mark.parametrize("rest", ["127.0.0.1:9", ":secret@127.0.0.1:9,/main", "127.0.0.1:x/main"])
def test_a_sentinel_url_of_another_form_is_refused(rest):
    with pytest.raises(Unavailable, match="has the form"):
        Connection(f"redis+sentinel://{rest}")
