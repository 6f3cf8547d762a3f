from functools import partial

import pytest

from callsheet import Role, Task, tool
from callsheet.actors.mailbox import ActorLost
from callsheet.base.sentences import sentences
from callsheet.models.client import status_error
from callsheet.testing import Reply, answer, call
from tests.desk import HOSTED, INPUT, LOOK, PAY, REPORT, events, one_task, project_of
from tests.streaming import Paced, read, texts


@tool(effect="read")
def find_order() -> dict:
    """Find the order."""
    return {"order_id": "ORD-12345678", "email": "ann@example.com"}


@tool
def refund_order(order_id: str) -> dict:
    """Refund an order."""
    return {"refunded": order_id}


def told(model):
    return model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("Hi there. How", ["Hi there."]),
        ("It is 42.50. Mail a@b.", ["It is 42.50."]),
        ("Call 415. 555. 2671 now! Or", ["Call 415. 555. 2671 now!"]),
        ('Steps:\n1. Say "hi." \n2. Go', ["Steps:", '\n1. Say "hi."']),
        ("好的。还有吗？再", ["好的。", "还有吗？"]),
    ],
)
def test_a_sentence_never_ends_inside_a_value(text, whole):
    assert sentences(text) == whole
    for size in range(len(text)):
        assert "".join(whole).startswith("".join(sentences(text[:size])))


def test_each_sentence_is_released_before_the_next_is_written(start):
    model = Paced(["Hello there.", ..., " 你好。", ..., "Bye"])
    runtime = start(one_task(), model=model)
    pieces = read(runtime.stream(), model)
    assert texts(pieces) == ["Hello there.", " 你好。", "Bye"]
    run = pieces[-1].run
    assert (pieces[-1].type, run.status, run.output) == ("end", "completed", "".join(texts(pieces)))
    assert [each.text for each in events(runtime, run, "delta")] == texts(pieces)


async def test_a_scripted_model_streams_and_so_does_the_async_form(start):
    runtime = start(one_task(), Reply("One. Two. Three.", pause=0.2))
    assert [str(piece) async for piece in runtime.astream()] == ["One.", " Two.", " Three.", ""]


def test_a_run_that_is_no_stream_has_none_of_its_events(start):
    runtime = start(one_task(find_order), call("find_order"), "One. Two.")
    kinds = {entry.event.type for entry in runtime.trace(runtime.run().id)}
    assert "tool_returned" in kinds
    assert not kinds & {"delta", "tool_progress"}


@pytest.mark.parametrize("wrong", ["I have refunded your order.", "It is order ORD-99999999."])
@pytest.mark.parametrize("again", ["", "Thanks for waiting. "])
def test_a_rejected_sentence_is_never_shown_and_the_model_goes_on(start, wrong, again):
    first = ["Thanks for waiting. ", ..., f"{wrong} More. ", 0.05, "Bye."]
    model = Paced(call("find_order"), first, [f"{again}Shall I go ahead? ", ..., "Tell me."])
    pieces = read(start(one_task(find_order, refund_order), model=model).stream(), model)
    assert texts(pieces) == ["Thanks for waiting.", " Shall I go ahead?", " Tell me."]
    run = pieces[-1].run
    assert (run.status, run.output) == ("completed", "".join(texts(pieces)))
    assert run.tasks[0].output == run.output
    assert "shown this start of your answer: “Thanks for waiting.”" in told(model)


def test_a_model_that_cannot_go_on_fails_the_run(start):
    lie = "I have refunded your order."
    model = Paced(["Hello. ", ..., lie], lie, lie)
    pieces = read(start(one_task(refund_order), model=model).stream(), model)
    run = pieces[-1].run
    assert (texts(pieces), run.status, run.output) == (["Hello."], "failed", None)


def test_a_doubt_that_the_model_clears_only_delays_the_rest(start):
    model = Paced(["Hello. ", ..., "I have refunded many orders. ", 0.05, "Ask me."])
    model._verdict = lambda _: "no"
    pieces = read(start(one_task(refund_order), model=model).stream(), model)
    assert texts(pieces) == ["Hello.", " I have refunded many orders. Ask me."]


@pytest.mark.parametrize("lost", ["model", "planner"])
def test_after_a_reply_breaks_off_the_model_goes_on(start, lost):
    error = status_error(500, 0, "") if lost == "model" else ActorLost("Gone.")
    model = Paced(["First things first. Unfin", ..., error], "Second.")
    pieces = read(start(one_task(), model=model).stream(), model)
    assert pieces[-1].run.output == "".join(texts(pieces)) == "First things first. Second."
    assert "First things first." in told(model)


def test_text_ahead_of_a_call_stays_and_tools_show_their_progress(start):
    model = Paced(
        ["Let me look it up. ", ..., "I have refunded it. ", 0.05, call("find_order")],
        call("refund_order", order_id="ORD-12345678"),
        ["Let me look it up. I have refunded ORD-12345678. Bye", ..., "."],
    )
    pieces = read(start(one_task(find_order, refund_order), model=model).stream(), model)
    assert [each.text or (each.tool, each.status) for each in pieces[:-1]] == [
        "Let me look it up.",
        *((name, at) for name in ("find_order", "refund_order") for at in ("started", "done")),
        "\n\nI have refunded ORD-12345678.",
        " Bye.",
    ]
    assert pieces[-1].run.output == "".join(texts(pieces))


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "find_order",\n"arguments": {}}\n</tool_call>',
        '{"name": "find_order",\n"arguments": {}}',
        '```json\n{"name": "find_order", "arguments": {}}\n```',
        '<think>I wonder. Hm.\n</think>\n<tool_call>{"name": "find_order"}</tool_call>',
    ],
)
def test_calls_and_thoughts_in_the_text_are_never_shown(start, reply):
    model = Paced([reply[:-2], 0.03, reply[-2:]], ["<think>So. Yes.</think> Found. ", ..., "Bye."])
    pieces = read(start(one_task(find_order), model=model).stream(), model)
    assert (texts(pieces), pieces[0].tool) == (["Found.", " Bye."], "find_order")


def test_a_reasoner_whose_template_opens_its_thought_is_held_until_it_closes(start):
    models = {"default": {"url": "http://127.0.0.1:9/v1", "name": "DeepSeek-R1"}}
    model = Paced(["The user greets me. Hm. ", 0.03, "</think>\nHello. ", ..., "Bye."])
    pieces = read(start(one_task(models=models), model=model).stream(), model)
    assert texts(pieces) == ["Hello.", " Bye."]


def test_a_hosted_models_answer_is_read_out_of_its_json(start):
    model = Paced(['{"answer": "Say \\"hi\\".\\', "n", ..., 'Caf\\u00e9."}'])
    pieces = read(start(one_task(find_order, models=HOSTED), model=model).stream(), model)
    assert texts(pieces) == ['Say "hi".', "\nCafé."]


def test_personal_data_is_masked_and_stays_from_the_model_when_it_goes_on(start):
    last = ["Call 415. ", 0.03, "555. 2671 now. ", ..., "Or ann.", 0.03, "lee@example.com"]

    def first(request):
        name = request["messages"][-1]["content"].split('"')[-2]
        return [f"I wrote to {name[:9]}", f"{name[9:]} today. ", ..., status_error(500, 0, "")]

    model = Paced(call("find_order"), first, last)
    project = one_task(find_order, crew={"personal_data": True}, grounded="none")
    pieces = read(start(project, model=model).stream(), model)
    assert texts(pieces) == [
        "I wrote to a***@example.com today.",
        " Call ***2671 now.",
        " Or a***@example.com",
    ]
    assert pieces[-1].run.output == "".join(texts(pieces))
    assert "ann@" not in str(model.requests)


@pytest.mark.parametrize(
    "options",
    [
        {"guardrail": lambda text: (True, text) if "Second" in text else (False, "Again.")},
        {"validation_rules": ["output.contains('Second')"]},
    ],
)
def test_an_answer_that_has_more_to_pass_is_held_until_it_has(start, options):
    pieces = list(start(one_task(**options), "First. Try.", "Second. Try.").stream())
    assert texts(pieces) == ["Second. Try."]


def test_a_contracts_answer_comes_whole_and_a_wait_ends_the_stream(start, shop):
    pieces = list(start(shop.project(), LOOK, PAY, REPORT).stream(input=INPUT))
    assert [each.type for each in pieces] == [*["tool"] * 4, "text", "end"]
    assert pieces[-2].structured
    assert '"refund_id":"R-1"' in pieces[-2].text
    pieces = list(start(one_task(human_input=True), answer("One. Two.")).stream())
    assert [(each.type, each.run.status) for each in pieces] == [("wait", "waiting")]


def test_leaving_a_stream_cancels_its_run_and_resuming_it_goes_on(start):
    model = Paced(["First things first. ", ..., "Never."], "Second.")
    runtime = start(one_task(), model=model)
    for piece in runtime.stream():  # noqa: B007
        break
    assert runtime.get(piece.run_id).status == "cancelled"
    assert runtime.resume(piece.run_id, "retry").output == "First things first. Second."


def test_a_long_answer_is_checked_less_and_less_often(start):
    lines = [part for n in range(1000) for part in (f"This is line {'x' * (n % 7)}. ", 0)]
    pieces = list(start(one_task(refund_order), model=Paced(lines)).stream())
    assert pieces[-1].run.output == "".join(texts(pieces)) == "".join(lines[::2]).strip()
    assert 1 < len(pieces) < 200


def test_a_conversation_streams_across_a_hand_off_and_a_confirmation(start):
    @tool(confirm=True)
    def close_account() -> str:
        """Close the account."""
        return "closed"

    billing = Role("Billing", tools=[close_account])
    task = Task(agent=Role("Triage", handoffs=[billing]), description="{text}")
    model = Paced(
        ["Billing will help. ", ..., call("hand_off_conversation", to="billing")],
        call("close_account"),
        ["I have closed the account. ", ..., "Bye."],
    )
    say = partial(start(project_of(task), model=model).stream, user="ann", conversation="c")
    asked = read(say(message="Close it"), model)
    assert (texts(asked), asked[-1].run.waiting.kind) == (["Billing will help."], "confirmation")
    done = read(say(message="yes"), model)
    assert texts(done) == ["\n\nI have closed the account.", " Bye."]
    assert done[-1].run.output == "".join(texts(asked + done))
