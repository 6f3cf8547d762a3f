"""Each provider's SDK, and the client of `url` models, against a server that checks requests."""

import json
import subprocess
import sys

import pytest

from callsheet import ProjectError, tool
from tests.desk import INPUT, ORDER, PAID, events, one_task
from tests.model_server import eventually
from tests.providers.conftest import APIS, URLS
from tests.providers.server import Step

LOOP = (
    Step(tool="get_order", args={"order_id": ORDER}),
    Step(tool="issue_refund", args={"order_id": ORDER, "amount": 42.5}),
    Step(json.dumps(PAID)),
)
UNSIGNED = ("groq", "mistral", "deepseek", "url deepseek")
CACHING = {
    **dict.fromkeys(("anthropic", "openrouter"), "cache_control"),
    **dict.fromkeys(("openai", "azure", "mistral"), "prompt_cache_key"),
    "bedrock": "cachePoint",
}


def sent_back(name, server):
    """The turns whose reasoning is in the last request."""
    text = json.dumps(server.requests[-1]).replace("-", "+")
    marks = {t.thought if name in UNSIGNED else s: t.number for s, t in server.issued.items()}
    return sorted(number for mark, number in marks.items() if mark in text)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", [*APIS, *URLS])
def test_a_tool_loop_of_three_turns_with_reasoning(
    shop, provide, real, name, streamed, monkeypatch
):
    monkeypatch.setenv("TEAM", "blue")
    server, model = provide(name, *LOOP, reasoning="high", headers={"X-Team": "${TEAM}"})
    runtime = real(shop.project(models={"default": model}, crew={"personal_data": True}))
    run = list(runtime.stream(input=INPUT))[-1].run if streamed else runtime.run(input=INPUT)
    assert (run.reason, run.output, shop.refunds) == (None, PAID, [(ORDER, 42.5)])
    assert len(server.refusals) == 2 * (name == "url openai"), server.refusals
    assert sent_back(name, server) == [0, 1]
    assert {each["X-Team"] for each in server.headers} == {"blue"}
    assert CACHING.get(name, "") in json.dumps(server.requests[-1])
    usage = run.usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == (3000, 1800, 150)
    assert usage.cost > 0 if name in APIS else usage.cost is None


@pytest.mark.parametrize("name", [*APIS, "url gemini"])
def test_a_streamed_loop_shows_the_answer_and_no_reasoning(shop, provide, real, name):
    server, model = provide(name, LOOP[0], Step("It is there. It is paid."), reasoning="low")
    pieces = list(real(one_task(shop.tools()[0], models={"default": model})).stream())
    assert "".join(each.text or "" for each in pieces) == "It is there. It is paid."
    assert (server.refusals, sent_back(name, server), pieces[-1].run.reason) == ([], [0], None)


@pytest.mark.parametrize("name", APIS)
def test_text_comes_early_and_a_cancel_hangs_up(provide, real, name):
    server, model = provide(name, Step("It is there. It is paid.", hangs=True))
    runtime = real(one_task(models={"default": model}))
    stream = runtime.stream()
    assert next(stream).text.strip() == "It is there."
    stream.close()
    assert eventually(lambda: server.hang_ups) == [0]


@pytest.mark.parametrize("name", APIS)
def test_a_reply_that_is_cut_off_is_no_answer(provide, real, name):
    _, model = provide(name, Step("You can safely take", cut_off=True))
    runtime = real(one_task(models={"default": model}))
    for run in (runtime.run(), list(runtime.stream())[-1].run):
        assert (run.status, run.reason.code) == ("failed", "cut_off")


@pytest.mark.parametrize("name", ["openai", "anthropic", "google", "bedrock", "url deepseek"])
def test_reasoning_survives_a_restart(shop, provide, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server, model = provide(name, *LOOP, reasoning="medium")
    with shop.project({"approval_when": "true"}, models={"default": model}) as first:
        run = first.run(input=INPUT)
    with shop.project({"approval_when": "true"}, models={"default": model}) as second:
        run = second.resume(run.id, "approve", run.waiting.id)
    assert sent_back(name, server) == [0, 1]
    assert (run.output, server.refusals, len(server.requests)) == (PAID, [], 3)


@pytest.mark.parametrize("name", [*APIS, "url gemini"])
def test_a_model_goes_on_from_anothers_calls_without_its_reasoning(shop, provide, real, name):
    first, model = provide("google" if name == "anthropic" else "anthropic", *LOOP, retries=0)
    second, spare = provide(name, *LOOP, reasoning="low", temperature=0.3)
    first.faults += [None, (500, first.api.error("Down."))]
    project = shop.project(models={"default": model | {"fallback": "b"}, "b": spare})
    run = real(project).run(input=INPUT)
    assert (run.status, run.output, len(shop.refunds)) == ("degraded", PAID, 1), run.reason
    told = json.dumps(second.requests)
    assert "Thought 0." not in told
    assert not any(signature[:32] in told for signature in first.issued)


@pytest.mark.parametrize("name", ["openai", "anthropic", "google", "url gemini"])
def test_reasoning_that_is_no_longer_valid_is_left_out(provide, real, name):
    server, model = provide(name, Step(tool="look"), Step("Done."), reasoning="low")

    @tool(effect="read")
    def look() -> None:
        server.issued.clear()

    assert real(one_task(look, models={"default": model})).run().output == "Done."
    assert server.refusals


@pytest.mark.parametrize("name", [*APIS, "url gemini"])
def test_errors_are_told_apart_and_carry_the_reason(provide, real, name, monkeypatch):
    monkeypatch.setenv("OURS", "open-sesame")
    server, model = provide(name, Step("Done."), api_key_env="OURS", retries=1)
    runtime = real(one_task(models={"default": model}))

    def after(status, message, times=1):
        error = server.api.error(message)
        error.get("error", {}).update({"code": status} if name == "google" else {})
        server.faults, server.requests[:] = [(status, error)] * times, []
        run = runtime.run()
        codes = [each.problem.code for each in events(runtime, run, "model_failed")]
        assert len(server.requests) == times + (run.status == "completed")
        return run.output or run.reason.message, codes

    told, codes = after(400, "Unknown parameter: 'top_q'.")
    assert ("refused the request" in told, "'top_q'" in told, codes) == (
        True,
        True,
        ["model_refused"],
    )
    told, codes = after(401, "Wrong key open-sesame.")
    assert ("Wrong key ***." in told, codes) == (True, ["model_denied"])
    told, codes = after(429, "insufficient_quota: check your plan.")
    assert ("check your plan" in told, codes) == (True, ["model_gone"])
    assert after(503, "Try later.") == ("Done.", ["model_error"])
    assert after(429, "Slow down.", times=2) == ("Done.", [])  # It queues, and uses no try.
    assert "open-sesame" in str(list(server.headers[-1].values()))


@pytest.mark.parametrize("name", ["groq", "url openrouter"])
@pytest.mark.parametrize("written", ['<function=f{"a": 1}', '{"name": "f", "arguments": {}}'])
def test_a_call_that_the_server_could_not_read_is_corrected(provide, real, name, written):
    server, model = provide(name, Step("Done."))
    error = {"message": "Failed to call a function.", "type": "invalid_request_error"}
    error |= {"code": "tool_use_failed", "failed_generation": written}
    server.faults.append((400, {"error": error}))
    runtime = real(one_task(models={"default": model}))
    run = runtime.run()
    assert (run.output, events(runtime, run, "model_failed")) == ("Done.", [])
    assert "invalid_call" in json.dumps(server.requests[1]["messages"][-1])


def test_a_cost_is_the_lists_or_the_projects(provide, real):
    _, model = provide("anthropic", Step("Done."))
    assert real(one_task(models={"default": model})).run().usage.cost == pytest.approx(
        (400 * 3 + 600 * 0.3 + 50 * 15) / 1e6
    )
    _, model = provide("url deepseek", Step("Done."), price={"input": 2, "cached": 1, "output": 10})
    assert real(one_task(models={"default": model})).run().usage.cost == 0.0019


def test_params_reach_the_provider(provide, real):
    params = {"top_p": 0.5, "stop": "END", "metadata": {"user_id": "u"}}
    server, model = provide("anthropic", Step("Done."), params=params)
    assert real(one_task(models={"default": model})).run().output == "Done."
    sent = server.requests[0]
    assert (sent["top_p"], sent["stop_sequences"], sent["metadata"]) == (
        0.5,
        ["END"],
        {"user_id": "u"},
    )


def test_a_missing_key_or_a_misspelt_provider_is_named(real):
    model = {"provider": "anthropic", "name": "m"}
    run = real(one_task(models={"default": model})).run()
    assert "ANTHROPIC_API_KEY is not set" in run.reason.message
    with pytest.raises(ProjectError, match="Did you mean 'anthropic'"):
        one_task(models={"default": model | {"provider": "antropic"}})


def test_a_project_that_names_no_provider_imports_none(provide, tmp_path):
    _, model = provide("url deepseek", Step("Done."))
    code = (
        "import sys; from callsheet import *\n"
        "crew = Crew([Task(agent=Role('A'), description='Go.')])\n"
        f"print(Project(models={{'default': {model}}}, crews={{'a': crew}}).run().output)\n"
        "print({'pydantic_ai', 'genai_prices', 'openai', 'anthropic'} & sys.modules.keys())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["Done.", "set()"], done.stderr
