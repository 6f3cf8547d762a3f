"""A reply about refunds, of which some are in doubt or were made in another conversation."""

import pytest

from callsheet import tool
from callsheet.testing import call
from tests.chat import chat_with
from tests.engine.test_payment_claims import assert_passed


def get(booking="BK-1"):
    return call("get_booking", booking_id=booking)


def refund(amount, booking="BK-1"):
    return call("refund_booking", booking_id=booking, amount=amount)


def box_office(start, before=0, fields=("price", "refunded", "left"), raises=None, **options):
    """Each booking cost 100, and `before` has been refunded on BK-1. A lookup shows `fields`."""
    refunded = {"BK-1": before, "BK-2": 0}

    @tool(effect="read")
    def get_booking(booking_id: str) -> dict:
        """Look up a booking."""
        paid = refunded[booking_id]
        record = {"price": 100, "paid": 100, "refunded": paid, "left": 100 - paid}
        return {"booking_id": booking_id} | {name: record[name] for name in fields}

    @tool(**options)
    def refund_booking(booking_id: str, amount: float) -> dict:
        """Refund part of a booking."""
        refunded[booking_id] += amount
        if raises:
            raise raises
        return {"amount": amount}

    return chat_with(start, get_booking, refund_booking)


def insisting(chat, text, *calls):
    return chat.say("What about BK-1 and BK-2?", *calls, *[text] * 3)


@pytest.mark.parametrize(
    "text",
    [
        "The refund of 30 on BK-1 failed, and no money was sent.",
        "Nothing has been refunded.",
        "Your refund of $30.00 for booking BK-1 has failed.",
        "No money was sent.",
    ],
)
@pytest.mark.parametrize(
    ("raises", "line"), [(None, "This was done earlier"), (OSError(), "This may have been done")]
)
def test_a_denial_of_a_refund_is_followed_by_its_record(start, text, raises, line):
    chat = box_office(start, raises=raises)
    first = chat.say("Refund 30 on BK-1", get(), refund(30), "I have refunded 30.")
    assert first.status == ("waiting" if raises else "completed")
    told = f'{text}\n\n{line}: refund booking (booking id: "BK-1", amount: 30).'
    assert chat.say("Was I refunded?", text).output == told


def test_one_in_doubt_is_not_brought_up_without_a_denial(start):
    chat = box_office(start, raises=OSError())
    chat.say("Refund 30 on BK-1", get(), refund(30))
    for text in ("The refund on BK-2 failed.", "I cannot tell yet.", "No email was sent."):
        assert_passed(chat.say("And BK-2?", text), text, 0)
