import asyncio
import json

import openai
import pytest
from aiohttp import web

from callsheet import tool
from callsheet.actors.runner import Runner
from callsheet.testing import Reply, call
from tests.commands import callsheet
from tests.desk import one_task
from tests.streaming import Paced, read, texts

ASKS = {"description": "{text}", "inputs": {"text": "string"}}


@tool(effect="read")
def stock(item: str) -> str:
    """Count an item."""
    return f"some {item}"


def sse(*deltas, end="[DONE]"):
    """A delta is a text, a pause or a mapping. Lines are sent in halves, with both line ends."""

    async def body():
        yield b": a comment\r\n\r\n"
        for each in deltas:
            if isinstance(each, float):
                await asyncio.sleep(each)
                continue
            delta = {"content": each} if isinstance(each, str) else each
            chunk = each if "choices" in delta else {"choices": [{"delta": delta}]}
            line = f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()
            yield line[:-11]
            await asyncio.sleep(0.001)
            yield line[-11:]
        yield f"data: {end}\n\n".encode() if end else b""

    return web.Response(body=body(), content_type="text/event-stream")


@pytest.fixture
def remote(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with one_task(stock, models={"default": {"url": server.url, "name": "m"}}, **ASKS) as project:
        yield project


def part(index=0, **function):
    return {"tool_calls": [{"index": index, "id": function.pop("id", None), "function": function}]}


def test_a_url_model_streams_calls_reasoning_text_and_usage(remote, server):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    server.script(
        sse(
            *(part(id="a", name="stock", arguments='{"item"'), part(arguments=': "mugs"}')),
            *(part(id="b", name="stock", arguments='{"item": "cups"}'), usage),
        ),
        sse({"reasoning_content": "Hm. So. "}, "We have 杯子", ". ", 0.3, "Bye.", usage),
    )
    pieces = list(remote.stream(message="Any?"))
    assert texts(pieces) == ["We have 杯子.", " Bye."]
    assert (pieces[-1].run.usage.prompt_tokens, pieces[-1].run.usage.tool_calls) == (14, 2)
    results = [each["content"] for each in server.requests[1]["messages"][-2:]]
    assert results == ['"some mugs"', '"some cups"']


@pytest.mark.parametrize("end", [None, '{"error": {"message": "Overloaded"}}', "{not json", "[1]"])
def test_a_stream_that_breaks_off_is_never_taken_for_the_answer(remote, server, end):
    server.script(sse("First things first. Unfin", 0.3, end=end), sse("Second."))
    pieces = list(remote.stream(message="Hi"))
    assert pieces[-1].run.output == "".join(texts(pieces)) == "First things first. Second."


def test_only_a_stream_asks_for_one_and_a_server_may_refuse_or_ignore_it(remote, server):
    refusal = web.json_response({"error": "Unknown field: stream_options"}, status=422)
    server.script(Reply("A. B."), Reply("C. D."), refusal, Reply("E. F."))
    assert remote.run(message="Hi").output == "A. B."
    assert ["".join(texts(remote.stream(message="Hi"))) for _ in range(2)] == ["C. D.", "E. F."]
    assert [each.get("stream") for each in server.requests] == [None, True, True, None]


def test_a_dropped_stream_is_taken_up_after_its_last_piece(serve):
    model = Paced(call("stock", item="mug"), ["One. ", ..., "Two. ", ..., "Three."])
    client = serve(one_task(stock, **ASKS), model=model).client()
    first = next(each for each in client.stream(message="Hi") if each.text)
    model.seen.release()
    rest = read(client.pieces(first.run_id, after=first.seq), model)
    assert [each.text for each in rest] == [" Two.", " Three.", ""]
    later = [each.event for each in client.events(first.run_id, first.seq + 1)]
    assert [each.text for each in later if each.type == "delta"] == [" Two.", " Three."]
    assert [each.type for each in client.pieces(first.run_id)][:3] == ["tool", "tool", "text"]


def test_another_runner_goes_on_from_the_released_text(serve):
    model = Paced(["First things first. Unfin", 60], ["Second. ", ..., "Third."])
    service = serve(one_task(**ASKS), model=model, working=False)
    service.store.queue.lease_seconds = 0.4
    service.call(_start(service.runner))
    stream = service.client().stream(message="Hi")
    assert next(stream).text == "First things first."

    async def crash():
        await service.runner.close()
        service.runner = Runner(service.store, service.runner._pools)
        await _start(service.runner)

    service.call(crash())
    rest = read(stream, model)
    assert texts(rest) == [" Second.", " Third."]
    assert rest[-1].run.output == "First things first. Second. Third."


async def _start(runner):
    runner.work_the_queue(10)


def test_after_a_wait_the_stream_has_only_what_is_new(serve):
    model = Paced(["One moment. ", ..., call("ask_user", question="Which?")], "That one.")
    client = serve(one_task(crew={"ask_user": True}, **ASKS), model=model).client()
    *before, wait = read(client.stream(message="Hi"), model)
    assert (texts(before), wait.type, wait.run.waiting.message) == (
        ["One moment."],
        "wait",
        "Which?",
    )
    assert list(client.pieces(wait.run_id, wait.seq)) == [wait]
    client.resume(wait.run_id, "answer", wait.run.waiting.id, text="This")
    assert [each.text for each in client.pieces(wait.run_id)] == ["\n\nThat one.", ""]


def test_a_run_that_is_no_stream_can_be_followed_too(serve):
    client = serve(one_task(**ASKS), "One. Two.").client()
    assert [each.text for each in client.pieces(client.submit(message="Hi").id)] == [
        "One. Two.",
        "",
    ]


def test_a_key_that_may_only_run_follows_only_its_own(serve):
    service = serve(one_task(**ASKS), "Private.")
    *_, end = pieces = list(service.client("own", rights=["run"]).stream(message="Hi"))
    assert texts(pieces) == ["Private."]
    assert "Private" not in repr(list(service.client("other", rights=["run"]).pieces(end.run_id)))


@pytest.mark.parametrize("fails", [False, True])
def test_an_openai_client_gets_each_sentence_and_then_any_error(serve, fails):
    model = Paced(["One. ", ..., Reply("Two.", finish_reason="length" if fails else "stop")])
    service, said = serve(one_task(**ASKS), model=model), []
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key=service.admin)
    asked = {"model": "main", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    try:
        for chunk in client.chat.completions.create(**asked):
            if text := chunk.choices[0].delta.content:
                said.append(text)
                model.seen.release()
    except openai.APIError as error:
        said.append(error.code)
    assert said == ["One.", "model_unavailable" if fails else " Two."]


def test_chat_shows_a_streamed_answer_once(serve):
    service = serve(one_task(**ASKS), Reply("One. \x1b[2JTwo.", pause=0.2))
    key = {"CALLSHEET_API_KEY": service.admin}
    done = callsheet("chat", "--server", service.url, env=key, stdin="Hi\nHi\n")
    assert done.out == "One. \\x1b[2JTwo.\n" * 2
    trace = service.client().trace(service.client().runs().runs[0].id)
    assert [each.event.type for each in trace].count("delta") == 2
