"""No kind of caller takes a run that fell short for plain success."""

import openai
import pytest

from callsheet import ToolError
from callsheet.testing import ScriptedModel
from tests.bank import Bank, look, pay
from tests.commands import callsheet
from tests.desk import one_task
from tests.engine.test_free_text import CLAIM, HONEST, STOP, TIED
from tests.serve.test_gateway import chat, http

POSTAGE = f"{HONEST} Postage was $7.31."


def short_of(serve, reason):
    bank = Bank()
    bank.raises = ToolError("maintenance")
    model = {
        "not_done": ScriptedModel(look(), pay(), POSTAGE),
        "not_acted": ScriptedModel(STOP),
        "unchecked": ScriptedModel(CLAIM, verdict=lambda _: "Perhaps"),
    }[reason]
    contract = TIED if reason == "not_acted" else {}
    asked = {"description": "{text}", "inputs": {"text": "string"}}
    return serve(one_task(*bank.tools(), **asked, **contract), model=model)


@pytest.mark.parametrize(
    ("reason", "said", "note"),
    [
        ("not_done", POSTAGE, "This was not done: issue refund."),
        ("unchecked", CLAIM, "No action was taken on this request."),
    ],
)
def test_an_openai_client_is_told_after_the_text(serve, reason, said, note):
    service = short_of(serve, reason)
    streamed = "".join(each.choices[0].delta.content or "" for each in chat(service, stream=True))
    for text in (streamed, chat(service, "again").choices[0].message.content):
        assert text.split("\n\n") == [said, note]


@pytest.mark.parametrize("stream", [False, True])
def test_an_openai_client_gets_an_error_where_there_is_no_text(serve, stream):
    with pytest.raises(openai.APIError, match="They asked for no refund"):
        list(chat(short_of(serve, "not_acted"), stream=stream))


@pytest.mark.parametrize(
    ("reason", "error", "rest"),
    [("not_done", True, [POSTAGE]), ("not_acted", True, []), ("unchecked", False, [CLAIM])],
)
def test_an_mcp_client_is_told_first(serve, reason, error, rest):
    params = {"name": "main", "arguments": {"text": "hi"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    result = http(short_of(serve, reason), "POST", "/mcp", json=message).json()["result"]
    first, *others = [each["text"] for each in result["content"]]
    assert (result["isError"], f"is degraded ({reason})" in first, others) == (error, True, rest)


def test_the_command_lists_what_was_not_done_and_what_is_unverified(serve):
    service = short_of(serve, "not_done")
    env = {"CALLSHEET_API_KEY": service.admin}
    done = callsheet("run", "--server", service.url, "-i", "text=hi", env=env)
    listed = done.out.partition("\nnot done\n")[2].splitlines()
    assert (done.code, listed[1]) == (4, "unverified: $7.31")
    assert listed[0].startswith("  issue_refund(")
    assert "is down for maintenance" in listed[0]
