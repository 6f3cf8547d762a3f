"""A customer is charged only for what they have seen, and is told of each charge."""

import pytest

from callsheet import tool
from callsheet.contracts.runs import ShownCall
from callsheet.engine.policy.calls.consent import is_assent
from callsheet.engine.policy.notices import ADDS, NOTHING_NEW
from callsheet.testing import call
from tests.bank import pay, recorder
from tests.chat import chat_with
from tests.engine.test_confirmation import together
from tests.fronts import sdk, window

TOLD = "Extended by 2 days, charged $50.00."
RECEIPT = 'This was done, and stands: extend rental (rental id: "RN-1", days: 2, amount: 50).'
SECOND = f"Extend RN-1 by 3 days for $75.00? {ADDS}"
OTHER_YES = 'To confirm this one too, reply "confirm".'


def extend(days=2, rental="RN-1"):
    return call("extend_rental", rental_id=rental, days=days, amount=days * 25)


def desk(start, result=None, confirm=True, **options):
    charged, text = [], "Extend {rental_id} by {days} days for ${amount:.2f}?"

    @tool(confirm=confirm, confirm_text=text if confirm else None)
    def extend_rental(rental_id: str, days: int, amount: int) -> dict:
        """Extend a rental and charge for it."""
        charged.append(amount)
        return result or {"amount": amount}

    return chat_with(start, extend_rental, **options), charged


def asked(start, **options):
    chat, charged = desk(start, **options)
    chat.say("Extend RN-1 by 2 days", extend())
    return chat, charged


@pytest.mark.parametrize("rental", ["RN-1", "RN-2"])
def test_a_yes_that_is_sent_again_confirms_no_further_charge(start, rental):
    chat, charged = asked(start)
    question = chat.say("Yes", extend(3, rental)).waiting.message
    assert (question.startswith(RECEIPT), question.endswith(OTHER_YES)) == (True, True)
    assert [chat.say(each).waiting.message for each in ("Yes", "yes!")] == [question] * 2
    assert charged == [50]
    assert chat.say("Confirm", extend(4, rental)).waiting.message.endswith('reply "yes".')
    chat.say("Confirm")
    assert charged == [50, 75]
    assert (chat.say("Yes").status, charged) == ("completed", [50, 75, 100])


def test_nor_does_one_that_confirmed_something_other_than_a_payment(bank, start):
    move, _ = recorder("set_address", "order_id", "address", confirm=True)
    chat = chat_with(start, move, *bank.tools(confirm=True))
    chat.say("Send ORD-1 to Elm Road", call("set_address", order_id="ORD-1", address="Elm Road"))
    assert chat.say("Yes", pay()).waiting.message.endswith(OTHER_YES)
    assert (chat.say("Yes").status, bank.paid) == ("waiting", [])
    chat.say("Confirm")
    assert bank.paid == [("ORD-1", 42.5)]


def test_nor_does_one_that_comes_after_its_turn_has_ended(start):
    chat, charged = asked(start)
    chat.say("Yes", TOLD)
    assert chat.say("Yes", extend(3)).waiting.message == f"{SECOND}\n{OTHER_YES}"
    run = chat.say("Yes")
    assert charged == [50]
    chat.runtime.resume(run.id, "approve", run.waiting.id)
    assert charged == [50, 75]


def test_a_client_that_shows_what_was_seen_needs_no_other_words(serve):
    shop, charged = desk(serve)
    shop.sdk = sdk(shop.service)
    chat = window(shop, user="ann", stream=True)
    chat.say("Extend RN-1 by 2 days", extend())
    assert chat.say("Yes", extend(3)) == f"{RECEIPT}\n{SECOND}"
    last = 'This was done, and stands: extend rental (rental id: "RN-1", days: 3, amount: 75).'
    assert (chat.say("Yes", TOLD), charged) == (f"{TOLD}\n\n{last}", [50, 75])

    charged.clear()
    alone = window(shop, user="bo", extra_headers={"X-Conversation-Id": "c"})
    alone.say("Extend RN-1 by 2 days", extend())
    alone.say("Yes", extend(3), keep=0)
    assert (alone.say("Yes", TOLD, keep=0).endswith(OTHER_YES), charged) == (True, [50])


def test_two_charges_for_one_thing_are_asked_one_by_one(start):
    chat, charged = desk(start)
    run = chat.say("Extend RN-1", together(extend(), extend(3)))
    assert run.waiting.message == "Extend RN-1 by 2 days for $50.00?"
    assert chat.say("yes").waiting.message == f"{RECEIPT}\n{SECOND}\n{OTHER_YES}"
    run = chat.say("No", "No problem, nothing has been charged.", "I have not extended it.")
    assert (run.output, charged) == (f"I have not extended it.\n\n{RECEIPT}", [50])


def test_charges_for_two_things_take_one_yes(start):
    chat, charged = desk(start)
    run = chat.say("Extend RN-1 and RN-2", together(extend(), extend(3, "RN-2")))
    assert run.waiting.message.endswith("$75.00?\nA yes confirms all of these.")
    told = "Both rentals are extended."
    assert (chat.say("Yes", told).output, charged) == (told, [50, 75])


def test_a_reply_or_question_that_leaves_out_a_confirmed_write_gets_a_receipt(start):
    chat, _ = desk(start, crew={"ask_user": True})

    def after_yes(*lines):
        talk = {"conversation": str(len(chat.model.requests))}
        chat.say("Extend RN-1 by 2 days", extend(), **talk)
        return chat.say("Yes", *lines, **talk), talk

    for text in ("Anything else?", "Das war leider nicht möglich.", "Done. You were not charged."):
        assert after_yes(text)[0].output == f"{text}\n\n{RECEIPT}"
    for text in (TOLD, "Done!", "Your rental has been extended.", "Ich habe 50,00 $ berechnet."):
        assert after_yes(text)[0].output == text
    run, talk = after_yes(call("ask_user", question="Anything else?"))
    assert run.waiting.message == f"{RECEIPT}\nAnything else?"
    assert chat.say("That is all", "Goodbye.", **talk).output == "Goodbye."


def test_a_denial_of_a_write_is_a_false_claim(start):
    chat, _ = desk(start, confirm=False)

    def stands(text):
        talk = str(len(chat.model.requests))
        return chat.say("Extend RN-1, RN-2", extend(), text, conversation=talk).output == text

    false = ["Sorry, I could not extend the rental. You have not been charged."]
    false += ["Nothing was charged.", "RN-1 wasn't extended.", "I was unable to do that."]
    false += ["The charge did not go through.", "No charge was made."]
    assert [each for each in false if stands(each)] == []
    honest = ["I could not extend RN-2.", "I extended it, but could not extend the insurance."]
    honest += ["You will not be charged again.", "Nothing else was charged.", "I cannot extend it."]
    honest += ["I could not find your invoice.", "If you were not charged, tell us."]
    assert [each for each in honest if not stands(each)] == []
    run = chat.say("Extend RN-1", extend(), *false[:1] * 3)
    assert (run.status, run.reason.code) == ("failed", "false_claim")


@pytest.mark.parametrize("result", [{"status": "declined"}, {"ok": False}, {"error": "No card"}])
def test_a_failure_that_the_tool_returned_may_be_told(start, result):
    chat, _ = asked(start, result=result)
    assert chat.say("Yes", "I could not extend it.").output == "I could not extend it."


def test_a_further_write_or_another_count_cannot_be_claimed(start):
    chat, charged = asked(start)
    assert chat.say("Yes", "Extended by 5 days, charged $50.00.", TOLD).output == TOLD
    again = "Extended by 2 more days, charged $50.00 again."
    assert chat.say("Two more days please", again).output == "Fine."
    assert chat.say("Two more days!", TOLD).output == f"{TOLD}\n\n{NOTHING_NEW}"
    for text in ("I have already extended it by two days.", "It is due in 5 days. Thanks again!"):
        run = chat.say("Well?", text)
        assert (run.output, run.usage.model_calls) == (text, 1)
    run = chat.say("Extend it", "Your rental now runs two more days.", conversation="new")
    assert (len(chat.events(run, "claim_questioned")), charged) == (1, [50])


def test_a_yes_may_repeat_a_count_that_was_shown():
    shown = [ShownCall(call=1, tool="extend_rental", args={"id": "RN-1", "days": 2}, text="?")]
    agreeing = ["Yes, 2 days", "Yes, extend it by 2 days.", "That works"]
    others = ["Yes, 3 days", "Yes, 12 days", "Yes, 1.2 days", "Yes, in 2 days", "Yes, 2 weeks"]
    assert [each for each in agreeing + others if is_assent(each, shown)] == agreeing


def test_a_later_turn_that_denies_a_write_is_followed_by_its_record(start):
    chat, _ = asked(start)
    chat.say("Yes", TOLD)
    record = RECEIPT.replace(", and stands", " earlier")
    for text in ("No, nothing has been charged yet.", "Your rental has not been extended."):
        assert chat.say("Did it go through?", text).output == f"{text}\n\n{record}"
    for text in ("RN-2 has not been extended.", "I was unable to do that.", "It is not due yet."):
        assert chat.say("And RN-2?", text).output == text
