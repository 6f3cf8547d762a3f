"""Tools that are HTTP endpoints, declared by hand or by an OpenAPI document."""

import json
import socket
import threading
from typing import Annotated

import pytest
import uvicorn
import yaml
from fastapi import FastAPI, Header, Query, Request, Response
from pydantic import BaseModel

from callsheet import Crew, Project, ProjectError, Role, Task
from callsheet.testing import Reply, call
from tests.cluster import free_port
from tests.desk import MODELS, events, last_said
from tests.model_server import eventually


class Refund(BaseModel):
    amount: float
    note: str | None = None


@pytest.fixture(scope="module")
def app():
    app = FastAPI()

    @app.get("/orders/{order_id}", operation_id="getOrder")
    def get_order(order_id: int, tags: Annotated[list[str] | None, Query()] = None) -> dict:
        """Fetch an order."""
        return {"id": order_id, "tags": tags}

    @app.post("/orders/{order_id}/refunds", operation_id="refund")
    def refund(order_id: int, body: Refund, x_token: Annotated[str, Header()]) -> Refund:
        """Pay."""
        return Refund(amount=body.amount, note=f"{order_id} {x_token == 's3cr3t'}")

    @app.api_route("/raw/{rest:path}", methods=["GET", "POST", "PUT"], include_in_schema=False)
    async def raw(request: Request):
        app.seen.append(
            (
                request.scope["raw_path"],
                request.url.query,
                dict(request.headers),
                await request.body(),
            )
        )
        status, text, headers = app.replies.pop(0) if app.replies[1:] else app.replies[0]
        return Response(text, status, headers, "application/json")

    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    app.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    eventually(lambda: server.started)
    yield app
    server.should_exit = True
    thread.join()


@pytest.fixture
def api(app, monkeypatch):
    monkeypatch.setenv("SHOP", "s3cr3t")
    app.seen, app.replies = [], [(200, "{}", {})]
    return app


def project(names, **settings):
    task = Task(description="Go.", agent=Role("Worker", tools=names))
    return Project(models=MODELS, crews={"main": Crew([task])}, **settings)


def endpoint(url, **entry):
    entry = {"url": url, "description": "It.", "headers": {"X-Token": "${SHOP}"}, **entry}
    return project(["it"], tools={"it": entry})


@pytest.mark.parametrize(
    "value", ["@evil.test/", "//evil.test", "a?x=1#y", "a\rX-Evil: 1", "茶 %2F"]
)
def test_a_value_cannot_change_the_host_the_path_or_a_header(api, start, value):
    run = start(
        endpoint(f"{api.url}/raw/{{id}}/x?v=1", args={"q": "string"}),
        call("it", id=value, q=value),
        "ok",
    ).run()
    ((path, query, headers, _),) = api.seen
    assert (run.status, path.count(b"/"), query.count("="), "x-evil" in headers) == (
        "completed",
        3,
        2,
        False,
    )
    assert headers["x-token"] == "s3cr3t"


@pytest.mark.parametrize("value", ["..", ".", "", "a/../../b", "%2e%2e", "..;x", "..\\a"])
def test_a_value_cannot_climb_the_path(api, start, value):
    runtime = start(endpoint(f"{api.url}/raw/{{id}}/x"), call("it", id=value), "ok")
    runtime.run()
    assert (api.seen, last_said(runtime.model.requests[1])["error"]["code"]) == (
        [],
        "invalid_arguments",
    )


def test_a_placeholder_in_the_host_is_refused():
    with pytest.raises(ProjectError, match="choose the server"):
        endpoint("http://{shop}.example.test/x")


@pytest.mark.parametrize(
    ("method", "status", "body", "requests", "result"),
    [
        ("GET", 500, "at db.internal", 3, "server_error"),
        ("GET", 503, '{"error": {"code": "MAINTENANCE"}}', 1, "maintenance"),
        ("GET", 404, "", 1, "not_found"),
        ("GET", 400, '{"code": "E1", "message": "Too late, s3cr3t at db.internal"}', 1, "too_late"),
        ("GET", 302, "", 3, "server_error"),
        ("GET", 200, "{broken", 1, "invalid_result"),
        ("PUT", 502, "", 3, "in_doubt"),
        ("GET", 408, "", 3, "timeout"),
        ("POST", 408, "", 1, "in_doubt"),
        ("POST", 408, '{"code": "rate_limited"}', 1, "in_doubt"),
        ("POST", 424, "", 1, "in_doubt"),
        ("POST", 499, "", 1, "in_doubt"),
        ("POST", 400, '{"error": "connection_error"}', 1, "in_doubt"),
        ("POST", 429, "", 3, "rate_limited"),
        ("POST", 422, "", 1, "invalid_arguments"),
        ("POST", 503, "", 1, "in_doubt"),
        ("POST", 303, "", 1, "in_doubt"),
        ("POST", 200, "[]", 1, "in_doubt"),
    ],
)
def test_a_status_decides_between_retry_failure_and_doubt(
    api, start, method, status, body, requests, result
):
    api.replies = [(status, body, {"Location": f"{api.url}/raw/elsewhere"})]
    declared = endpoint(
        f"{api.url}/raw/x", method=method, errors={"E1": "too_late"}, returns="object"
    )
    runtime = start(declared, call("it"), "ok")
    run = runtime.run()
    code = (
        run.waiting.kind if run.waiting else last_said(runtime.model.requests[1])["error"]["code"]
    )
    assert (len(api.seen), code) == (requests, result)
    assert not (run.waiting and "cannot be reached" in run.waiting.message)
    assert len({headers.get("idempotency-key") for _, _, headers, _ in api.seen}) == 1
    assert "s3cr3t" not in str(runtime.trace(run.id))
    assert "db.internal" not in str([run, runtime.model.requests])


def test_a_write_to_a_closed_port_is_known_not_to_have_happened(api, start):
    runtime = start(endpoint(f"http://127.0.0.1:{free_port()}/x", method="POST"), call("it"), "ok")
    (failed,) = events(runtime, runtime.run(), "tool_failed")
    assert (failed.problem.code, len(failed.retried)) == ("unavailable", 2)


@pytest.mark.parametrize("saved", ["url", "json", "yaml"])
def test_an_openapi_documents_operations_are_tools_with_effects_and_rules(
    api, start, tmp_path, saved
):
    file = tmp_path / "shop"
    file.write_text((yaml.safe_dump if saved == "yaml" else json.dumps)(api.openapi()), "utf-8-sig")
    shop = (
        {"openapi": f"{api.url}/openapi.json"}
        if saved == "url"
        else {"openapi": str(file), "url": api.url}
    )
    declared = project(
        ["shop"],
        toolsets={"shop": shop | {"headers": {"X-Token": "${SHOP}"}}},
        tools={"refund": {"requires": ["args.order_id == results.get_order.id"]}},
    )
    pay = call("refund", order_id=7, amount=2)
    runtime = start(
        declared, pay, call("get_order", order_id=7, tags=["a", "b&c"]), pay, Reply(content="ok")
    )
    run = runtime.run()
    assert [(each.tool, each.result) for each in run.effects] == [
        ("refund", {"amount": 2, "note": "7 True"})
    ]
    assert last_said(runtime.model.requests[2]) == {"id": 7, "tags": ["a", "b&c"]}
    assert "token" not in str(runtime.model.requests[0]["tools"]).lower()


def test_a_document_is_followed_to_where_it_moved_and_its_headers_are_not(api):
    moved = (302, "", {"Location": "moved"})
    api.replies = [moved, (200, json.dumps(api.openapi()), {})]
    shop = {"openapi": f"{api.url}/raw/spec", "headers": {"X-Token": "${SHOP}"}}
    assert "get_order" in project(["shop"], toolsets={"shop": shop}).compiled.crew(None).tools
    assert [(path, headers.get("x-token")) for path, _, headers, _ in api.seen] == [
        (b"/raw/spec", "s3cr3t"),
        (b"/raw/moved", None),
    ]
    for reply, cause in [(moved, "too many redirects"), ((404, "", {}), "HTTP 404")]:
        api.replies = [reply]
        with pytest.raises(ProjectError, match=cause):
            project(["shop"], toolsets={"shop": shop})


def test_an_operation_that_cannot_be_called_is_a_fault_only_if_a_role_has_it(api):
    toolsets = {"shop": {"openapi": f"{api.url}/openapi.json"}}
    assert list(project(["get_order"], toolsets=toolsets).compiled.crew(None).tools) == [
        "get_order"
    ]
    with pytest.raises(
        ProjectError, match="'refund' cannot be used: it needs the header 'x-token'"
    ):
        project(["shop"], toolsets=toolsets)


def test_only_what_the_model_chose_is_sent_and_rules_and_repeats_count_the_defaults(
    api, start, tmp_path
):
    private = {"type": "boolean", "default": False}
    fields = {"about": {"type": "string"}, "private": private}
    fields["pages"] = {"type": "object", "properties": {"private": private}}
    update = {
        "operationId": "update",
        "parameters": [{"in": "query", "name": "n", "schema": {"type": "integer", "default": 5}}],
        "requestBody": {"content": {"application/json": {"schema": {"properties": fields}}}},
    }
    file = tmp_path / "api.json"
    file.write_text(json.dumps({"openapi": "3.0.0", "paths": {"/raw/repo": {"post": update}}}))
    declared = project(
        ["hub"],
        toolsets={"hub": {"openapi": str(file), "url": api.url}},
        tools={"update": {"requires": ["args.n <= 10"]}},
    )
    chosen = {"about": "A shop", "pages": {}}
    lines = call("update", **chosen), call("update", **chosen, n=5), "Updated."
    run = start(declared, *lines).run()
    assert [(query, json.loads(body)) for _, query, _, body in api.seen] == [("", chosen)]
    assert [each.args for each in run.effects] == [chosen]
