"""What each kind of key may see and do, on every route."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.routing import iter_route_contexts

from callsheet import Conflict, Crew, PermissionDenied, Project, Role, Task, tool
from callsheet.base.binary import Binary
from callsheet.contracts.access import RIGHTS, Grant
from callsheet.serve.gateway import app as gateway, auth
from callsheet.serve.gateway.rules import RULES
from callsheet.service.chat.turns import ReplyId
from callsheet.testing import ScriptedModel, answer, call, fail
from tests.desk import MODELS, one_task
from tests.model_server import eventually
from tests.serve.test_gateway import http
from tests.store.test_versions import serving

SECRET = "what-ann-wrote"
ALL = list(RIGHTS)
# The run, the fact, the key and the alert that these are tried on are of acme and the crew main.
KEYS = {
    **{right: {"tenant": "acme", "rights": [right]} for right in RIGHTS},
    "same_crew": {"tenant": "acme", "rights": ALL, "crews": ["main"]},
    "other_crew": {"tenant": "acme", "rights": ALL, "crews": ["side"]},
    "other_tenant": {"tenant": "rival", "rights": ALL},
    "operator": {"rights": ALL},
    "side_operator": {"rights": ALL, "crews": ["side"]},
}
EVERYONE = " ".join(KEYS)
OUTSIDERS = "other_crew other_tenant operator side_operator"
NEIGHBOURS = "other_tenant operator"  # They have a user named ann of their own.
READERS = "read same_crew"
OF_A_RUN = f"{READERS} operator"
CHAT = {"model": "main", "messages": [{"role": "user", "content": "hi"}]}
MCP = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
# For each route: a body, the keys that it answers, and those that it shows the SECRET to.
ROUTES = {
    "GET /healthz": (None, "", ""),  # No supervisor is on duty.
    "GET /-/healthz": (None, EVERYONE, ""),
    "GET /openapi.json": (None, EVERYONE, ""),
    "GET /v1/me": (None, EVERYONE, ""),
    "GET /v1/crews": (None, EVERYONE, ""),
    "GET /v1/models": (None, EVERYONE, ""),
    "POST /mcp": (MCP, EVERYONE, ""),
    "GET /v1/crews/{name}": (None, f"{READERS} {NEIGHBOURS}", ""),
    "GET /v1/runs": (None, f"{READERS} {OUTSIDERS}", READERS),
    "GET /v1/usage": (None, f"metrics {READERS} {OUTSIDERS}", ""),
    "POST /v1/index/rebuild": (None, "operator", ""),
    "GET /v1/runs/{run_id}": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/trace": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/events": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/stream": (None, f"run {OF_A_RUN}", OF_A_RUN),
    "GET /v1/runs/{run_id}/journal": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/conversation": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/files/{sha256}": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/waits/{wait_id}": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/inbox": (None, f"{READERS} {OUTSIDERS}", ""),
    "GET /v1/runs/{run_id}/timeline": (None, OF_A_RUN, OF_A_RUN),
    "GET /v1/runs/{run_id}/timeline/{seq}": (None, OF_A_RUN, OF_A_RUN),
    "POST /v1/runs/{run_id}/cancel": (None, "run same_crew operator", "same_crew operator"),
    "POST /v1/runs/{run_id}/feedback": ({"rating": "up"}, "run same_crew operator", ""),
    "POST /v1/runs/{run_id}/resume": (
        {"waiting_id": "question-1", "decision": "answer", "text": "Yes"},
        "run approve same_crew operator",
        "same_crew operator",
    ),
    "GET /metrics": (None, f"metrics same_crew {OUTSIDERS}", ""),
    "GET /v1/health": (None, f"metrics same_crew {OUTSIDERS}", ""),
    "GET /v1/versions": (None, f"metrics same_crew {OUTSIDERS}", ""),
    "POST /v1/rollback": ({"version": "v1"}, "operator", ""),
    "GET /v1/health/samples": (None, f"metrics same_crew {OUTSIDERS}", ""),
    "GET /v1/keys": (None, f"admin same_crew {OUTSIDERS}", "admin same_crew operator"),
    "POST /v1/keys": ({"tenant": "acme", "crews": ["main"]}, "admin same_crew operator", ""),
    "DELETE /v1/keys/{key_id}": (None, "admin same_crew operator", ""),
    "GET /v1/users/{user}/conversations": (None, f"{READERS} {OUTSIDERS}", READERS),
    "GET /v1/users/{user}/conversations/{conversation}": (None, READERS, READERS),
    "GET /v1/users/{user}/memory": (None, f"{READERS} {NEIGHBOURS}", READERS),
    "GET /v1/users/{user}/memory/{key}": (None, READERS, READERS),
    "PUT /v1/users/{user}/memory/{key}": (
        {"value": "v"},
        f"run same_crew {NEIGHBOURS}",
        "same_crew",
    ),
    "POST /v1/runs": ({"crew": "main", "message": "hi"}, f"run same_crew {NEIGHBOURS}", ""),
    "POST /v1/events": ({"name": "came", "key": "k"}, f"run {NEIGHBOURS}", ""),
    "GET /v1/schedules": (None, f"{READERS} {OUTSIDERS}", ""),
    "POST /v1/chat/completions": (CHAT, f"run same_crew {NEIGHBOURS}", ""),
    "POST /v1/responses": ({"model": "main", "input": "hi"}, f"run same_crew {NEIGHBOURS}", ""),
    "GET /v1/responses/{response_id}": (None, READERS, READERS),
    "POST /v1/responses/{response_id}/cancel": (None, "same_crew", "same_crew"),
    "POST /v1/conversations": ({}, f"run same_crew {OUTSIDERS}", ""),
    "GET /v1/conversations/{conversation}/items": (None, READERS, READERS),
    "POST /v1/ag-ui/{crew}": (
        {"threadId": "t", "runId": "r", "messages": CHAT["messages"]},
        f"run same_crew {NEIGHBOURS}",
        "",
    ),
    "POST /v1/crews/{crew}/freeze": (None, "operator", ""),
    "POST /v1/crews/{crew}/release": (None, "operator", ""),
    "DELETE /v1/users/{user}/memory/{key}": (None, f"run same_crew {NEIGHBOURS}", ""),
    "DELETE /v1/users/{user}/memory": (None, f"run {NEIGHBOURS}", ""),
    "DELETE /v1/users/{user}": (None, f"admin {NEIGHBOURS}", ""),
}


def two_crews():
    @tool(effect="read", scope="books")
    def audit() -> str:
        """Check the books."""
        return "fine"

    def crew(name, tools, **options):
        agent = Role("Worker", tools=tools)
        task = Task(name=name, agent=agent, description="{text}", inputs={"text": "string"})
        return Crew([task], **options)

    crews = {"main": crew("job", [audit], memory=True, ask_user=True), "side": crew("chore", [])}
    return Project(models=MODELS, crews=crews)


def play(request):
    """For the SECRET it asks, trips an alert, and repeats it."""
    if SECRET not in request["messages"][1]["content"]:
        return "Hello."
    lines = [call("ask_user", question="Sure?"), call("audit"), answer(SECRET)]
    return lines[sum(each["role"] == "assistant" for each in request["messages"])]


@pytest.fixture
def service(serve):
    return serve(two_crews(), model=ScriptedModel(play, repeat_last=True))


def anns_run(service):
    owner = service.client("owner", tenant="acme")
    run = owner.run("main", {"text": SECRET}, user="ann", conversation=SECRET)
    owner.resume(run.id, "answer", run.waiting.id, text="Yes")
    assert owner.wait(run.id).output == SECRET
    return run


def test_every_route_has_a_rule_and_is_tried_here():
    routes = iter_route_contexts(gateway.create_app(None, None, None).routes)
    found = {f"{method} {each.path}" for each in routes for method in each.methods - {"HEAD"}}
    assert found == set(ROUTES)
    assert found - set(RULES) == {"GET /healthz", "GET /-/healthz", "GET /openapi.json"}
    assert set(RULES) <= found


def test_a_route_without_a_rule_is_refused_even_to_the_operator(service, monkeypatch):
    monkeypatch.delitem(RULES, "GET /v1/me")
    assert http(service, "GET", "/v1/me").status_code == 403


def test_each_route_answers_only_the_keys_that_it_should(service):
    keys = {name: service.key(name, **grant) for name, grant in KEYS.items()}
    values = {"run_id": anns_run(service).id, "seq": 0, "user": "ann", "key": "k"}
    values |= {"crew": "main", "name": "main", "conversation": SECRET}
    values |= {"wait_id": "question-1", "sha256": (file := Binary(SECRET.encode())).sha256}
    service.call(service.store.files.put(values["run_id"], [file]))
    values["response_id"] = f"resp_{ReplyId(values['run_id'])}"
    owners = [service.client("setup", tenant=each) for each in ("acme", "rival", "default")]

    def prepare(route):
        """So that each key finds what the route is about, whatever the last one did."""
        if "/users/" in route:
            owners[0].remember("ann", "k", SECRET)
            for each in owners[1:]:
                each.remember("ann", "own", "v")
        if "/items" in route:
            service.call(service.store.conversations.note("acme", SECRET, values["run_id"]))
        if "/rollback" in route:
            service.call(serving(service.store, "first"))
        if "/keys" in route:
            secret = service.key(SECRET, tenant="acme", crews=["main"])
            values["key_id"] = http(service, "GET", "/v1/me", secret).json()["id"]

    for route, (body, *expected) in ROUTES.items():
        method, path = route.split()
        answered, shown = set(), set()
        for name, key in keys.items():
            prepare(route)
            named = body | {"name": f"by {name}"} if route == "POST /v1/keys" else body
            response = http(service, method, path.format(**values), key, json=named)
            assert response.ok or response.status_code in (403, 404) or "healthz" in path, route
            answered |= {name} if response.ok else set()
            shown |= {name} if SECRET in response.text else set()
        assert [answered, shown] == [set(each.split()) for each in expected], route


def test_health_and_metrics_name_nothing_beyond_a_keys_reach(service):
    run = anns_run(service)
    service.client().freeze("main")
    for name, grant in KEYS.items():
        key = service.key(name, **grant)
        health, figures = (http(service, "GET", p, key).text for p in ("/v1/health", "/metrics"))
        assert (run.id in health) == (name in ("metrics", "same_crew", "operator")), name
        assert not any(each in figures for each in (run.id, "acme"))
        if "metrics" in grant["rights"]:
            named = [each in text for each in ('"main"', '"audit"') for text in (health, figures)]
            assert named == [grant.get("crews") != ["side"]] * 4, name


@pytest.mark.parametrize(
    ("maker", "wanted", "refused"),
    [
        ({}, {}, None),
        ({}, {"tenant": "rival"}, "tenant"),
        ({}, {"tenant": "default", "rights": ["admin"]}, "tenant"),
        ({}, {"rights": ["run", "read", "approve", "admin"]}, None),
        ({}, {"rights": ["metrics"]}, "rights"),
        ({}, {"scopes": ["books"]}, "scopes"),
        ({"scopes": ["books"]}, {"scopes": ["books"]}, None),
        ({"scopes": ["books"]}, {"scopes": ["*"]}, "scopes"),
        ({"crews": ["side"]}, {}, "crews"),
        ({"crews": ["side"]}, {"crews": ["side", "main"]}, "crews"),
        ({"tenant": "default", "crews": ["side"]}, {}, "crews"),
        ({"tenant": "default"}, {"tenant": "rival", "scopes": ["*"], "rights": ALL}, None),
    ],
)
def test_an_admin_gives_no_reach_that_it_lacks(service, maker, wanted, refused):
    key = service.key("boss", **{"tenant": "acme", "rights": ["admin"], **maker})
    told = http(service, "POST", "/v1/keys", key, json={"name": "new", **wanted}).json()
    listed = [
        each["tenant"] for each in http(service, "GET", "/v1/keys").json() if each["name"] == "new"
    ]
    assert told.get("error", {}).get("field") == refused
    assert listed == ([] if refused else [wanted.get("tenant", "acme")])


def paying(paid):
    @tool(scope="refunds")
    def pay() -> str:
        """Pay the user."""
        paid.append(1)
        return "paid"

    return one_task(pay, crew={"ask_user": True})


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize("scopes", [["refunds"], ["*"]])
def test_only_a_key_with_a_runs_scopes_retries_it(serve, scopes, routed):
    project = paying([])
    idle = serve(project, working=False)
    owner = idle.client("owner", scopes=scopes)
    run = owner.submit(message="Pay me" if routed else None)
    owner.cancel(run.id)
    service = serve(project, address=idle.address)
    assert (owner.wait(run.id).status, run.crew) == ("cancelled", "(router)" if routed else "main")
    for rights in (["run", "read"], ["run", "read", "approve"]):
        with pytest.raises(PermissionDenied, match="scope 'refunds'"):
            service.client("plain", rights=rights).resume(run.id, "retry")
    assert owner.get(run.id).status == "cancelled"
    service.client("peer", scopes=["refunds"]).resume(run.id, "retry")
    owner.wait(run.id)
    assert "run_resumed" in [each.event.type for each in owner.trace(run.id)]


@pytest.mark.parametrize("grant", [{"scopes": ["refunds"]}, {"rights": ["approve"]}])
def test_a_question_is_answered_with_the_runs_scopes_or_by_an_approver(serve, grant):
    paid = []
    service = serve(paying(paid), call("ask_user", question="Sure?"), call("pay"), "Here you are.")
    owner = service.client("owner", scopes=["refunds"])
    run = owner.run()
    for decision in ("answer", "reject"):
        with pytest.raises(PermissionDenied, match="scope 'refunds'"):
            service.client("plain").resume(run.id, decision, run.waiting.id, text="Yes")
    assert (owner.get(run.id), paid) == (run, [])
    service.client("peer", **grant).resume(run.id, "answer", run.waiting.id, text="Yes")
    assert (owner.wait(run.id).status, paid) == ("completed", [1])


async def test_of_keys_that_are_made_at_once_only_one_gets_a_name(store):
    keys, grant = store.api_keys, Grant(name="approver")
    made = await asyncio.gather(*(keys.create_key(grant) for _ in range(5)), return_exceptions=True)
    (key,) = await keys.list_keys()
    assert sum(isinstance(each, Conflict) for each in made) == 4
    await keys.revoke_key(key.id)
    assert (await keys.create_key(grant)).name == "approver"


def test_a_scope_that_no_tool_asks_for_stops_no_one(serve):
    service = serve(one_task(), fail(400), "Hello.")
    run, plain = service.client("owner", scopes=["*"]).run(), service.client("plain")
    plain.resume(run.id, "retry")
    assert (run.status, plain.wait(run.id).output) == ("failed", "Hello.")


def test_a_key_without_read_is_shown_only_the_runs_that_it_started(service):
    own, other = (service.client(name, rights=["run"]) for name in ("own", "other"))
    asked = {"crew": "main", "input": {"text": SECRET}, "idempotency_key": "k"}
    run = own.run(**asked)
    own.resume(run.id, "answer", run.waiting.id, text="Yes")
    assert own.run(**asked).output == own.cancel(run.id).output == SECRET
    with pytest.raises(Conflict, match="lacks the right 'read'"):
        other.run(**asked)
    told = other.cancel(run.id)
    assert (told.status, told.reason.code, told.output) == ("completed", "withheld", None)
    assert service.client("reader").run(**asked).output == own.cancel(run.id).output == SECRET


@pytest.mark.parametrize("path", ["events", "timeline?start={seen}&wait=20"])
def test_a_request_that_is_open_when_its_key_is_revoked_is_told_no_more(service, monkeypatch, path):
    monkeypatch.setattr(auth, "KEY_SECONDS", 0)
    owner, key = service.client(), service.key("leaver")
    run = owner.run("main", {"text": SECRET})
    seen = len(owner.trace(run.id))
    url, since = f"/v1/runs/{run.id}/{path.format(seen=seen)}", {"Last-Event-ID": str(seen - 1)}
    key_id = http(service, "GET", "/v1/me", key).json()["id"]
    with ThreadPoolExecutor() as threads:
        listening = threads.submit(lambda: http(service, "GET", url, key, since))
        channel = service.store.keys.run(run.id)
        eventually(lambda: service.call(subscribers(service, channel)))
        http(service, "DELETE", f"/v1/keys/{key_id}").raise_for_status()
        owner.resume(run.id, "answer", run.waiting.id, text="Yes")
        response = listening.result()
    assert response.status_code == (200 if path == "events" else 403)
    assert "run_claimed" not in response.text


async def subscribers(service, channel):
    return (await service.store.connection.command("PUBSUB", "NUMSUB", channel))[1]


@pytest.mark.parametrize("summarize", [False, True])
def test_a_trace_shows_a_limited_key_no_turn_of_another_crew(serve, summarize):
    def crew(name):
        agent = Role("Worker")
        task = Task(name=name, agent=agent, description="{text}", inputs={"text": "string"})
        return Crew([task], summarize=summarize, budget={"tokens": 2000})

    def reply(request):
        return "Hello." if "Worker" in request["messages"][0]["content"] else f"Of {SECRET}."

    project = Project(models=MODELS, crews={"main": crew("job"), "side": crew("chore")})
    service = serve(project, model=ScriptedModel(reply, repeat_last=True))
    whole, limited = service.client(), service.key("limited", crews=["side"])
    talk = {"user": "ann", "conversation": "c"}
    for _ in range(2):
        whole.run("main", {"text": f"{SECRET} " * (200 if summarize else 1)}, **talk)
    run = whole.run("side", {"text": "hi"}, **talk)
    trace = whole.trace(run.id)
    assert any(each.event.type == "summary_asked" for each in trace) == summarize
    paths = ["trace", "events", "timeline", *(f"timeline/{each.seq}" for each in trace)]
    for key in (service.admin, limited):
        told = [http(service, "GET", f"/v1/runs/{run.id}/{path}", key) for path in paths]
        assert all(each.ok for each in told)
        assert any(SECRET in each.text for each in told) == (key == service.admin)


def test_the_operator_erases_another_tenants_user_who_has_an_unfinished_run(serve):
    service = serve(paying([]), call("ask_user", question="Sure?"))
    theirs = service.client("theirs", tenant="acme")
    run = theirs.run(user="ann")
    assert run.status == "waiting"
    erased = http(service, "DELETE", "/v1/users/ann?tenant=acme")
    assert erased.ok, erased.text
    assert http(service, "GET", f"/v1/runs/{run.id}").status_code == 404
