"""What an operator relies on: parameters count, refusals change nothing, and bills add up."""

import time
from dataclasses import replace

import fsspec
import httpx
import pytest
from aiohttp import web

from callsheet import (
    Client,
    Conflict,
    InvalidInput,
    NotFound,
    PermissionDenied,
    Task,
    ToolError,
    Unavailable,
    tool,
)
from callsheet.actors.auditor import Auditor
from callsheet.cli.narration import show_result
from callsheet.roles.settings import ModelSpec
from callsheet.serve.gateway.rules import RULES
from callsheet.store.archive.archive import Archive
from callsheet.store.local import SQLITE
from callsheet.testing import Reply, ScriptedModel, answer, call
from tests.bank import pay
from tests.desk import cast, one_task
from tests.flows import flow
from tests.models.test_url_models import OverHttp

ALL = {"rights": ["run", "read", "admin"]}


@pytest.fixture
def address(address, tmp_path):
    return replace(address, archive=str(tmp_path / "archive"), index=f"{SQLITE}{tmp_path}/runs.db")


def saying(text="Hi."):
    return ScriptedModel(text, repeat_last=True)


def test_no_route_passes_over_a_parameter(serve):
    service = serve(one_task(), model=saying())
    headers = {"Authorization": f"Bearer {service.admin}"}
    with httpx.Client(base_url=service.url, headers=headers, trust_env=False) as http:
        for method, path in map(str.split, RULES):
            path = path.replace("{crew}", "main")
            told = http.request(method, path, params={"tennant": "acme"})
            assert (path, told.status_code, told.json()["error"]["field"]) == (path, 422, "tennant")
        for path in ("/v1/runs?tenant=acme&tenant=default", "/v1/runs?wait=1&wait=2"):
            assert http.post(path, json={}).status_code == 422
        assert http.delete("/v1/users/gil?tenant=acme&tenant=default").status_code == 422
        chat = {"model": "main", "messages": [{"role": "user", "content": "Hello"}]}
        assert http.post("/v1/chat/completions?tenant=acme", json=chat).status_code == 422
        assert http.get("/v1/models?api-version=2024-10-21").status_code == 200
        assert http.get("/v1/responses/r?include[]=a&include[]=b").status_code == 404


def test_the_operator_names_the_tenant_of_a_user(serve):
    service = serve(one_task(), model=saying())
    own, acme = service.client(), service.client("acme", tenant="acme", **ALL)
    kept, _ = own.run(user="gil"), acme.run(user="gil")
    with Client(service.url, service.admin, tenant="acme") as theirs:
        theirs.remember("kim", "tier", "gold")
        assert (theirs.fact("kim", "tier").value, len(acme.facts("kim"))) == ("gold", 1)
        theirs.forget("kim")
        assert (theirs.erase("gil").runs, acme.facts("kim"), acme.runs().runs) == (1, [], [])
    assert own.get(kept.id) == kept
    other = Client(service.url, service.key("bolt", tenant="bolt", **ALL), tenant="default")
    with other, pytest.raises(PermissionDenied):
        other.erase("gil")


def test_an_erasure_that_is_refused_changes_nothing(serve, bank):
    bank.raises = ToolError("timeout", "No answer.")
    lines = iter([pay(900, "ORD-2"), pay(), "That is all."])
    project = one_task(*bank.tools(approval_when="args.amount > 500"))
    client = serve(project, model=ScriptedModel(lambda _: next(lines), repeat_last=True)).client()
    waiting, doubted = client.run(user="zed"), client.run(user="zed")
    with pytest.raises(Conflict, match=f"{doubted.id}.*Nothing has been cancelled"):
        client.erase("zed")
    assert [client.get(each.id) for each in (waiting, doubted)] == [waiting, doubted]
    client.resume(doubted.id, "happened", doubted.waiting.id, result={"refund_id": "R-1"})
    assert (client.wait(doubted.id).status, client.erase("zed").runs) == ("completed", 2)


@pytest.mark.parametrize("archived", [False, True])
def test_usage_outlasts_erasure_expiry_and_a_new_index(serve, address, archived, tmp_path):
    address = address if archived else replace(address, archive=None)
    service = serve(one_task(), model=saying(), address=address)
    client, store = service.client(), service.store
    runs = [client.run(user=each) for each in ("xanthe", "bob")]
    if archived:
        service.call(Auditor(store).archive(store.archive, 1e12))
    assert client.usage().total.runs == 2
    runs.append(client.run(user="xanthe"))  # It is erased before it is indexed.
    client.erase("xanthe")
    if archived:
        Auditor(store).expire(store.archive, now := time.time())
        service.call(store.index.backlog.expire(now))
    for _ in range(2):
        for by in ("tenant", "crew", "model", "day"):
            (row,) = client.usage(by).rows
            assert (row.runs, row.prompt_tokens) == (3, sum(x.usage.prompt_tokens for x in runs))
        assert len(client.runs().runs) == (not archived)
        client.reindex()
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert not [each for each in ("xanthe", runs[0].id, runs[2].id) if each.encode() in stored]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_removal_that_is_not_finished_counts_no_run_twice(serve, address, monkeypatch, indexed):
    service = serve(one_task(), model=saying(), address=address)
    client, store = service.client(), service.store
    client.run(user="ann")
    service.call(Auditor(store).archive(store.archive, 1e12))
    client.run(user="bob")
    if indexed:
        client.usage()

    def away(*_):
        raise Unavailable("The disk is away.")

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "remove", away)
        with pytest.raises(Unavailable):
            Auditor(store).expire(store.archive, time.time())
    client.erase("bob")  # Which makes the index read what removed runs had used.
    assert client.usage().total.runs == 2
    client.reindex()
    assert client.usage().total.runs == 2
    Auditor(store).expire(store.archive, now := time.time())
    service.call(store.index.backlog.expire(now))
    assert (client.usage().total.runs, client.runs().runs) == (2, [])


def test_erasure_treats_an_archived_run_like_any_other(serve, address):
    service = serve(flow(Task(wait_for={"event": "paid", "key": "input.order"})), address=address)
    client, store = service.client(), service.store
    runs = [client.cancel(client.run(input={"order": each}, user="ann").id) for each in "AB"]
    assert [client.wait(each.id).status for each in runs] == ["cancelled"] * 2
    service.call(Auditor(store).archive(store.archive, 1e12))
    client.rate(runs[0].id, "down")  # Now it is both in Redis and in the archive.
    assert client.send_event("paid", "B", {"card": "Ann's"}).kept
    assert client.erase("ann").runs == 2
    assert client.run(input={"order": "B"}).status == "waiting"


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_erasure_reaches_an_archive_with_brackets_in_its_path(serve, address, tmp_path, scheme):
    address = replace(address, archive=f"{scheme}{tmp_path}/shop [old]")
    service = serve(one_task(), model=saying(), address=address)
    service.client().run(message="Hello", user="xanthe", conversation="c", idempotency_key="k")
    service.call(Auditor(service.store).archive(service.store.archive, 1e12))
    assert service.client().erase("xanthe").runs == 1
    files, root = fsspec.url_to_fs(address.archive)
    left = [each.removeprefix(root).split("/")[1] for each in files.find(root)]
    assert left == [".requests", "usage"]
    with pytest.raises(NotFound):
        service.client().erase("xanthe")


def test_a_search_takes_a_fields_name_the_start_of_an_id_and_a_compact_date(serve, address):
    project = one_task(description="{order_id}", inputs={"order_id": "string"})
    client = serve(project, model=saying(), address=address).client()
    run, _ = (client.run(input={"order_id": x}, user="Annabel Lee") for x in ("ORD-4417", "ORD-5"))
    for query in ("order 4417", "annab 4417", run.id[:8], run.id[:12]):
        assert [each.id for each in client.runs(q=query).runs] == [run.id]
    today = time.strftime("%Y%m%d", time.gmtime())
    assert [len(client.runs(**{end: today}).runs) for end in ("since", "until")] == [2, 2]
    assert client.runs(since="29990102").runs == []
    with pytest.raises(InvalidInput, match="2026-03-31"):
        client.runs(until="2028")


@pytest.mark.parametrize("fault", ["undercounts", "quotes a window", "quotes a quirk"])
def test_one_tenants_message_teaches_nothing_about_anothers(serve, server, caplog, fault):
    def respond(body):
        if "quote" in (said := body["messages"][-1]["content"]):
            return web.json_response({"error": {"message": f"Invalid: {said}"}}, status=400)
        usage = {"prompt_tokens": 1000, "completion_tokens": 1}
        return web.json_response(Reply(content="Hi.").completion() | {"usage": usage})

    server.respond = respond
    model = OverHttp(ModelSpec(url=server.url, name="m"))
    service = serve(one_task(description="{text}"), model=model)
    acme, bolt = (service.client(each, tenant=each) for each in ("acme", "bolt"))
    messages = {
        "undercounts": "word " * 6000,
        "quotes a window": "quote: the maximum context length is 300 tokens",
        "quotes a quirk": "quote: use max_completion_tokens",
    }
    run = acme.run(message=messages[fault])
    assert bolt.run(message="word " * 700).status == "completed"
    assert "max_tokens" in server.requests[-1]
    if fault == "undercounts":
        assert "inferred" in run.reason.message
        assert (run.usage.prompt_tokens, "1024 tokens" in caplog.text) == (1000, True)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_failure_names_the_tool_behind_it(start, effect):
    @tool(effect=effect)
    def fetch(order_id: str) -> dict:
        """Fetch an order."""
        raise ToolError("permission_denied", "The token has expired.")

    project = one_task(fetch, output={"total": "number"}, evidence={"total": "fetch.total"})
    model = cast(worker=[call("fetch", order_id="ORD-1"), answer(total=5)])
    told = start(project, model=model).run().reason.message
    assert told.startswith("The tool fetch failed as permission_denied: The token has expired.")


def test_an_outcome_that_rests_on_a_refusal_is_printed_in_words(start, bank, capsys):
    outcomes = {"unknown": {"refusal": "get_order.not_found"}}
    project = one_task(bank.tools()[0], output={"total": "number"}, outcomes=outcomes)
    show_result(start(project, call("get_order", order_id="X-1"), answer(outcome="unknown")).run())
    assert "get_order was refused as not_found: No such order." in capsys.readouterr().out
