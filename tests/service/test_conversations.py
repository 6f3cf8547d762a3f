"""Reading a conversation back, for as long as its runs are kept."""

import time
from dataclasses import replace

import pytest

from callsheet import Crew, Project, Role, Task
from callsheet.actors.auditor import Auditor
from callsheet.base.errors import NotFound
from callsheet.testing import call
from callsheet.testing.runtime import scratch_address
from tests.chat import Chat
from tests.desk import MODELS


@pytest.fixture
def chat(serve, tmp_path):
    def crew(name):
        return Crew([Task(name=name, agent=Role(name), description="{text}")], ask_user=True)

    project = Project(models=MODELS, crews={name: crew(name) for name in ("shop", "hr")})
    address = replace(scratch_address(), archive=str(tmp_path))
    return Chat(lambda project, model: serve(project, model=model, address=address), project)


def texts(client, name="c", **options):
    return [each.text for each in client.conversation("ann", name, **options).messages]


def archive(chat):
    store = chat.service.store
    chat.service.call(Auditor(store).archive(store.archive, time.time() + 1))


def test_a_thread_holds_what_was_said_and_told_and_not_what_was_edited(chat):
    client = chat.runtime
    run = chat.say("A mug", call("ask_user", question="Which?"), crew="shop")
    client.resume(run.id, "answer", run.waiting.id, text="Blue")
    client.wait(run.id)
    typo = chat.say("Thnaks", "Pardon?", crew="shop")
    chat.say("Thanks", "Welcome.", crew="shop", replaces=typo.id)
    chat.say("Other", crew="shop", conversation="a/b")
    assert texts(client) == ["A mug", "Which?", "Blue", "Fine.", "Thanks", "Welcome."]
    assert (texts(client, runs=1), texts(client, "a/b")) == (
        ["Thanks", "Welcome."],
        ["Other", "Fine."],
    )
    first, asked = client.conversation("ann", "c").messages[:2]
    assert (first.id, first.role, asked.status) == (run.id, "user", "waiting")
    assert asked.waiting_id == run.waiting.id
    listed = [(each.id, each.last.text) for each in client.conversations("ann")]
    assert listed == [("a/b", "Fine."), ("c", "Welcome.")]
    assert (len(client.conversations("ann", 1)), client.conversations("bob")) == (1, [])


def test_a_key_reads_only_its_own_tenants_and_crews_turns(chat):
    chat.say("A mug", crew="shop")
    chat.say("My salary", "High.", crew="hr")
    till = chat.service.client("till", crews=["shop"])
    assert (texts(till), till.conversations("ann")[0].last.text) == (["A mug", "Fine."], "Fine.")
    with pytest.raises(NotFound):
        texts(chat.service.client("other", tenant="rival"))


@pytest.mark.parametrize("end", ["forget", "erase", "expire"])
def test_a_thread_follows_its_runs_into_the_archive_and_goes_with_them(chat, end, tmp_path):
    client, store = chat.runtime, chat.service.store
    chat.say("One", crew="shop")
    archive(chat)
    assert [each.id for each in client.conversations("ann")] == ["c"]
    chat.say("Two", crew="shop")
    assert (texts(client), "One" in chat.seen) == (["One", "Fine.", "Two", "Fine."], True)
    if end != "expire":
        getattr(client, end)("ann")
    archive(chat)
    if end == "expire":
        Auditor(store).expire(store.archive, time.time() + 1)
    assert client.conversations("ann") == []
    assert [each for each in (tmp_path / "conversations").rglob("*") if each.is_file()] == []
    if end != "expire":
        chat.say("Three", crew="shop")
        assert "Two" not in chat.seen


def test_a_segment_that_was_put_into_redis_is_not_believed(chat):
    chat.say("One", crew="shop")

    async def forge():
        redis = chat.service.store.connection
        (key,) = await redis.command("KEYS", f"{chat.service.store.keys.shard()}thread:{'?' * 32}")
        ((_, (_, stored)),) = await redis.command("XRANGE", key, "-", "+")
        await redis.command("XADD", key, "*", "s", stored.replace(b"One", b"Forged"))

    chat.service.call(forge())
    chat.say("Two", crew="shop")
    assert ("One" in chat.seen, "Forged" in chat.seen) == (True, False)
