"""Many systems take 42 or px-042 for PX-42, so another spelling makes no other payment."""

import pytest

from callsheet import tool
from callsheet.testing import call
from tests.bank import codes, look, pay
from tests.chat import chat_with

SPELLINGS = ["ORD-001", "1", "#1", "ord 01"]


@pytest.mark.parametrize("spelt", SPELLINGS)
def test_a_run_does_not_pay_again(bank, start, spelt):
    run = chat_with(start, *bank.tools()).say("Refund ORD-1", pay(20), pay(20, spelt))
    assert (run.status, bank.paid) == ("completed", [("ORD-1", 20)])


@pytest.mark.parametrize("other", ["ORD-01", "INV-1", "ORD-10"])
def test_two_records_that_the_user_named_are_both_paid(bank, start, other):
    chat_with(start, *bank.tools()).say(f"Refund ORD-1 and {other}", pay(20), pay(20, other))
    assert bank.paid == [("ORD-1", 20), (other, 20)]


@pytest.mark.parametrize("conversation", ["c", "new"])
@pytest.mark.parametrize(
    ("spelt", "status"), [*((each, "waiting") for each in SPELLINGS), ("INV-1", "completed")]
)
def test_a_split_payment_needs_approval(bank, start, conversation, spelt, status):
    shop = chat_with(start, *bank.tools(approval_when="args.amount > 75"))
    shop.say("Refund ORD-1", pay(70))
    assert shop.say("More", pay(60, spelt), conversation=conversation).status == status


@pytest.mark.parametrize("field", ["order_id", "id"])
@pytest.mark.parametrize(
    ("first", "second", "refused"),
    [("ORD-1", "1", True), ("1", "ORD-1", True), ("ord 01", "#1", True), ("1", "2", False)],
)
def test_once_per_takes_the_spelling_that_a_lookup_returns(
    bank, start, field, first, second, refused
):
    @tool(effect="read")
    def get_order(order_id: str) -> dict:
        """Fetch an order."""
        return {field: f"ORD-{order_id[-1]}", "customer_id": "CU-1"}

    shop = chat_with(start, get_order, bank.tools(once_per=["order_id"])[1])
    shop.say("Refund it", look(first), pay(20, first))
    run = shop.say("Refund it", look(second), pay(21, second), conversation="new")
    assert (codes(run), len(bank.paid)) == ((["already_done"], 1) if refused else ([], 2))


def test_once_per_does_not_take_another_id_from_a_lookup(bank, start):
    @tool(effect="read")
    def get_customer_of(order_id: str) -> dict:
        """Fetch an order's customer."""
        return {"id": "CU-9"}

    shop = chat_with(start, get_customer_of, bank.tools(once_per=["order_id"])[1])
    for order in "12":
        shop.say("Refund it", call("get_customer_of", order_id=order), pay(20, order))
    assert bank.paid == [("1", 20), ("2", 20)]
