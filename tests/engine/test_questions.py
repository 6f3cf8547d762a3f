"""Whatever a model has the user shown passes the checks on an answer's text."""

import pytest

from callsheet.testing import answer, call
from tests.chat import chat_with
from tests.desk import cast, one_task, prompt, this_turn

GOOD = "Which order?"


def ask(text):
    return call("ask_user", question=text)


@pytest.mark.parametrize(
    ("text", "code"),
    [("Is it ORD-77?", "ungrounded"), ("I have refunded you. Anything else?", "false_claim")],
)
def test_a_question_invents_no_id_and_claims_no_write(bank, start, text, code):
    chat = chat_with(start, *bank.tools(), crew={"ask_user": True})
    run = chat.say("ORD-1", ask(text), ask(GOOD))
    assert (run.waiting.message, chat.events(run, "call_refused")[0].problem.code) == (GOOD, code)


def judge(request):
    return answer(valid="voucher" not in prompt(request).partition("instructions")[2])


def test_a_question_passes_the_guardrails_that_are_sentences_and_meets_no_function(start):
    given = []

    def function(output):
        given.append(output)
        return True, None

    def work(request):
        lines = [ask("I promise you a voucher. Which order?"), ask(GOOD), "Thanks."]
        return lines[sum(each["role"] == "assistant" for each in this_turn(request))]

    project = one_task(guardrails=["Never promise anything.", function], crew={"ask_user": True})
    runtime = start(project, model=cast(worker=[work], judge=[judge]))
    run = runtime.run()
    assert (run.waiting.message, given) == (GOOD, [])
    run = runtime.resume(run.id, "answer", run.waiting.id, text="That one")
    assert (run.status, given) == ("completed", ["Thanks."])


def test_so_does_a_reason_for_stopping_in_a_conversation(bank, start):
    stops = [call("stop_without_acting", reason=each) for each in ("Have a voucher.", "Too late.")]
    project = one_task(*bank.tools(), output={"a": "string"}, guardrail="Never promise anything.")
    run = start(project, model=cast(worker=stops, judge=[judge])).run(conversation="c")
    assert run.reason.message.endswith('"Too late.".')
