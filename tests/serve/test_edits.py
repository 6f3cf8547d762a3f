"""Edits, branches and messages that are sent twice, over the chat routes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet import tool
from callsheet.engine.policy.notices import FOR_STAFF
from callsheet.testing import Reply
from tests.bank import WITHIN_TOTAL, look, pay
from tests.chat import chat_with
from tests.fronts import ASKED, CONFIRMED, sdk, shop_with, window
from tests.model_server import eventually
from tests.serve.test_chat_completions import AGAIN, ANN, ELSEWHERE, PAID, WEB_UI
from tests.serve.test_responses import say


def inbox(shop):
    return shop.runtime.runs(inbox=True).runs


@pytest.mark.parametrize("how", [ANN, WEB_UI])
def test_a_yes_that_is_edited_away_is_not_left_for_staff_to_approve(serve, bank, how):
    shop = shop_with(serve, bank, approval_when="true", **CONFIRMED)
    chat = window(shop, **how)
    chat.say("Refund ORD-1", look(), pay())
    assert (chat.say("Yes"), chat.say("How long?"), len(inbox(shop))) == (FOR_STAFF, "Fine.", 1)
    chat.say("No", keep=2)
    assert (inbox(shop), bank.paid) == ([], [])


def test_two_people_under_one_user_who_open_alike_stay_apart(serve, bank):
    shop = shop_with(serve, bank, approval_when="args.amount > 20", requires=WITHIN_TOTAL)
    for opening in ([], ELSEWHERE):
        ann, bob = window(shop, opening, **ANN), window(shop, opening, **ANN)
        for each in (ann, bob):
            each.say("Hi")
        ann.say("Mine is ORD-2", look("ORD-2"), pay(10 + len(opening), "ORD-2"), "Refunded.")
        waiting = len(inbox(shop))
        bob.say("What is mine?")
        assert ("ORD-2" in shop.seen, len(inbox(shop))) == (False, waiting)
        bob.say("Refund", pay(5, "ORD-2"), "I cannot refund that.")
        assert bob.last.run["not_done"][0]["reason"]["code"] == "precondition_failed"
        ann.say("Thanks")
        assert "Mine is ORD-2" in shop.seen


@pytest.mark.parametrize("before", [[], ELSEWHERE])
def test_a_first_message_that_is_sent_again_without_an_id_repeats_no_write(serve, bank, before):
    shop = shop_with(serve, bank, repeatable=True)
    chat = window(shop, before, **ANN)
    chat.say("Refund ORD-1", pay(), "Refunded.")
    assert (AGAIN in chat.say("Refund ORD-1", pay(), keep=len(before)), bank.paid) == (True, PAID)
    assert "R-1001" not in shop.seen
    chat.say("Yes")
    assert bank.paid == PAID * 2


def test_going_back_to_a_regenerated_answer_keeps_the_conversation(serve, bank):
    shop = shop_with(serve, bank, confirm=True)
    chat = window(shop, **ANN)
    chat.say("Refund ORD-1", pay())
    chat.say("Yes", "Refunded.")
    first = chat.messages
    chat.say("Yes", "It is on its way.", keep=2)
    chat.messages = first
    chat.say("Thanks")
    assert (AGAIN in chat.say("Well?", pay()), bank.paid) == (True, PAID)
    assert len(shop.runtime.conversations("ann")) == 1


@pytest.mark.parametrize(("before", "text"), [(["Hi"], "Refund 15"), ([], "Refund")])
def test_a_payment_in_another_branch_counts_towards_approval(serve, bank, before, text):
    shop = shop_with(serve, bank, confirm=True, approval_when="args.amount > 20")
    chat = window(shop, **ANN)
    for each in before:
        chat.say(each)
    chat.say("Refund", pay(10))
    first = chat.messages
    chat.say(text, pay(15), keep=2 * len(before))
    chat.say("Yes")
    chat.messages = first
    told = chat.say("Yes", pay(10))
    assert (chat.say("Yes") if before else told, bank.paid) == (FOR_STAFF, [("ORD-1", 15)])


@pytest.mark.parametrize(("second", "held"), [("Yes", "read"), ("Yes", "write"), ("No", "read")])
def test_a_second_answer_while_the_first_is_at_work(serve, second, held):
    gate, begun, paid = threading.Event(), [], []

    def hold(kind):
        if kind == held and begun:
            begun.append(kind)
            gate.wait(20)

    @tool(effect="read")
    def get_order(order_id: str) -> dict:
        """Fetch an order."""
        hold("read")
        return {"total": 42.5}

    @tool(**CONFIRMED)
    def issue_refund(order_id: str, amount: float) -> str:
        """Pay a refund."""
        hold("write")
        paid.append(amount)
        return "ok"

    shop = chat_with(serve, get_order, issue_refund)
    shop.sdk = sdk(shop.service)
    asked = say(shop, "Refund ORD-1", look(), pay(), user="ann")
    begun.append("asked")
    first = say(shop, "Yes", after=asked, background=True)
    eventually(lambda: held in begun)
    reply = "Refunded." if second == "Yes" else "Very well."
    again = say(shop, second, reply, after=asked, background=True)
    gate.set()
    eventually(lambda: shop.sdk.responses.retrieve(again.id).output_text == reply)
    assert (again.id == first.id, paid) == (second == "Yes", [42.5] * (second == "Yes"))
    said = [m.text for m in shop.runtime.conversations("ann") for m in messages(shop, m.id)]
    assert said == ["Refund ORD-1", ASKED, second, reply]


def messages(shop, name):
    return shop.runtime.conversation("ann", name).messages


def test_a_yes_that_is_sent_twice_at_once_gets_one_reply(serve, bank):
    shop = shop_with(serve, bank, **CONFIRMED)
    asked = say(shop, "Refund ORD-1", look(), pay(), user="ann")
    shop.lines[:] = [Reply("Paid.", delay=0.5)]
    options = {"model": "main", "input": "Yes", "previous_response_id": asked.id}
    with ThreadPoolExecutor() as pool:
        sent = [pool.submit(shop.sdk.responses.create, **options) for _ in range(3)]
    assert ({each.result().output_text for each in sent}, bank.paid) == ({"Paid."}, PAID)
