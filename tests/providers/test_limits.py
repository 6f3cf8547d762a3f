"""The many ways in which a server says, or does not say, that a prompt is too long."""

import json

import pytest
from aiohttp import web

from callsheet import tool
from callsheet.project.crewai.llms import model_of
from callsheet.roles.settings import ModelSpec
from callsheet.testing import Reply, call
from tests.commands import callsheet
from tests.desk import events, one_task
from tests.providers.server import Step


@tool(effect="read")
def read_log() -> str:
    """Read the log."""
    return "it is a go " * 5000


def said(message, status=400):
    return lambda: web.json_response({"error": {"message": message, "code": 400}}, status=status)


@pytest.mark.parametrize(
    "respond",
    [
        said("The input token count (20000) exceeds the maximum number of tokens allowed (4096)."),
        said("Invalid request: Your request exceeded model token limit: 4096"),
        said("This endpoint's maximum context length is 4096 tokens.", 200),
        said(
            "Please reduce the length of the messages. Current length is 9000 while limit is 4096"
        ),
        said("Request too large for model on tokens per minute (TPM): Limit 6000", 413),
        said("Input is too long for requested model."),
        lambda: Reply(content="It has read only a part.", prompt_tokens=4096),
    ],
)
def test_a_prompt_that_is_too_long_is_cut_to_fit(server, real, respond):
    def play(body):
        if len(body["messages"]) == 2:
            return call("read_log")
        return respond() if len(json.dumps(body)) > 16_000 else Reply(content="Done.")

    server.respond = play
    runtime = real(one_task(read_log, models={"default": {"url": server.url, "name": "m"}}))
    run = runtime.run()
    assert (run.output, bool(events(runtime, run, "context_cut"))) == ("Done.", True)


def test_ollama_is_asked_for_the_window_that_it_cuts_to(provide, real):
    server, model = provide("url deepseek", Step(tool="read_log"), Step("Done."))
    whole = server.api.whole
    server.api.whole = lambda turn: whole(turn) | {"system_fingerprint": "fp_ollama", "usage": {}}
    server.pages["/api/ps"] = {
        "models": [{"name": f"{model['name']}:latest", "context_length": 4096}]
    }
    runtime = real(one_task(read_log, models={"default": model}))
    assert events(runtime, runtime.run(), "context_cut")[0].window == 4096


def test_the_probe_tells_whether_a_model_works(provide, monkeypatch):
    steps = Step(tool="find_order", args={"customer": "Ann"}), Step("It is in Tromsdalen.")
    server, model = provide("anthropic", *steps)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-credential")
    server.faults = [None, None, (401, server.api.error("invalid x-api-key"))]
    done = callsheet("probe", f"anthropic:{model['name']}")
    assert done.code == 1
    assert all(each in done.out for each in ("ok whole: 2 replies, 2 with", "invalid x-api-key"))


@pytest.mark.parametrize(
    ("llm", "provider", "name"),
    [
        ({"model": "gpt-6-luna"}, "openai", "gpt-6-luna"),
        ({"model": "gpt-6-luna", "base_url": "http://127.0.0.1:9/v1"}, None, "gpt-6-luna"),
        ({"model": "claude-x", "thinking": {"type": "adaptive"}}, "anthropic", "claude-x"),
        ({"model": "gemini/gemini-3-pro"}, "google", "gemini-3-pro"),
        ({"model": "azure/mine", "endpoint": "http://127.0.0.1:9"}, "azure", "mine"),
        ({"model": "bedrock/a.b-v1:0", "region_name": "eu-west-1"}, "bedrock", "a.b-v1:0"),
        ({"model": "groq/openai/gpt-oss-20b"}, "groq", "openai/gpt-oss-20b"),
        ({"model": "mistral/mistral-large-latest"}, "mistral", "mistral-large-latest"),
        ({"model": "openrouter/org/m"}, "openrouter", "org/m"),
    ],
)
def test_a_crewai_llm_is_a_providers_model(llm, provider, name):
    spec = ModelSpec(**model_of(llm))
    assert (spec.provider, spec.name, spec.region) == (provider, name, llm.get("region_name"))
    assert spec.params.get("anthropic_thinking") == llm.get("thinking")
