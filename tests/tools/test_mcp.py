"""MCP in both directions: a server's tools for roles, and a service's crews for a client."""

import contextlib
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client

from callsheet import ProjectError
from callsheet.testing import answer, call
from tests.cluster import free_port
from tests.commands import ROOT
from tests.desk import INPUT, LOOK, PAID, PAY, REPORT, cast, events, last_said
from tests.model_server import eventually
from tests.tools.test_http_tools import project

SCRIPT = str(ROOT / "tests" / "mcp_server.py")
STDIO = {"command": ["python", SCRIPT], "env": {"GIVEN": "${OTHER}!"}}


def effects(declared):
    return {name: spec.effect for name, spec in declared.compiled.crew(None).tools.items()}


@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv("OTHER", "ours")


def test_a_stdio_server_gets_only_its_own_environment_is_restarted_and_ends_with_us(start):
    declared = project(["bank"], toolsets={"bank": STDIO | {"trust_annotations": True}})
    assert effects(declared) == {"who_am_i": "read", "pay": "write"}

    def kill_it(request):
        server = psutil.Process(last_said(request)["pid"])
        server.kill()
        eventually(lambda: not server.is_running() or server.status() == "zombie")
        return call("pay", how="well")

    runtime = start(declared, call("who_am_i"), kill_it, call("who_am_i"), "ok")
    run = runtime.run()
    assert [each.result for each in run.effects] == [{"result": "paid"}]
    assert events(runtime, run, "call_allowed")[0].args == {}  # No default is sent.
    seen = last_said(runtime.model.requests[-1])
    assert (seen["given"], seen["other"]) == ("ours!", None)
    runtime.close()
    assert not psutil.pid_exists(seen["pid"])


def test_annotations_count_only_where_trusted_and_a_failed_write_is_in_doubt(start):
    declared = project(["bank"], toolsets={"bank": STDIO | {"prefix": "b_"}})
    assert effects(declared) == {"b_who_am_i": "write", "b_pay": "write"}
    for how in ("raise", "crash"):
        waiting = start(declared, call("b_pay", how=how)).run().waiting
        assert (waiting.kind, "bank.internal" in waiting.message) == ("in_doubt", False)


def test_an_http_server_works_and_one_that_is_gone_leaves_no_write_in_doubt(start):
    port = free_port()

    def listening():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([sys.executable, SCRIPT, str(port)]) as server:
        try:
            eventually(listening)
            declared = project(["pay"], toolsets={"bank": {"mcp": f"http://127.0.0.1:{port}/mcp"}})
            runtime = start(declared, call("pay", how="well"), "ok")
            assert len(runtime.run().effects) == 1
        finally:
            server.kill()
    assert (runtime.run().effects, last_said(runtime.model.requests[-1])["error"]["code"]) == (
        [],
        "unavailable",
    )


def test_a_server_that_does_not_start_is_a_fault_with_its_cause():
    with pytest.raises(
        ProjectError, match=r"'bank' cannot be read: .*No module named 'nope'"
    ) as raised:
        project(["bank"], toolsets={"bank": {"command": ["python", "-c", "import nope"]}})
    assert len(raised.value.faults) == 1


@contextlib.asynccontextmanager
async def connected(service, key):
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http,
        streamable_http_client(f"{service.url}/mcp", http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        yield session


async def test_the_official_client_lists_and_calls_a_services_crews(shop, serve):
    service = serve(shop.project(), LOOK, PAY, REPORT)
    async with connected(service, service.key("agent", tenant="acme")) as session:
        (offered,) = (await session.list_tools()).tools
        assert (offered.name, offered.inputSchema["required"]) == ("refunds", list(INPUT))
        bad = await session.call_tool("refunds", {"order_id": "x"})
        assert (bad.isError, "order_id" in bad.content[0].text) == (True, True)
        good = await session.call_tool("refunds", INPUT)
        assert (good.isError, good.structuredContent["output"]) == (False, PAID)
        assert (await session.call_tool("refunds", INPUT)).isError
    assert (len(shop.refunds), shop.contexts[0].tenant) == (1, "acme")


async def test_mcp_is_behind_the_same_keys_and_says_when_a_run_waits(shop, serve):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY, REPORT)
    assert httpx.post(f"{service.url}/mcp", json={}, trust_env=False).status_code == 401  # noqa: ASYNC210
    async with connected(service, service.key("other", crews=[])) as session:
        assert (await session.list_tools()).tools == []
        with pytest.raises(McpError, match="No such tool"):
            await session.call_tool("refunds", INPUT)
    for rights, words in ((["read"], "lacks the right"), (["run"], "is waiting")):
        async with connected(service, service.key("agent", rights=rights)) as session:
            result = await session.call_tool("refunds", INPUT)
        assert (result.isError, words in result.content[0].text, shop.refunds) == (True, True, [])


def test_the_research_examples_answer_comes_from_its_server_and_not_from_the_researcher(start):
    ask = call("ask_question_to_coworker", coworker="Researcher", question="Who?")
    found = answer(outcome="found", planet="Saturn", discoverer="Christiaan Huygens", year=1655)
    model = cast(editor=[ask, found], researcher=[call("look_up", moon="Titan"), "Laplace, 1789."])
    run = start(ROOT / "examples/research", model=model).run(input={"moon": "Titan"})
    assert run.output == "Titan, a moon of Saturn, was discovered by Christiaan Huygens in 1655."
