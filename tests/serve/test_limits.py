"""One tenant's use of the service, and what the others notice of it."""

import asyncio
import contextlib
import json
import socket
import time

import psutil
import pytest

from callsheet import (
    AsyncClient,
    Client,
    Conflict,
    Overloaded,
    PermissionDenied,
    Task,
    ToolContext,
    tool,
)
from callsheet.base.values import digest
from callsheet.contracts.chat.pieces import Piece
from callsheet.serve.gateway import replies
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.testing import Reply, call
from callsheet.tools.workers.offences import OFFENCES, charge
from tests.desk import one_task, project_of
from tests.model_server import eventually
from tests.serve.test_gateway import ECHO, NEVER, http


def accepted(client):
    ids = []
    with contextlib.suppress(Overloaded):
        while True:
            ids.append(client.submit(message="x").id)
    return ids


def test_tenants_that_fill_the_queue_leave_room_for_the_next(serve):
    service = serve(ECHO, limits={"max_runs": 30}, working=False)
    taken = [len(accepted(service.client(name, tenant=name))) for name in "abcdef"]
    assert taken == [30, 6, 5, 4, 3, 3]


def test_a_tenant_that_fills_the_runner_keeps_no_other_waiting(serve):
    service = serve(ECHO, lambda asked: NEVER if "slow" in str(asked) else "Hi.", working=False)
    busy, quiet = (service.client(name, tenant=name) for name in "ab")
    for _ in range(12):
        busy.submit(message="slow")

    async def work():
        service.runner.work_the_queue(5)

    service.call(work())
    eventually(lambda: len(service.model.requests) == 5)
    assert [quiet.run(message="x").output for _ in range(3)] == ["Hi."] * 3
    assert len(busy.runs(status="running").runs) == 5


def test_a_tenant_has_only_so_many_waiting_runs(serve):
    project = one_task(description="{text}", inputs={"text": "string"}, human_input=True)
    service = serve(project, "Hi.", limits={"each_tenant": {"max_waiting": 2}})
    client = service.client()
    first, _ = (client.run(message="x") for _ in range(2))
    with pytest.raises(Overloaded, match="waiting runs"):
        client.submit(message="x")
    assert service.client("b", tenant="b").run(message="x").status == "waiting"
    client.cancel(first.id)
    client.wait(first.id)
    assert client.run(message="x").status == "waiting"


def test_past_its_tokens_for_the_day_a_tenant_starts_no_run_until_midnight(serve):
    limits = {"tenants": {"default": {"tokens_per_day": 200}}}
    service = serve(ECHO, lambda asked: Reply("Hi.", delay="slow" in str(asked)), limits=limits)
    client = service.client()
    under_way = client.submit(message="slow")
    assert [client.run(message="x").usage.prompt_tokens for _ in range(2)] == [100, 100]
    refused = http(service, "POST", "/v1/runs", json={"message": "x"})
    assert "tokens for today" in refused.json()["error"]["message"]
    assert (time.time() + int(refused.headers["Retry-After"]) + 5) % 86_400 < 10
    with Client(service.url, service.admin) as patient, pytest.raises(Overloaded) as raised:
        patient.submit(message="x")  # At once, since its patience would not last.
    assert abs(raised.value.retry_after - int(refused.headers["Retry-After"])) < 5
    assert client.wait(under_way.id).status == "completed"
    assert service.client("b", tenant="b").run(message="x").status == "completed"
    key = f"{service.store.keys.shard()}tokens:{digest('default')}"
    left = service.call(service.store.connection.apart(("TTL", key)))[0]
    assert (time.time() + left + 5) % 86_400 < 10


async def test_a_full_queue_refuses_before_any_other_work(serve, monkeypatch):
    service = serve(ECHO, limits={"max_runs": 2}, working=False)
    client = service.client()
    kept = client.submit(message="x", user="ann", idempotency_key="k")
    accepted(client)
    scripts, script = [], service.store.connection.script
    monkeypatch.setattr(
        service.store.connection, "script", lambda *a, **k: scripts.append(a[0]) or script(*a, **k)
    )
    async with AsyncClient(service.url, service.admin, patience=0) as flood:
        sent = (flood.submit("no such crew") for _ in range(100))
        refusals = await asyncio.gather(*sent, return_exceptions=True)
    assert {type(each) for each in refusals} == {Overloaded}
    assert set(scripts) == {"room"}
    assert len(scripts) < 100
    assert client.submit(message="x", user="ann", idempotency_key="k").id == kept.id
    with pytest.raises(Conflict):
        client.submit(message="y", user="ann", idempotency_key="k")
    with pytest.raises(Overloaded):
        client.submit(message="x", user="bob", idempotency_key="k")
    counted = 'refused_runs_total{limit="service"} 102.0'
    eventually(lambda: counted in http(service, "GET", "/metrics").text)


def test_a_full_queue_takes_answers_and_cancels_and_then_runs_again(serve):
    pay = tool(name="pay", description="Pay.", confirm=True)(lambda: "paid")
    project = one_task(pay, description="{text}", inputs={"text": "string"})
    model = lambda asked: NEVER if "slow" in str(asked) else call("pay")  # noqa: E731
    service = serve(project, model, limits={"max_runs": 1})
    client, chat = service.client(), {"user": "ann", "conversation": "c"}
    waiting = client.run(message="Pay it.", **chat)
    slow = client.submit(message="slow")
    assert accepted(client) == accepted(client) == []
    assert client.submit(message="no", **chat).id == waiting.id
    for run in (slow, waiting):
        client.cancel(run.id)
        client.wait(run.id)
    assert client.submit(message="slow").status in ("queued", "running")


def test_a_revoked_key_is_told_nothing_of_the_queue(serve):
    service = serve(ECHO, limits={"max_runs": 1}, working=False)
    client = service.client("app")
    accepted(client)
    (key,) = [k for k in service.call(service.store.api_keys.list_keys()) if k.name == "app"]
    service.call(service.store.api_keys.revoke_key(key.id))
    with pytest.raises(PermissionDenied):
        client.submit(message="x")


def unread(service, path, body=None):
    port = int(service.url.rpartition(":")[2])
    method, data = ("POST", json.dumps(body)) if body else ("GET", "")
    sent = f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.admin}\r\n"
    sent += f"Content-Length: {len(data)}\r\n\r\n{data}"
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.connect(("127.0.0.1", port))
    link.sendall(sent.encode())
    return service.exits.enter_context(link)


def open_at(links):
    """Those of our connections whose other end this process still has."""
    ours = {link.getsockname() for link in links}
    return sum(each.raddr in ours for each in psutil.Process().net_connections())


@pytest.fixture
def long_run(serve):
    """Its journal has 12 MB."""
    look = tool(name="look", description="Look.", effect="read")(lambda: "word " * 80_000)
    service = serve(project_of(*(Task(name=f"t{n}", tool=look) for n in range(15))))
    return service, service.client().run().id


def test_a_stream_that_is_not_read_holds_only_a_page(long_run, monkeypatch):
    service, run_id = long_run
    whole = service.client().trace(run_id)
    assert list(service.client().events(run_id)) == whole
    read, page = [], service.store.journal.page

    async def counted(*given, **named):
        found = await page(*given, **named)
        read.append(found[0].size)
        return found

    monkeypatch.setattr(service.store.journal, "page", counted)
    link = unread(service, f"/v1/runs/{run_id}/events")
    assert link.recv(12) == b"HTTP/1.1 200"
    time.sleep(1)
    assert 0 < sum(read) < 4_000_000 < len(str(whole)) / 2


def test_a_chat_stream_that_is_never_read_is_not_read_ahead_and_its_run_ends(serve, monkeypatch):
    made = []

    async def long_reply(reply):
        for seq in range(400):
            made.append(seq)
            yield Piece(type="text", run_id=reply.id.run_id, seq=seq, text="word " * 10_000)

    monkeypatch.setattr("callsheet.serve.gateway.replies.Reply.parts", long_reply)
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.LOOK_SECONDS", 0.2)
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.MOST_LOOKS", 3)
    service, held = serve(ECHO, NEVER), []
    hang_up = replies.Reply.hang_up
    monkeypatch.setattr(replies.Reply, "hang_up", lambda it: held.append(len(made)) or hang_up(it))
    body = {"model": "main", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    link = unread(service, "/v1/chat/completions", body)
    assert link.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: held and not open_at([link]))
    assert 0 < held[0] < 40
    client = service.client()
    assert client.wait(client.runs().runs[0].id).status == "cancelled"


def test_a_tenant_keeps_only_a_few_connections_that_do_not_read(long_run, monkeypatch):
    service, run_id = long_run
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.MOST_LOOKS", 10**6)
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.MOST_STALLED", 2)
    paths = [f"/v1/runs/{run_id}/{each}" for each in ("events", "events", "trace", "events")]
    links = [unread(service, path) for path in paths]
    eventually(lambda: open_at(links) == 2)
    monkeypatch.setattr("callsheet.serve.gateway.slow_clients.MOST_LOOKS", 3)
    eventually(lambda: open_at(links) == 0)
    assert [link.recv(12) for link in links] == [b"HTTP/1.1 200"] * 4


def test_a_tenant_that_holds_all_the_requests_it_may_leaves_some_for_others(serve, monkeypatch):
    monkeypatch.setattr("callsheet.serve.gateway.auth.MAX_OPEN_REQUESTS", 10)
    service = serve(ECHO, working=False)
    path = f"/v1/runs/{service.client().submit(message='x').id}/events"
    answers = [unread(service, path).recv(12)[-3:] for _ in range(10)]
    assert answers == [b"200"] * 8 + [b"429"] * 2
    assert service.client("b", tenant="b").submit(message="x").status == "queued"


def test_health_names_the_tools_kept_apart_and_tells_the_operator_of_tenants_breakers(serve):
    down = {"a", "b"}

    @tool(effect="read", retries=0, breaker={"failures": 1, "seconds": 0.2})
    def look(ctx: ToolContext) -> str:
        """Look."""
        if ctx.tenant in down:
            raise ConnectionError
        return "seen"

    async def offend():
        offences = ExpiringSet(service.store, OFFENCES, "")
        for tools in (["look", "innocent"], ["look"], ["check"]):
            offences.add(*charge(tools))

    service = serve(project_of(Task(name="t", tool=look)))
    rights = ["run", "read", "metrics"]
    clients = {each: service.client(each, tenant=each, rights=rights) for each in "abc"}
    assert [each.run().status == "completed" for each in clients.values()] == [False, False, True]
    assert service.client().health().tools[0].open_for == ["a", "b"]
    assert [each.health().tools[0].open_for for each in clients.values()] == [[], [], []]
    down.remove("a")
    eventually(lambda: clients["a"].run().status == "completed")
    eventually(lambda: service.client().health().tools[0].open_for == ["b"])
    service.call(offend())
    assert clients["c"].health().quarantined == ["check", "look"]
    assert service.client("d", crews=["main"], rights=rights).health().quarantined == ["look"]
