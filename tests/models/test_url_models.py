"""A `url` model, over real HTTP."""

import pytest
from aiohttp import web

from callsheet import tool
from callsheet.models.http.client import HttpModel
from callsheet.testing import Reply, call, fail
from tests.desk import INPUT, LOOK, MODELS, PAID, PAY, REPORT, events, one_task
from tests.model_server import eventually


class OverHttp:
    """aiohttp wants its session made on the loop that uses it."""

    def __init__(self, spec):
        self.spec, self.model = spec, None

    async def ready(self):
        self.model = self.model or HttpModel(self.spec)
        return True

    async def complete(self, *request):
        return await self.model.complete(*request)

    async def close(self):
        if self.model:
            await self.model.close()


@pytest.fixture
def over_http(server, start):
    def open_runtime(make, others=None, **settings):
        project = make({"default": {"url": server.url, "name": "m", **settings}, **(others or {})})
        models = project.compiled.settings.models
        return start(project, model={name: OverHttp(spec) for name, spec in models.items()})

    return open_runtime


def plain(**crew):
    return lambda models: one_task(models=models, crew=crew)


def test_tools_travel_natively_with_the_key_and_settings(shop, server, over_http, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-test")
    server.script(LOOK, PAY, REPORT)
    runtime = over_http(
        lambda m: shop.project(models=m),
        api_key_env="SHOP_KEY",
        temperature=0.2,
        params={"top_p": 0.5},
    )
    assert runtime.run(input=INPUT).output == PAID
    first = server.requests[0]
    assert (first["model"], first["temperature"], first["top_p"]) == ("m", 0.2, 0.5)
    assert list(first["tools"][1]["function"]["parameters"]["properties"]) == ["order_id", "amount"]
    assert server.headers[0]["Authorization"] == "Bearer sk-test"


def test_the_deadline_closes_the_connection_and_no_tool_starts(shop, server, over_http):
    server.script(Reply(calls=LOOK.calls, delay=6))
    run = over_http(lambda m: shop.project(models=m, crew={"budget": {"seconds": 2}})).run(
        input=INPUT
    )
    assert (run.status, run.reason.code, shop.lookups) == ("failed", "budget_exceeded", [])
    assert eventually(lambda: server.hang_ups)  # Which it records only before its 6 s are up.


def test_each_call_has_its_own_timeout(server, over_http):
    server.script(Reply(content="late", delay=30), Reply(content="prompt"))
    assert over_http(plain(), timeout=0.3).run().output == "prompt"
    assert len(server.hang_ups) == 1


def test_retry_after_is_honoured(server, over_http):
    server.script(web.Response(status=429, headers={"Retry-After": "0.4"}), Reply(content="ok"))
    assert over_http(plain()).run().status == "completed"
    assert server.arrivals[1] - server.arrivals[0] >= 0.4


@pytest.mark.parametrize(
    ("respond", "tries"),
    [
        (lambda: fail(503), 5),
        (lambda: fail(401), 1),
        (lambda: fail(400), 1),
        (lambda: web.Response(text="<html>"), 5),
        (lambda: web.json_response({"choices": []}), 5),
        (lambda: web.json_response([1]), 5),
        (lambda: web.Response(status=307, headers={"Location": "/v1/chat/completions"}), 1),
    ],
)
def test_only_passing_failures_are_retried(server, over_http, respond, tries):
    server.respond = lambda body: respond()
    run = over_http(plain()).run()
    assert (run.status, run.reason.code, len(server.requests)) == (
        "failed",
        "model_unavailable",
        tries,
    )


def test_a_key_that_the_server_echoes_is_not_stored(server, over_http, monkeypatch):
    monkeypatch.setenv("SHOP", "sk-12345")
    server.script(web.Response(status=401, text="Bad key sk-12345"))
    runtime = over_http(plain(), api_key_env="SHOP")
    assert events(runtime, runtime.run(), "model_failed")[0].detail == "Bad key ***"


def test_the_fallback_model_goes_on_where_the_first_stopped(shop, server, over_http):
    server.script(LOOK, PAY, fail(500), REPORT)
    spare = {"spare": {"url": server.url, "name": "other"}}
    run = over_http(lambda m: shop.project(models=m), spare, retries=0, fallback="spare").run(
        input=INPUT
    )
    assert (run.status, run.output, len(shop.refunds)) == ("degraded", PAID, 1)
    assert ("'spare'" in run.reason.message, server.requests[-1]["model"]) == (True, "other")


def test_a_fixed_reply_is_given_but_the_run_has_failed(server, over_http):
    server.respond = lambda body: fail(500)
    run = over_http(plain(unavailable_reply="Please try later.")).run()
    assert (run.status, run.output) == ("failed", "Please try later.")


def test_a_server_that_counts_no_tokens_still_spends_the_budget(server, over_http):
    server.script(web.json_response({"choices": [{"message": {"content": "x" * 400}}]}))
    assert over_http(plain()).run().usage.completion_tokens >= 100


def test_a_run_that_has_written_outlasts_a_short_outage(shop, start):
    run = start(shop.project(), LOOK, PAY, *[fail(503)] * 10, REPORT).run(input=INPUT)
    assert (run.status, run.output, len(shop.refunds)) == ("completed", PAID, 1)


@pytest.mark.parametrize(
    ("status", "tries", "settings"), [(503, 21, {}), (503, 1, {"retries": 0}), (401, 1, {})]
)
def test_after_a_long_outage_it_waits_for_review(shop, start, status, tries, settings):
    project = shop.project(models={"default": MODELS["default"] | settings})
    runtime = start(project, LOOK, PAY, *[fail(status)] * tries, REPORT)
    run = runtime.run(input=INPUT)
    assert (run.status, run.waiting.kind, len(run.effects)) == ("waiting", "review", 1)
    assert f"HTTP {status}" in run.waiting.message
    run = runtime.resume(run.id, "retry", run.waiting.id)
    assert (run.status, len(shop.refunds)) == ("completed", 1)


def test_it_waits_for_review_before_an_outage_uses_up_its_seconds(shop, server, over_http):
    server.script(LOOK, PAY, web.Response(status=503, headers={"Retry-After": "590"}))
    run = over_http(lambda models: shop.project(models=models)).run(input=INPUT)
    assert (run.status, run.waiting.kind, len(server.requests)) == ("waiting", "review", 3)


def test_it_waits_for_review_before_a_model_that_hangs_uses_up_its_seconds(shop, server, over_http):
    def project(models):
        return shop.project(models=models, crew={"budget": {"seconds": 4}})

    server.script(LOOK, PAY, Reply("Too late.", delay=60), REPORT)
    runtime = over_http(project, timeout=2)
    run = runtime.run(input=INPUT)
    assert (run.status, run.waiting.kind, len(server.requests)) == ("waiting", "review", 3)
    assert runtime.resume(run.id, "retry", run.waiting.id).output == PAID


def test_an_outage_is_left_to_a_task_that_has_on_error(start):
    pay = tool(name="pay", description="Pay.")(lambda: "paid")
    run = start(one_task(pay, on_error="skip"), call("pay"), *[fail(503)] * 5).run()
    assert (run.status, run.failures[0].reason.code) == ("degraded", "model_unavailable")
