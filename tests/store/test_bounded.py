"""A Redis that is short of memory: what is archived, what is refused, and that nothing is lost."""

import asyncio
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import redis
import requests

from callsheet import Overloaded, Unavailable
from callsheet.actors.archiver import _SMALL_BYTES
from callsheet.actors.auditor import Auditor
from callsheet.contracts.runs import Feedback, Submission
from callsheet.roles.settings import ArchiveSpec
from callsheet.service.local import LocalBackend
from callsheet.store.local import local_server
from callsheet.store.redis import connection
from callsheet.store.redis.connection import Address
from callsheet.store.tools.business_keys import Holder
from callsheet.testing import answer, call
from tests.chat import Chat
from tests.cluster import metrics
from tests.desk import INPUT, LOOK, OUTCOMES, PAY, REPORT, last_said, one_task
from tests.model_server import eventually


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with local_server(tmp_path_factory.mktemp("redis"), print, durable=False) as url:
        yield url


@pytest.fixture
def server(url):
    with redis.Redis.from_url(url, decode_responses=True) as server:
        server.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        server.flushall()
        server.setrange("ballast", 50_000_000, "x")  # So that a few runs change no share.
        yield server


@pytest.fixture
def address(url, server, tmp_path):
    return Address(url, "p", b"k" * 32, str(tmp_path / "archive"))


def fill(server, share):
    server.config_set("maxmemory", int(server.info()["used_memory"] / share))


def archive_early(service, server):
    fill(server, 0.6)
    service.call(Auditor(service.store).archive(service.store.archive, ended_before=0))


def troubles(service):
    found = metrics(service.url, service.admin).items()
    return {key[1] for key, value in found if key[0] == "redis_trouble" and value}


def test_a_full_redis_refuses_new_work_ends_its_runs_and_recovers(serve, shop, server, address):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY, REPORT, address=address)
    client, ended = service.client(), []
    for number in range(6):
        run = client.run(input=INPUT)
        client.cancel(run.id)
        ended.append(client.wait(run.id))
        server.hset(f"callsheet:{{p:0}}:run:{run.id}:values", number, "x" * 4_000_000)
    server.delete("ballast")
    waiting = client.run(input=INPUT, idempotency_key="k")
    fill(server, 0.95)
    headers = {"Authorization": f"Bearer {service.admin}"}
    refused = requests.post(f"{service.url}/v1/runs", json={"input": INPUT}, headers=headers)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert ("Redis" in refused.text, troubles(service)) == (True, {"full"})
    for new_work in (lambda: client.send_event("e", "k"), lambda: client.remember("u", "k", "v")):
        with pytest.raises(Overloaded, match="Redis"):
            new_work()

    fill(server, 1.2)
    server.script_flush()
    with pytest.raises(redis.OutOfMemoryError):
        server.set("any", "write")
    assert client.submit(input=INPUT, idempotency_key="k").id == waiting.id
    client.resume(waiting.id, "approve", waiting.waiting.id)
    assert (client.wait(waiting.id).status, len(shop.refunds)) == ("completed", 1)

    service.call(Auditor(service.store).archive(service.store.archive, ended_before=0))
    assert (troubles(service), [client.get(each.id) for each in ended]) == (set(), ended)
    client.submit(input=INPUT)


async def test_where_redis_hides_its_size_it_can_be_stated(store, server, monkeypatch):
    assert (await store.memory.usage()).limit == server.info()["total_system_memory"] // 2
    monkeypatch.setenv(connection.MEGABYTES, "40")
    monkeypatch.setattr(connection, "_script", connection._script.__wrapped__)
    usage = await store.memory.usage()
    assert (usage.limit, usage.full) == (40 * 2**20, True)


def test_health_says_why_redis_is_filling(serve, server, address, tmp_path):
    (tmp_path / "archive").touch()
    service = serve(one_task(), "Fine.", address=address)
    run = service.client().run()
    fill(server, 0.6)

    async def archiving():
        job = asyncio.create_task(Auditor(service.store).keep_archiving(ArchiveSpec()))
        await asyncio.to_thread(eventually, lambda: troubles(service) == {"archive_down"})
        job.cancel()

    service.call(archiving())
    assert service.call(service.store.catalog.run_ids()) == [run.id]
    server.delete("callsheet:{p:0}:archiving:down")
    server.config_set("maxmemory-policy", "allkeys-lru")
    without = serve(one_task(), address=replace(address, archive=None))
    assert troubles(without) == {"no_archive", "evicts"}


def test_an_archived_run_is_resumed_and_rated_and_its_write_stands(serve, shop, server, address):
    def clerk(request):
        return [LOOK, PAY, REPORT][sum(each["role"] == "tool" for each in request["messages"])]

    service = serve(shop.project(), *[clerk] * 5, address=address)
    client = service.client()
    shop.after_paying = lambda: client.cancel(shop.contexts[0].run_id)
    run = client.run(input=INPUT, user="ann", idempotency_key="k")
    archive_early(service, server)
    assert (run.status, service.call(service.store.catalog.run_ids())) == ("cancelled", [])
    client.resume(run.id, "retry")
    assert (client.wait(run.id).status, len(shop.refunds)) == ("completed", 1)
    archive_early(service, server)
    client.rate(run.id, "up")
    archive_early(service, server)
    again = client.run(input=INPUT, user="ann", idempotency_key="k")
    assert (again.id, again.status, again.feedback.rating) == (run.id, "completed", "up")
    assert service.call(Auditor(service.store).verify()) == (1, {})


async def test_many_runs_are_archived_together_and_one_that_cannot_be_stays(store, serve, tmp_path):
    client = serve(one_task(), "Fine.", address=store.address).client()
    first, *others = (client.run(user=f"u{n}").id for n in range(20))
    owner = (await store.journal.snapshot(first)).fields["user_key"]
    (tmp_path / "archive/requests").mkdir(parents=True)
    (tmp_path / "archive/requests" / owner).touch()
    await Auditor(store).archive(store.archive, time.time() + 1)
    assert (await store.catalog.run_ids(), set(store.archive.run_ids())) == ([first], set(others))
    assert (await Auditor(store).verify(), list(tmp_path.rglob("*.tmp"))) == ((20, {}), [])


async def test_runs_of_any_length_are_archived_whole(store, serve):
    client = serve(one_task(description="{text}"), "Fine.", address=store.address).client()
    runs = [client.run(input={"text": "word " * count}).id for count in (1, 12_000, 1)]
    before = [await store.journal.read(each) for each in runs]
    assert (await store.journal.in_redis(runs[1], 0, _SMALL_BYTES))[1]
    await Auditor(store).archive(store.archive, time.time() + 1)
    assert await store.catalog.run_ids() == []
    assert [await store.journal.read(each) for each in runs] == before


def test_feedback_that_comes_while_its_run_is_being_archived_is_kept(serve, address):
    service = serve(one_task(), "Fine.", address=address)
    run, journal = service.client().run(), service.store.journal
    for rating in ("up", "down", "up"):
        seen = service.call(journal.snapshot(run.id))
        service.call(journal.rate(run.id, Feedback(rating=rating), '["feedback"]'))
        assert not service.call(journal.forget(seen, archived=True))


def test_a_once_per_key_holds_in_the_archive(serve, shop, server, address):
    def settle(request):
        return REPORT if "refund_id" in last_said(request) else answer(outcome="already_refunded")

    service = serve(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle, address=address)
    client, keys = service.client(), service.store.business_keys
    first = client.run(input=INPUT)
    names = [each.removesuffix("}").partition(":once:")[2] for each in server.keys("*:once:*")]
    archive_early(service, server)
    assert (client.run(input=INPUT).tasks[0].outcome, len(shop.refunds)) == ("already_refunded", 1)
    assert (bool(names), server.keys("*:once:*")) == (True, [])

    holder, done = service.call(keys.reserve(names[0], None))
    assert (holder.run_id, done) == (first.id, True)
    service.call(keys.free(names[0], Holder(first.id, 99)))
    assert service.call(keys.used(names)) == set(names)
    service.call(keys.free(names[0], holder))
    assert service.call(keys.used(names)) == set(names[1:])
    shutil.rmtree(address.archive)
    with pytest.raises(Unavailable, match="Mount it"):
        service.call(keys.reserve(names[0], holder))


def test_a_retry_makes_no_second_run_while_its_archive_is_away(serve, server, address, tmp_path):
    service = serve(one_task(), "Done.", address=address)
    wanted, backend = Submission(), LocalBackend(service.store, one_task().compiled)
    first = service.client().run(idempotency_key="k")
    archive_early(service, server)
    shutil.move(address.archive, tmp_path / "away")
    service.client().run(idempotency_key="another")
    with pytest.raises(Unavailable, match="Mount it"):
        archive_early(service, server)
    assert not Path(address.archive).exists()  # What went there would be hidden by the mount.
    with pytest.raises(Unavailable, match="Mount it"):
        service.call(backend.start(wanted, "k"))
    shutil.copytree(tmp_path / "away", address.archive, dirs_exist_ok=True)
    assert service.client().run(idempotency_key="k").id == first.id


def test_an_archive_that_is_lost_can_be_given_up(serve, server, address):
    service = serve(one_task(), "Done.", address=address)
    first = service.client().run(idempotency_key="k")
    archive_early(service, server)
    shutil.rmtree(archive := Path(address.archive))
    archive.mkdir()
    (archive / ".requests").touch()
    assert service.client().run(idempotency_key="k").id != first.id


@pytest.mark.parametrize("end", ["forget", "erase", "expire", "a day"])
def test_a_conversation_goes_on_from_the_archive(serve, shop, server, address, tmp_path, away, end):
    project = one_task(*shop.tools(once_per=[], requires=[]), description="{text}")
    chat = Chat(lambda project, model: serve(project, model=model, address=address), project)
    service = chat.service
    chat.say("Pay me", PAY, "Sent R-1.")
    for message in ("Thanks", "Bye"):
        archive_early(service, server)
        assert not any(map(server.keys, ["*thread:*", "*talk*", "*line:*"]))
        chat.say(message)
    archive_early(service, server)
    again = chat.say("Pay it", PAY)
    assert (again.status, len(shop.refunds), "Pay me" in chat.seen) == ("waiting", 1, True)
    chat.runtime.cancel(again.id)
    chat.runtime.wait(again.id)
    archive_early(service, server)
    if end == "a day":
        away(86_401)
    elif end == "expire":
        Auditor(service.store).expire(service.store.archive, time.time() + 1)
    else:
        getattr(chat.runtime, end)("ann")
    assert any(tmp_path.glob("archive/threads/*/*")) == (end == "a day")
    chat.say("Hello")
    assert "Pay me" not in chat.seen


def test_archiving_a_later_turn_does_not_bring_an_earlier_question_back(serve, server, address):
    project = one_task(description="{text}", crew={"ask_user": True})
    chat = Chat(lambda project, model: serve(project, model=model, address=address), project)
    asked = chat.say("Delete it", call("ask_user", question="Sure?"))
    thread = server.keys("*:thread:*:runs")[0]
    other = chat.say("Hello", conversation="other")
    talk = thread.split(":")[-2]
    server.hset(f"callsheet:{{p:0}}:run:{other.id}:state", "talk", talk)
    server.zadd(thread, {other.id: 2 * time.time() * 1e6})
    archive_early(chat.service, server)
    assert chat.say("Yes").id != asked.id
