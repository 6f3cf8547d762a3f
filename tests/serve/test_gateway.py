"""The HTTP API, its keys and its limits."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from callsheet import AsyncClient, Conflict, NotFound, PermissionDenied, tool
from callsheet.serve.release import STATUS, ServiceStatus
from callsheet.testing import Reply, ScriptedModel, call, fail
from tests.desk import INPUT, LOOK, PAID, PAY, REPORT, one_task
from tests.model_server import eventually

ECHO = one_task(description="{text}", inputs={"text": "string"})
NEVER = Reply(content="never", delay=100)


def echo(request):
    return f"You said {request['messages'][1]['content']}"


def http(service, method, path, key=None, headers=None, **options):
    headers = {"Authorization": f"Bearer {key or service.admin}", **(headers or {})}
    return requests.request(method, service.url + path, headers=headers, timeout=30, **options)


async def test_a_thousand_runs_at_once_each_get_their_own_answer(serve):
    service = serve(ECHO, echo)
    async with AsyncClient(service.url, service.admin) as client:
        runs = await asyncio.gather(*(client.run(message=f"n{n}") for n in range(1000)))
    assert [run.output for run in runs] == [f"You said n{n}" for n in range(1000)]


def test_a_run_is_answered_once_durable_and_can_be_cancelled(serve):
    service = serve(ECHO, NEVER)
    response = http(service, "POST", "/v1/runs?wait=0.1", data='\ufeff{"message": "é"}'.encode())
    client, run_id = service.client(), response.json()["id"]
    assert (response.status_code, response.headers["Location"]) == (202, f"/v1/runs/{run_id}")
    client.cancel(run_id)
    assert client.wait(run_id).reason.message == "The run was cancelled by root."


def test_an_idempotency_key_makes_one_run_for_each_tenant_and_user(serve):
    service = serve(ECHO, echo)
    client, other = service.client(), service.client("b", tenant="b")
    with ThreadPoolExecutor(8) as threads:
        ids = set(
            threads.map(lambda _: client.submit(message="a", idempotency_key="k").id, range(8))
        )
    assert len(ids) == 1
    ids |= {
        client.submit(message="a", idempotency_key="k", user="ann").id,
        other.submit(message="a", idempotency_key="k").id,
    }
    assert len(ids) == 3
    with pytest.raises(Conflict):
        client.submit(message="other", idempotency_key="k")


def test_every_route_but_health_needs_a_key(serve, server):
    service = serve(one_task(models={"default": {"url": server.url, "name": "m"}}))
    routes = http(service, "GET", "/openapi.json").json()["paths"] | {
        "/openapi.json": ["get"],
        "/nowhere": ["get"],
    }
    for path, methods in routes.items():
        for method in methods:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
                response = requests.request(method, service.url + path, headers=headers, timeout=10)
                assert response.status_code == (503 if path == "/healthz" else 401)
    status = ServiceStatus(actors={}, replicas={}, trouble=None).model_dump_json()
    service.call(service.store.maintenance.hold(STATUS, status, 60))
    assert requests.get(f"{service.url}/healthz", timeout=10).status_code == 200


@pytest.mark.parametrize("grant", [{"tenant": "other"}, {"crews": ["another"]}])
def test_no_key_sees_or_touches_a_run_beyond_its_reach(shop, serve, grant):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY)
    run = service.client().run(input=INPUT, user="ann")
    stranger = service.client("stranger", rights=["run", "read", "approve", "admin"], **grant)
    for attempt in (
        stranger.get,
        stranger.wait,
        stranger.trace,
        stranger.cancel,
        lambda i: list(stranger.events(i)),
        lambda i: stranger.resume(i, "approve", run.waiting.id),
    ):
        with pytest.raises(NotFound):
            attempt(run.id)
    assert (
        http(service, "GET", f"/v1/runs/{run.id}/events", service.key("s", **grant)).status_code
        == 404
    )
    assert stranger.runs().runs + stranger.runs(user="ann").runs == []
    assert service.client().get(run.id) == run


def test_tenants_have_their_own_business_keys(shop, serve):
    service = serve(shop.project(), LOOK, PAY, REPORT)
    assert [len(service.client(t, tenant=t).run(input=INPUT).effects) for t in "aba"] == [1, 1, 0]


def test_each_right_opens_only_its_own_routes(shop, serve):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY)
    run = service.client().run(input=INPUT)
    attempts = {
        "run": ("POST", "/v1/runs", {"input": INPUT}),
        "read": ("GET", f"/v1/runs/{run.id}", None),
        "approve": (
            "POST",
            f"/v1/runs/{run.id}/resume",
            {"waiting_id": run.waiting.id, "decision": "approve"},
        ),
        "metrics": ("GET", "/metrics", None),
        "admin": ("GET", "/v1/keys", None),
    }
    for right in attempts:
        key = service.key(right, rights=[right])
        opened = [
            name
            for name, (m, path, body) in attempts.items()
            if http(service, m, path, key, json=body).ok
        ]
        assert opened == [right]


def test_keys_are_stored_hashed_and_revoked_at_once(serve):
    service = serve(ECHO)
    made = http(service, "POST", "/v1/keys", json={"name": "app"}).json()
    stored = service.call(
        service.store.connection.apart(("HGETALL", service.store.keys.tagged("api-keys")))
    )
    assert made["secret"] not in str(stored) + http(service, "GET", "/v1/keys").text
    assert http(service, "GET", "/v1/runs", made["secret"]).ok
    http(service, "DELETE", f"/v1/keys/{made['id']}")
    assert http(service, "GET", "/v1/runs", made["secret"]).status_code == 401


def test_a_critical_call_needs_two_different_people(shop, serve):
    service = serve(shop.project({"impact": "critical"}), LOOK, PAY, REPORT)
    ann, bob = (service.client(name, rights=["run", "read", "approve"]) for name in ("ann", "bob"))
    run = ann.run(input=INPUT)
    for _ in range(2):
        ann.resume(run.id, "approve", run.waiting.id)
        assert ann.wait(run.id).waiting.approved_by == ["ann"]
    bob.resume(run.id, "approve", run.waiting.id)
    assert (bob.wait(run.id).status, len(shop.refunds)) == ("completed", 1)


def test_an_approval_sent_twice_across_a_restart_pays_once(shop, serve):
    project = shop.project({"impact": "high", "once_per": []})
    first = serve(project, LOOK, PAY)
    run = first.client().run(input=INPUT)
    first.close()
    idle = serve(project, address=first.address, working=False).client()
    assert [idle.resume(run.id, "approve", run.waiting.id).status for _ in range(2)] == [
        "queued"
    ] * 2
    with pytest.raises(Conflict):
        idle.resume(run.id, "reject", run.waiting.id)
    serve(project, REPORT, address=first.address)
    assert (idle.wait(run.id).output, len(shop.refunds)) == (PAID, 1)


def test_a_service_wakes_a_wait_that_expires(shop, serve):
    client = serve(shop.project({"impact": "high"}, crew={"wait_seconds": 0.2}), LOOK, PAY).client()
    run = client.run(input=INPUT)
    assert [e.event.decision for e in client.events(run.id) if e.event.type == "decided"] == [
        "expired"
    ]


@pytest.mark.parametrize(
    "limits",
    [
        {"max_runs": 3},
        {"each_tenant": {"max_runs": 3}},
        {"tenants": {"default": {"runs_per_second": 3}}},
    ],
)
def test_past_a_limit_a_run_is_refused_and_those_accepted_stay(serve, limits):
    service = serve(ECHO, limits=limits, working=False)
    client = service.client()
    ids = [client.submit(message="x", idempotency_key=str(n)).id for n in range(3)]
    refused = http(service, "POST", "/v1/runs", json={"message": "x"})
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert client.submit(message="x", idempotency_key="0").id == ids[0]
    assert [run.id for run in client.runs().runs] == ids[::-1]
    service.client("b", tenant="b").submit(message="x")
    with pytest.raises(PermissionDenied):
        service.client("c", rights=["read"]).submit(message="x")


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ('{"input": {"order_id": "1", "complaint": ""}}', 422, "input.order_id"),
        ('{"crew": "refund"}', 422, "crew"),
        ('{"inputs": {}}', 422, "inputs"),
        ('{"user": ""}', 422, "user"),
        ('{"message": " "}', 422, "message"),
        ("[]", 422, "body"),
        ("{", 400, "body"),
        ('{"user": "\\ud800"}', 400, "body"),
        ('{"input": {"a": NaN}}', 400, "body"),
        ("[" * 100_000, 400, "body"),
        ('{"input": {"a": ' + "[" * 50 + "]" * 50 + "}}", 422, "input"),
        (" " * 2_000_001, 413, "body"),
        ((b" " * 10**6 for _ in range(3)), 413, "body"),
    ],
    ids=range(13),
)
def test_a_bad_request_gets_json_that_names_the_field(shop, serve, body, status, field):
    service = serve(shop.project())
    response = http(service, "POST", "/v1/runs", data=body)
    assert (response.status_code, response.json()["error"]["field"]) == (status, field)
    assert service.client().runs().runs == []


def test_lists_are_filtered_and_paged(serve):
    client = serve(ECHO, working=False).client()
    ids = [
        client.submit(message="x", user=f"u{n % 2}", conversation=f"c{n % 3}").id for n in range(12)
    ][::-1]

    def walk(**filters):
        page = client.runs(limit=2, **filters)
        return [run.id for run in page.runs] + (
            walk(**filters | {"cursor": page.next}) if page.next else []
        )

    assert (walk(), walk(user="u1"), walk(conversation="c2"), walk(status="failed")) == (
        ids,
        ids[::2],
        ids[::3],
        [],
    )


def test_events_stream_live_and_resume_after_the_last_one_seen(serve):
    seen = threading.Event()

    async def once_watched(request):
        return str(await asyncio.to_thread(seen.wait, 20))

    service = serve(ECHO, once_watched)
    client, entries = service.client(), []
    run = client.submit(message="x")
    for entry in client.events(run.id):
        entries.append(entry)
        seen.set()
    assert (entries, entries[-1].event.output) == (client.trace(run.id), "True")
    for last in (2, 99):
        text = http(
            service, "GET", f"/v1/runs/{run.id}/events", headers={"Last-Event-ID": str(last)}
        ).text
        assert re.findall(r"^id: (\d+)", text, re.M) == [
            str(each.seq) for each in entries[last + 1 :]
        ]


def test_an_event_is_read_whole_whatever_its_length_and_line_separators(serve):
    client, text = serve(ECHO, echo).client(), "a\u2028b\x85é" * 3000
    run = client.run(message=text)
    assert list(client.events(run.id))[-1].event.output == f"You said {text}"


def test_only_the_operator_sees_what_a_tool_raised(serve):
    @tool(effect="read")
    def query() -> None:
        raise OSError("db.internal")

    service = serve(one_task(query), call("query"), "Down.")
    keys = [
        service.admin,
        service.key("app"),
        service.key("boss", tenant="acme", rights=["run", "read", "admin"]),
    ]
    for key in keys:
        run = http(service, "POST", "/v1/runs?wait=30", key, json={}).json()["id"]
        trace = http(service, "GET", f"/v1/runs/{run}/trace", key).json()
        (seq,) = [each["seq"] for each in trace if each["event"]["type"] == "tool_failed"]
        for path in ("trace", "events", f"timeline/{seq}"):
            text = http(service, "GET", f"/v1/runs/{run}/{path}", key).text
            assert ("db.internal" in text) == (key == service.admin)
            assert ("hidden from this key" in text) == (key != service.admin)
        overview = http(service, "GET", f"/v1/runs/{run}/timeline", key).text
        assert key == service.admin or "db.internal" not in overview


def test_metrics_count_runs_latencies_tokens_and_the_queue(shop, serve):
    service = serve(shop.project(), LOOK, PAY, REPORT)
    service.client().run(input=INPUT)
    service.call(service.runner.hand_over())
    service.client().submit(input=INPUT)
    families = text_string_to_metric_families(http(service, "GET", "/metrics").text)
    found = {
        (s.name.removeprefix("callsheet_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    assert (
        found.items()
        >= {
            ("runs_total", "refunds", "completed"): 1,
            ("tokens_total", "prompt", "default", "work"): 300,
            ("unfinished_runs", "queued"): 1,
            ("model_call_seconds_count", "default"): 3,
            ("run_seconds_bucket", "refunds", "+Inf"): 1,
            ("tool_call_seconds_count", "returned", "issue_refund"): 1,
        }.items()
    )


def chat(service, text="hi", timeout=30, **options):
    client = openai.OpenAI(
        base_url=f"{service.url}/v1",
        api_key=service.admin,
        timeout=timeout,
        max_retries=2 * (timeout > 1),
    )
    service.exits.callback(client.close)
    assert [model.id for model in client.models.list()] == ["main"]
    messages = [{"role": "system", "content": "Be nice."}, {"role": "user", "content": text}]
    return client.chat.completions.create(model="main", messages=messages, temperature=1, **options)


def test_the_openai_client_talks_to_a_crew(serve):
    service = serve(ECHO, echo)
    reply = chat(service, [{"type": "text", "text": "hi"}])
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("You said hi", 110)
    *chunks, last = chat(
        service, "a\n\ndata: b", stream=True, stream_options={"include_usage": True}
    )
    assert (
        "".join(each.choices[0].delta.content or "" for each in chunks) == "You said a\n\ndata: b"
    )
    assert (chunks[-1].choices[0].finish_reason, last.usage.total_tokens) == ("stop", 110)


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_run_is_an_error_that_the_openai_client_does_not_retry(serve, stream):
    service = serve(ECHO, fail(400))
    with pytest.raises(openai.APIError) as raised:
        list(chat(service, stream=stream))
    assert raised.value.code == "model_unavailable"
    assert len(service.client().runs().runs) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_on_a_chat_cancels_its_run(serve, stream):
    service = serve(ECHO, NEVER)
    with pytest.raises(Exception, match="timed out"):
        list(chat(service, stream=stream, timeout=1))
    client = service.client()
    assert eventually(lambda: client.runs(status="cancelled").runs)


def test_schemathesis_finds_no_server_error(serve, tmp_path):
    """Its crew needs no input, which the fuzzer could not guess."""
    service = serve(one_task(), model=ScriptedModel(echo, repeat_last=True))
    (tmp_path / "api.json").write_text(json.dumps(http(service, "GET", "/openapi.json").json()))
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "from schemathesis.cli import schemathesis; schemathesis()",
            "run",
            "api.json",
            "--url",
            service.url,
            "-H",
            f"Authorization: Bearer {service.admin}",
            "--checks",
            "not_a_server_error",
            "--exclude-path",
            "/healthz",
            "--exclude-method",
            "DELETE",
            "--exclude-path-regex",
            "/freeze$",
            *("--phases", "fuzzing", "--max-examples", "15", "--seed", "1"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    assert service.client().runs(all_tenants=True).runs
