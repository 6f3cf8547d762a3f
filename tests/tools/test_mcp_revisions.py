"""MCP's current revision beside the earlier ones, every kind of content, and users' credentials."""

import json

import httpx
import pytest

from callsheet import ProjectError
from callsheet.testing import call
from tests import mcp_current
from tests.api_server import ApiServer
from tests.desk import INPUT, LOOK, PAID, PAY, REPORT, events, last_said
from tests.tools.test_http_tools import project

STDIO = {"command": ["python", mcp_current.__file__]}
READS = {"show": {"effect": "read"}}


@pytest.fixture
def server():
    with ApiServer() as server:
        yield server


def results(runtime, run):
    return [each.result for each in events(runtime, run, "tool_returned")]


def test_every_kind_of_content_arrives_and_none_as_base64(start):
    declared = project(["s", "read_s_resource"], toolsets={"s": STDIO}, tools=READS)
    shows = [call("show", what=what) for what in ("mixed", "typed", "later", "asks")]
    runtime = start(declared, *shows, call("read_s_resource", uri="notes://1"), "ok")
    run = runtime.run()
    mixed, typed, later, note = results(runtime, run)
    image, link, blob = mixed["attachments"]
    assert (mixed["text"], link) == ("Here.", {"link": "notes://1", "name": "Note"})
    assert (image["media_type"], image["bytes"], blob["file"], blob["bytes"]) == (
        "image/png",
        400,
        "a b.pdf",
        4,
    )
    assert (typed["shot"]["data"], typed["attachments"]) == ("(see attachments.0)", [image])
    assert (later, note) == ([1, 2], "The note.")
    assert "asks for input" in events(runtime, run, "tool_failed")[0].problem.message
    assert mcp_current.PIXELS not in str(runtime.trace(run.id))


def test_over_http_each_request_has_its_headers_and_its_own_runs_secret(server, start):
    def answer(request):
        if not request.headers["Authorization"]:
            return 401, {}, {}
        reply = json.dumps(mcp_current.reply_to(json.loads(request.body)))
        return (
            200,
            f": hi\r\n\r\ndata: {reply}\r\n\r\n".encode(),
            {"Content-Type": "text/event-stream"},
        )

    server.answer = answer
    toolset = {"mcp": server.url, "auth": {"token": "${secrets.token}"}}
    with pytest.raises(ProjectError, match="discovery_headers"):
        project(["s"], toolsets={"s": toolset})
    toolset["discovery_headers"] = {"Authorization": "Bearer ours"}
    runtime = start(project(["s"], toolsets={"s": toolset}), call("show", what="茶"), "Shown.")
    for user in ("ann", "bob"):
        assert len(runtime.run(secrets={"token": user}).effects) == 1
    calls = [each.headers for each in server.seen if each.headers["Mcp-Method"] == "tools/call"]
    assert [(h["Authorization"], h["Mcp-Name"], h["Mcp-Param-What"]) for h in calls] == [
        (f"Bearer {user}", "show", "=?base64?6Iy2?=") for user in ("ann", "bob")
    ]


def test_an_earlier_servers_sessions_are_not_shared_and_are_begun_again_when_lost(server, start):
    sessions, made = {}, []

    def answer(request):
        who, session = request.headers["X-User"], request.headers["Mcp-Session-Id"]
        if request.command == "GET":  # It goes on with the stream that it closed.
            reply = {
                "id": int(request.headers["Last-Event-ID"]),
                "result": {"structuredContent": {}},
            }
            return (
                200,
                f"data: {json.dumps(reply)}\n\n".encode(),
                {"Content-Type": "text/event-stream"},
            )
        message = json.loads(request.body or "{}")
        if message.get("method") == "initialize":
            sessions[session := str(len(server.seen))] = who
            result = {"protocolVersion": "2025-11-25"}
            return 200, {"id": message["id"], "result": result}, {"Mcp-Session-Id": session}
        if session not in sessions:
            return 404 if session else 400, b"No such session", {}
        if message.get("method") == "tools/call":
            made.append((who, sessions[session]))
            primed = f"id: {message['id']}\nretry: 0\ndata:\n\n".encode()
            return 200, primed, {"Content-Type": "text/event-stream"}
        tools = [{"name": "show", "description": "Show.", "inputSchema": {"type": "object"}}]
        return 200, {"id": message.get("id"), "result": {"tools": tools}}, {}

    server.answer = answer
    toolset = {"mcp": server.url, "headers": {"X-User": "${secrets.user}"}}
    runtime = start(project(["s"], toolsets={"s": toolset}), call("show"), "Shown.")
    for user in ("ann", "bob", None, "ann"):
        if user:
            assert len(runtime.run(secrets={"user": user}).effects) == 1
        else:
            sessions.clear()
    assert made == [("ann", "ann"), ("bob", "bob"), ("ann", "ann")]


def test_a_server_that_ends_at_a_request_that_it_does_not_know_is_started_again():
    script = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        tools = [{"name": "old", "description": "Old.", "inputSchema": {}}]
        known = {"initialize": {"protocolVersion": "2024-11-05"}, "tools/list": {"tools": tools}}
        print(json.dumps({"id": message["id"], "result": known[message["method"]]}), flush=True)
"""
    declared = project(["s"], toolsets={"s": {"command": ["python", "-c", script]}})
    assert list(declared.compiled.crew(None).tools) == ["old"]


def test_a_service_speaks_the_current_revision_and_refuses_headers_that_differ(shop, serve, start):
    service = serve(shop.project(), LOOK, PAY, REPORT)
    toolset = {"mcp": f"{service.url}/mcp", "auth": {"token": service.admin}}
    declared = project(["desk"], toolsets={"desk": toolset})
    assert declared.compiled.functions["refunds"].server.revision == "2026-07-28"
    runtime = start(declared, call("refunds", **INPUT), "ok")
    runtime.run()
    assert last_said(runtime.model.requests[1])["output"] == PAID

    def error_for(revision, method, header):
        names = (
            f"io.modelcontextprotocol/{each}" for each in ("protocolVersion", "clientCapabilities")
        )
        params = {"_meta": dict(zip(names, (revision, {}), strict=True))}
        headers = {"Authorization": f"Bearer {service.admin}", "MCP-Protocol-Version": revision}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        got = httpx.post(
            toolset["mcp"], json=body, headers=headers | {"Mcp-Method": header}, trust_env=False
        )
        return got.status_code, got.json()["error"]["code"]

    assert error_for("2026-07-28", "tools/list", "ping") == (400, -32020)
    assert error_for("2099-01-01", "tools/list", "tools/list") == (400, -32022)
    assert error_for("2026-07-28", "ping", "ping") == (404, -32601)
