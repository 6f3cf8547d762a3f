"""Calls on `/mcp` that cannot be seen through."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet.base.errors import NotFound
from callsheet.remote import mcp_protocol as protocol
from callsheet.serve.gateway import auth
from callsheet.service.local import LocalBackend
from tests.model_server import eventually
from tests.serve.test_gateway import ECHO, NEVER, http


def ask(service, method="tools/call", key=None, current=False, number=1):
    params, headers = {"name": "main", "arguments": {"text": "x"}}, {}
    if current:
        params["_meta"] = {protocol.VERSION: protocol.CURRENT, protocol.CAPABILITIES: {}}
        headers = {"MCP-Protocol-Version": protocol.CURRENT, "Mcp-Method": method}
        headers["Mcp-Name"] = "main"
    message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return http(service, "POST", "/mcp", key, headers, json=message)


@pytest.mark.parametrize("current", [False, True])
def test_a_full_queue_refuses_a_call_early_and_in_the_same_words(serve, monkeypatch, current):
    service = serve(ECHO, NEVER, limits={"max_runs": 1})
    service.client().submit(message="slow")
    first = ask(service, current=current).json()
    assert first["result"]["isError"]
    assert first["result"]["content"][0]["text"].startswith("Nothing was run.")
    monkeypatch.delattr(LocalBackend, "start")
    for number in (2, "three"):
        early = ask(service, current=current, number=number)
        assert (early.status_code, early.headers.get("Retry-After")) == (200, "1")
        assert early.json() == first | {"id": number}
    assert ask(service, number=None).status_code == 202
    assert ask(service, "tools/list", current=current).json()["result"]["tools"]


def test_a_key_that_is_revoked_during_its_call_is_not_given_the_run(serve, monkeypatch):
    monkeypatch.setattr(auth, "KEY_SECONDS", 0)
    service = serve(ECHO, NEVER)
    client, key = service.client(), service.key("leaver")
    key_id = http(service, "GET", "/v1/me", key).json()["id"]
    with ThreadPoolExecutor() as threads:
        calling = threads.submit(ask, service, key=key)
        (run,) = eventually(lambda: client.runs().runs)
        http(service, "DELETE", f"/v1/keys/{key_id}").raise_for_status()
        client.cancel(run.id)
    assert (calling.result().status_code, run.id in calling.result().text) == (403, False)


def test_a_call_whose_run_cannot_be_read_any_more_does_not_wait_for_ever(serve, monkeypatch):
    async def gone(*_):
        raise NotFound("There is no run.")

    monkeypatch.setattr(LocalBackend, "get", gone)
    assert ask(serve(ECHO, "Hi.")).status_code == 404
