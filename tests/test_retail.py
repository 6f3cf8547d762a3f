"""examples/retail: a customer is identified, has only their own orders, and confirms changes."""

import contextlib
import shutil
import sqlite3

import pytest

from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.testing import call
from tests.bank import codes
from tests.chat import Chat
from tests.commands import ROOT
from tests.simulation.policy.dialects import as_hosted

ADA = call("identify_customer", email="ada@example.com", postcode="ls1 4ap")
BEN = call("identify_customer", email="ben@example.com", postcode="YO1 7HH")
TO_RETURNS = call("hand_off_conversation", to="returns")
SORRY = "Sorry, I cannot do that."


def look(order):
    return call("get_order", order_id=order)


def take_back(sku):
    return call("return_item", order_id="ORD-1001", sku=sku)


def swap(sku, new_sku):
    return call("exchange_item", order_id="ORD-1001", sku=sku, new_sku=new_sku)


def decoded(reply):
    """As the example's hosted model would write it, which its step's grammar has to allow."""

    def line(request):
        said, allowed = as_hosted(reply, request)
        return said if allowed else "The grammar forbids it."

    return line


@pytest.fixture
def chat(start, tmp_path):
    ignore = shutil.ignore_patterns(".callsheet", "__pycache__")
    return Chat(start, shutil.copytree(ROOT / "examples/retail", tmp_path / "shop", ignore=ignore))


def refunds(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop/.callsheet/shop.db")) as shop:
        return shop.execute("SELECT order_id, amount FROM refunds").fetchall()


def test_a_conversation_with_each_kind_of_change(chat, tmp_path):
    assert check(read_folder(tmp_path / "shop")).findings.warnings == []
    chat.say("I am ada@example.com, at ls1 4ap", decoded(ADA), "Hello, Ada.")
    chat.say("What is in ORD-1002?", decoded(look("ORD-1002")), "A kettle and a mug, for $60.50.")
    turns = [
        (
            [call("change_address", order_id="ORD-1002", address="3 Oak Road, Hull")],
            "Shall I send order ORD-1002 to 3 Oak Road, Hull?",
            "Yes, change it",
            "I have changed the address of ORD-1002 to 3 Oak Road, Hull.",
        ),
        (
            [call("cancel_order", order_id="ORD-1002")],
            "Shall I cancel order ORD-1002 and refund $60.50?",
            "Yes, please cancel the order.",
            "I have cancelled ORD-1002 and refunded $60.50. Your reference is R-5001.",
        ),
        (
            [TO_RETURNS, look("ORD-1001"), take_back("KET-21")],
            "Shall I take back the kettle (KET-21) of order ORD-1001, and refund $48.00?",
            "ok",
            "I have refunded $48.00 for the kettle.",
        ),
        (
            [call("list_products"), swap("MUG-11", "MUG-12")],
            "Shall I exchange the blue mug (MUG-11) of order ORD-1001 for a green one (MUG-12)?",
            "好的",
            "I have exchanged your mug. A green one is on its way.",
        ),
    ]
    for calls, asked, yes, reply in turns:
        run = chat.say("One more thing", *map(decoded, calls))
        assert (run.waiting.message, run.effects) == (asked, [])
        run = chat.say(yes, reply)
        assert (run.status, run.output, len(run.effects)) == ("completed", reply, 1)
    assert refunds(tmp_path) == [("ORD-1002", 60.5), ("ORD-1001", 48.0)]


def test_nobody_sees_or_changes_an_order_that_is_not_theirs(chat):
    cancel = call("cancel_order", order_id="ORD-2001")
    guess = call("identify_customer", email="ben@example.com", postcode="LS1 4AP")
    for first in ([guess], [ADA, BEN]):
        for theirs in (look("ORD-2001"), cancel):
            run = chat.say("See to ORD-2001", *first, theirs, SORRY)
            assert (run.waiting, run.effects, "Mill Lane" in chat.seen) == (None, [], False)
    run = chat.say("I am Ben", BEN, look("ORD-2001"), cancel, conversation="his own")
    assert run.waiting.kind == "confirmation"


def test_what_the_policy_forbids_is_never_put_to_the_customer(chat, tmp_path):
    chat.say("Hello", ADA, look("ORD-1001"), look("ORD-1003"), call("list_products"))
    run = chat.say("Cancel it", call("cancel_order", order_id="ORD-1003"), SORRY)
    assert codes(run) == ["precondition_failed"]
    chat.say("Take the mug back", TO_RETURNS, take_back("MUG-11"))
    chat.say("yes")
    wishes = [take_back("TOW-31"), take_back("KET-22"), swap("MUG-11", "MUG-12")]
    for wish in (*wishes, swap("KET-21", "MUG-12"), take_back("MUG-11")):
        run = chat.say("And this", wish, SORRY)
        assert (run.status, codes(run)) == ("completed", ["precondition_failed"])
    assert refunds(tmp_path) == [("ORD-1001", 12.5)]
