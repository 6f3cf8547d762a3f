"""A user takes back, or replaces, a request that waits for staff."""

import pytest

from callsheet.testing import call
from tests.bank import look, pay, recorder
from tests.chat import chat_with
from tests.fronts import CONFIRMED


def cancel(**more):
    return call("cancel_waiting_request", tool="issue_refund", **more)


def waiting(start, bank, **options):
    chat = chat_with(start, *bank.tools(approval_when="args.amount > 50", **options))
    run = chat.say("Refund 80", look("ORD-2"), pay(80, "ORD-2"))
    return chat, chat.say("Yes") if options else run


@pytest.mark.parametrize("how", ["start", "serve"])
def test_the_model_can_cancel_it_for_as_long_as_it_waits(bank, request, how):
    chat, first = waiting(request.getfixturevalue(how), bank, **CONFIRMED)
    run = chat.say("Cancel that", cancel(), "I have cancelled that request.")
    assert (run.status, run.output) == ("completed", "I have cancelled that request.")
    assert (chat.runtime.get(first.id).status, bank.paid) == ("cancelled", [])
    chat.say("And again", cancel())
    assert "No request is waiting" in chat.seen


def test_of_several_it_has_to_say_which(bank, start):
    chat, first = waiting(start, bank)
    second = chat.say("And the other", pay(60))
    chat.say("Not the last", cancel(), cancel(which=2))
    statuses = [chat.runtime.get(each.id).status for each in (first, second)]
    assert (statuses, "Nothing was cancelled" in chat.seen) == (["waiting", "cancelled"], True)


@pytest.mark.parametrize("options", [CONFIRMED, {}])
def test_another_amount_replaces_it_on_the_users_yes(bank, start, options):
    chat, first = waiting(start, bank, **options)
    asked = chat.say("Forget the 80, give me 40", pay(40, "ORD-2"))
    assert asked.waiting.message.startswith("This replaces your earlier request (amount: 80")
    assert chat.runtime.get(first.id).status == "waiting"
    assert (chat.say("Yes").status, bank.paid) == ("completed", [("ORD-2", 40)])
    assert chat.runtime.get(first.id).status == "cancelled"


def test_one_that_was_paid_meanwhile_is_not_passed_off_as_replaced(bank, start):
    chat, first = waiting(start, bank, **CONFIRMED)
    chat.say("Make it 40", pay(40, "ORD-2"))
    chat.runtime.resume(first.id, "approve", first.waiting.id)
    assert "replaces" not in chat.say("Yes").waiting.message
    assert (chat.say("Yes").waiting.kind, bank.paid) == ("approval", [("ORD-2", 80)])


def test_a_user_who_wants_both_gets_both_before_staff_who_read_their_words(bank, start):
    chat, first = waiting(start, bank, **CONFIRMED)
    chat.say("And 40 for the box", pay(40, "ORD-2"))
    assert "in addition" in chat.say("No, both", pay(40, "ORD-2")).waiting.message
    assert (chat.say("Yes").waiting.kind, bank.paid) == ("approval", [])
    told = chat.runtime.get(first.id).waiting.message
    assert told.endswith('since said: "And 40 for the box", "No, both", "Yes"')


def test_a_call_that_adds_something_else_replaces_nothing(start):
    add, _ = recorder("add_addon", "line_id", "addon", approval_when="true")
    chat = chat_with(start, add)
    runs = [chat.say(each, call("add_addon", line_id="LN-1", addon=each)) for each in "ab"]
    assert [chat.runtime.get(each.id).waiting.kind for each in runs] == ["approval"] * 2


def test_a_withdrawal_cannot_just_be_claimed(bank, start):
    chat, first = waiting(start, bank)
    told = "I have cancelled the request. Nothing will be paid."
    assert chat.say("Well?", "It is still waiting for staff.").usage.model_calls == 1
    run = chat.say("Cancel that", told, cancel(), told)
    assert "cancel_waiting_request" in chat.events(run, "answer_rejected")[0].problems[0].message
    assert (run.output, chat.runtime.get(first.id).status) == (told, "cancelled")
