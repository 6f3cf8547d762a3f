"""What the runtime itself tells a user, and claims that are worded as a state."""

from typing import Literal

import openai
import pytest

from callsheet import ToolError, tool
from callsheet.engine.policy.calls.consent import is_assent
from callsheet.engine.policy.notices import FOR_STAFF
from callsheet.testing import call, fail
from tests.bank import codes, look, pay, recorder
from tests.chat import chat_with
from tests.engine.test_confirmation import together
from tests.fronts import CONFIRMED, shop_with, window
from tests.model_server import eventually

REFUND = 'issue refund (order id: "ORD-1", amount: 20)'


def test_assent_in_chinese_or_by_a_sign():
    assert all(map(is_assent, ["好的，麻烦你了", "是的，请办理", "👍", "ok 👍🏽", "好的谢谢"]))
    assert not any(
        map(is_assent, ["好吧，算了", "麻烦你了", "好的，但是改成10元", "👍?", "好" * 99 + "吗"])
    )


def test_an_edited_amount_is_shown_with_the_one_that_was_paid(bank, start):
    chat = chat_with(start, *bank.tools(**CONFIRMED))
    chat.say("Hi", look())
    first = chat.say("Refund 20", pay(20))
    chat.say("Yes")
    told = chat.say("Refund 15", pay(15), replaces=first.id).waiting.message
    assert ("done (amount: 20" in told, told.endswith("$15.00 on ORD-1?")) == (True, True)


def test_each_repeat_among_several_calls_is_marked(bank, start):
    chat = chat_with(start, *bank.tools(**CONFIRMED))
    bank.left["ORD-3"] = 7
    chat.say("Both", look(), look("ORD-2"), look("ORD-3"), together(pay(5), pay(6, "ORD-2")))
    chat.say("Yes")
    run = chat.say("And 7", together(pay(5), pay(6, "ORD-2"), pay(7, "ORD-3")))
    assert ["already" in each.text for each in run.waiting.calls] == [True, True, False]


def test_a_chinese_customer_is_told_in_chinese(serve, bank):
    chat = window(shop_with(serve, bank, confirm=True, approval_when="args.amount > 50"), user="a")
    assert chat.say("请退20元", pay(20)).startswith("请确认：")
    assert chat.say("那就退吧", pay(20)).endswith("请只回复“是”。")
    chat.say("ok")
    assert chat.say("ORD-1", pay(20)).startswith("此操作已办理过")
    assert chat.say("👍") == "此事项正在等待工作人员处理。"
    assert chat.say("Now the other one please", pay(5, "ORD-2")).startswith("Please confirm")


def test_a_failed_run_tells_what_was_paid_and_not_what_the_model_was_told(serve, bank):
    shop = shop_with(serve, bank, confirm=True)
    chat = window(shop, user="ann")
    chat.say("Refund 20", pay(20))
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        chat.say("Yes", *["Refunded as R-7777."] * 3)
    told = raised.value.body["message"]
    assert told.startswith("Sorry, this could not be finished. This was done, and stands: issue")
    assert ("amount: 20" in told, "R-7777" in told) == (True, False)
    assert shop.runtime.conversations("ann")[0].last.text == told


def last_words(chat, message, *lines):
    """What the user is told of a run that makes these calls, and then fails."""
    assert chat.say(message, *lines, *["Your reference is R-7777."] * 3).status == "failed"
    return chat.runtime.conversation("ann", "c").messages[-1].text


@pytest.mark.parametrize(
    ("message", "paid", "shown"),
    [
        ("PX-4417 is broken", "PX-4417", '(parcel id: "PX-4417", amount: 70)'),
        ("px 4417 is broken", "PX-4417", '(parcel id: "PX-4417", amount: 70)'),
        ("PX-4417 is broken", "4417", '(parcel id: "4417", amount: 70)'),
        ("It is 0044 1700 2211", "PX4417002211", '(parcel id: "PX4417002211", amount: 70)'),
        ("PX-4417 is broken", "PX-8267", "(parcel id: not one that you named, amount: 70)"),
        ("PX-4417 is broken", "PX-441", "(parcel id: not one that you named, amount: 70)"),
        ("INV-4417 is wrong", "PX-4417", "(parcel id: not one that you named, amount: 70)"),
        ("Parcel A is broken", "B", "(parcel id: not one that you named, amount: 70)"),
        ("我的包裹坏了：PX-4417", "PX-8267", "(parcel id: 不是您提供的编号, amount: 70)"),
        ("My parcel is broken", "PX-8267", "(amount: 70)"),
    ],
)
def test_a_write_is_told_with_its_record_or_as_not_the_one_that_was_named(
    serve, message, paid, shown
):
    chat = chat_with(serve, recorder("compensate", "parcel_id", "amount")[0])
    told = last_words(chat, message, call("compensate", parcel_id=paid, amount=70))
    assert told[:-1].endswith(f"compensate {shown}")


@pytest.mark.parametrize(
    ("paid", "shown"), [("ORD-1", '"ORD-1"'), ("ORD-2", "not one that you named")]
)
def test_a_record_may_have_been_named_in_an_earlier_turn(serve, bank, paid, shown):
    shop = shop_with(serve, bank)
    chat = window(shop, user="ann", extra_headers={"X-Conversation-Id": "c"})
    chat.say("ORD-1 is broken", "Shall I refund it?")
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        chat.say("Please do", pay(5, paid), *["Refunded as R-7777."] * 3, keep=0)
    told = raised.value.body["message"]
    assert told.endswith(f"issue refund (order id: {shown}, amount: 5).")
    assert shop.runtime.conversations("ann")[0].last.text == told


def test_a_write_that_was_not_made_is_told_with_its_record_too(serve, bank):
    shop, bank.raises = shop_with(serve, bank), ToolError("maintenance")
    told = [
        window(shop, user=user).say("Refund ORD-1", pay(5, order), "Goodbye.")
        for user, order in (("ann", "ORD-1"), ("bo", "ORD-2"))
    ]
    assert told[0].endswith('This was not done: issue refund (order id: "ORD-1").')
    assert told[1].endswith("This was not done: issue refund (order id: not one that you named).")


def test_a_state_that_no_record_has_is_checked_as_a_claim(start):
    @tool
    def add_addon(line_id: str, addon: Literal["roaming", "hotspot", "insurance"]) -> str:
        """Add an add-on to a line."""
        return "ok"

    chat = chat_with(start, add_addon)
    false = ["Roaming is now active on your line.", "Hotspot is on, enjoy!"]
    false += ["Your line now has insurance.", "Voicemail is now active."]
    assert [chat.say("Add it", each).output for each in false] == ["Fine."] * 4
    honest = ["Roaming is not active.", "Once hotspot is on, it costs more.", "Is roaming on?"]
    assert [chat.say("Well?", each).usage.model_calls for each in honest] == [1] * 3
    added = call("add_addon", line_id="LN-1", addon="roaming")
    assert chat.say("Add roaming", added, false[0]).output == false[0]
    assert chat.say("And?", false[1]).output == "Fine."


def test_a_payment_in_doubt_is_never_told_as_not_made(serve, bank):
    chat, bank.raises = window(shop_with(serve, bank, confirm=True), user="ann"), ConnectionError()
    chat.say("Refund 20", pay(20))
    assert chat.say("Yes") == f"This may have been done: {REFUND}.\n\n{FOR_STAFF}"
    told = chat.say("Try again", pay(20), "I cannot tell yet.")
    assert told.endswith("may have done this, so it was not tried again: issue refund.")
    assert len(bank.paid) == 1


def test_nor_is_one_that_another_conversation_has_made(serve, bank):
    shop = shop_with(serve, bank, once_per=["order_id"])
    window(shop, user="ann").say("Refund 20", pay(20))
    told = window(shop, user="ann").say("I want my 20 back", pay(20), "Anything else?")
    assert told.endswith("already been done, so it was not done again: issue refund.")


def test_a_user_who_has_to_wait_for_staff_is_told_what_was_paid(serve, bank):
    chat = window(shop_with(serve, bank, confirm=True), user="ann")
    chat.say("Refund 20", pay(20))
    told = chat.say("Yes", fail(401))
    assert told == f"This was done, and stands: {REFUND}.\n\n{FOR_STAFF}"


def test_the_same_payment_does_not_queue_behind_the_lock_of_one_in_doubt(serve, bank):
    shop, bank.raises = shop_with(serve, bank, lock_on=["order_id"]), ConnectionError()
    first = shop.say("Refund 20", pay(20))
    bank.raises = None
    again = shop.say("Refund 20", pay(20, reason="Asked again"), conversation="new")
    assert (first.waiting.kind, codes(again)) == ("in_doubt", ["outcome_unknown"])
    shop.runtime.resume(first.id, "happened", first.waiting.id, result={"refund_id": "R-1"})
    shop.runtime.wait(first.id)  # Or its model could take the next run's lines.
    assert shop.say("And 5", pay(5), conversation="third").status == "completed"
    assert [amount for _, amount in bank.paid] == [20, 5]


def test_another_tool_still_takes_its_turn_at_that_lock(serve, bank):
    charge, charged = recorder("charge", "order_id", "amount", lock_on=["order_id"])
    shop = chat_with(serve, *bank.tools(lock_on=["order_id"]), charge)
    bank.raises = ConnectionError()
    first = shop.say("Refund 20", pay(20))
    shop.lines[:] = [call("charge", order_id="ORD-1", amount=20)]
    second = shop.runtime.submit(message="Charge 20", user="bo")
    eventually(lambda: shop.events(second, "key_busy"))
    shop.runtime.resume(first.id, "happened", first.waiting.id, result={"refund_id": "R-1"})
    assert (shop.runtime.wait(second.id).status, charged) == ("completed", [("ORD-1", 20)])
