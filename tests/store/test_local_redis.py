import subprocess
import sys

import psutil
import pytest
import redis

from callsheet import Unavailable
from callsheet.store.local import local_server
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from tests.model_server import eventually


def server_process(url):
    with redis.Redis.from_url(url) as client:
        return psutil.Process(client.info()["process_id"])


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_is_shared_lives_until_the_last_user_leaves_and_keeps_its_data(tmp_path):
    first = local_server(tmp_path, print)
    url = first.__enter__()
    process = server_process(url)
    with local_server(tmp_path, print) as same, redis.Redis.from_url(same) as client:
        first.__exit__(None, None, None)
        client.set("kept", "yes")
    assert (same, gone(process)) == (url, True)
    with local_server(tmp_path, print) as url, redis.Redis.from_url(url) as client:
        assert client.get("kept") == b"yes"


def test_it_is_on_loopback_behind_a_password(tmp_path):
    with local_server(tmp_path, print) as url:
        (port,) = [c.laddr for c in server_process(url).net_connections() if c.status == "LISTEN"]
        assert port.ip == "127.0.0.1"
        with (
            pytest.raises(redis.AuthenticationError),
            redis.Redis(port.ip, port.port, retry=None) as client,
        ):
            client.ping()


def test_it_stops_when_its_last_user_is_killed(tmp_path):
    code = (
        "import sys, pathlib; from callsheet.store.local import local_server\n"
        "with local_server(pathlib.Path(sys.argv[1]), len) as url: print(url, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=-1, stdout=-1, text=True
    ) as user:
        process = server_process(user.stdout.readline().strip())
        user.kill()
    assert eventually(lambda: gone(process))


async def test_it_comes_back_with_its_data_after_a_crash(tmp_path):
    with local_server(tmp_path, print) as url:
        async with Store(Address(url, "p", b"k")) as store:
            await store.connection.command("SET", "kept", "yes")
            server_process(url).kill()
            assert await store.connection.command("GET", "kept") == b"yes"


@pytest.mark.parametrize(
    ("setting", "value", "excusable"),
    [
        ("maxmemory-policy", "allkeys-lru", False),
        ("appendonly", "no", True),
        ("appendfsync", "everysec", True),
    ],
)
async def test_a_redis_that_could_forget_is_refused(
    tmp_path, monkeypatch, setting, value, excusable
):
    with local_server(tmp_path, print) as url:
        async with Store(Address(url, "p", b"k")) as store:
            await store.require_durable()
            await store.connection.command("CONFIG", "SET", setting, value)
            if not excusable:
                monkeypatch.setenv("CALLSHEET_REDIS_DURABLE", "1")
            with pytest.raises(Unavailable, match=setting):
                await store.require_durable()
            monkeypatch.setenv("CALLSHEET_REDIS_DURABLE", "1")
            if excusable:
                await store.require_durable()
