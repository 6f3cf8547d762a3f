"""An erasure that has succeeded has left nothing in any of Redis's files."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import redis

from callsheet import Conflict, NotFound
from callsheet.store.local import local_server
from callsheet.store.redis.connection import Address
from tests.desk import one_task
from tests.model_server import eventually

USERS = [f"user-{n}" for n in range(5)]


@pytest.fixture
def servers(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(name):
            url = stack.enter_context(local_server(tmp_path / name, print))
            server = stack.enter_context(redis.Redis.from_url(url))
            server.config_set("rdbcompression", "no")
            return url, server

        yield start


def talked(serve, url):
    service = serve(one_task(description="{text}"), "Hi.", address=Address(url, "p", b"k" * 32))
    for user in USERS:
        service.client().run(message=f"secret-of-{user}", user=user, conversation="c")
    return service


def holding(folder, user):
    found = []
    for file in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            found += [file.name] * (f"secret-of-{user}".encode() in file.read_bytes())
    return found


def test_users_erased_at_once_are_each_gone_when_told_so(serve, servers, tmp_path):
    url, server = servers("redis")
    service = talked(serve, url)
    server.save()
    assert len(holding(tmp_path, USERS[0])) == 2
    server.config_set("rdb-key-save-delay", 3000)  # As slow as a large store.
    server.bgrewriteaof()

    def erase(user, client):
        return client.erase(user).runs, holding(tmp_path, user)

    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(erase, USERS, [service.client() for _ in USERS])) == [(1, [])] * 5


def test_a_replicas_files_are_rewritten_too(serve, servers, tmp_path):
    (url, primary), (_, replica) = servers("primary"), servers("replica")
    service, parts = talked(serve, url), urlsplit(url)
    primary.config_set("repl-diskless-sync-delay", 0)
    replica.config_set("masterauth", parts.password, "requirepass", parts.password)
    replica.replicaof(parts.hostname, parts.port)
    eventually(lambda: replica.info()["master_link_status"] == "up")
    assert holding(tmp_path / "replica", USERS[0])
    service.client().erase(USERS[0])
    assert holding(tmp_path, USERS[0]) == []


def test_a_log_that_cannot_be_rewritten_is_no_success(serve, servers, tmp_path):
    url, server = servers("redis")
    client = talked(serve, url).client()
    server.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
    with pytest.raises(Conflict, match="may still be in Redis's files"):
        client.erase(USERS[0])
    server.execute_command("ACL", "SETUSER", "default", "+bgrewriteaof")
    with pytest.raises(NotFound):
        client.erase(USERS[0])
    assert holding(tmp_path, USERS[0]) == []


def test_a_user_whom_the_tenant_does_not_have_is_not_found(serve):
    service = serve(one_task(), "Hi.")
    client, other = service.client(), service.client("other", tenant="acme", rights=["admin"])
    run = client.run(user="ann")
    client.remember("bob", "tier", "gold")
    with pytest.raises(NotFound, match="'ann' in the tenant 'acme'"):
        other.erase("ann")
    assert client.get(run.id) == run
    assert [client.erase(user).runs for user in ("ann", "bob")] == [1, 0]
