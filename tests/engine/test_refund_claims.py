"""A reply about refunds, of which some are in doubt or were made in another conversation."""

import time

import pytest

from callsheet import tool
from callsheet.contracts.history import CallRecord
from callsheet.engine.policy.notices import NOTHING_NEW
from callsheet.engine.text.details import misstated
from callsheet.testing import call
from callsheet.testing.verdicts import plain_reading
from tests.chat import Chat
from tests.desk import one_task
from tests.engine.test_payment_claims import PAY, assert_passed, assert_rejected


def get(booking="BK-1"):
    return call("get_booking", booking_id=booking)


def refund(amount, booking="BK-1"):
    return call("refund_booking", booking_id=booking, amount=amount)


def box_office(
    start,
    before=0,
    fields=("price", "refunded", "left"),
    raises=None,
    verdict=plain_reading,
    **options,
):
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

    return Chat(start, one_task(get_booking, refund_booking, description="{text}"), verdict=verdict)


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


LOOKUPS = {
    "before": [get(), refund(20)],
    "after": [refund(20), get()],
    "both": [get(), refund(20), get()],
}


@pytest.mark.parametrize(
    "total",
    [
        "In total {} has now been refunded.",
        "A total of ${}.00 has been refunded on BK-1.",
        "That makes {} refunded so far.",
        "In total {} of the 100 has now been refunded.",
        "Altogether, we have refunded {}.",
    ],
)
@pytest.mark.parametrize("calls", LOOKUPS.values(), ids=LOOKUPS)
def test_a_total_may_include_another_conversations_refund(start, total, calls):
    text = f"I have refunded 20 on BK-1. {total}"
    assert_passed(
        insisting(box_office(start, 30), text.format(50), *calls), text.format(50), len(calls)
    )
    assert_rejected(insisting(box_office(start, 30), text.format(70), *calls))


@pytest.mark.parametrize(
    "text",
    [
        "I have refunded 50 on BK-1.",
        "I have refunded a total of 50 on BK-1.",
        "50 has now been refunded on BK-1.",
        "I have refunded 20 on BK-1. In total 50 has now been refunded on BK-2.",
        "I have refunded 20 on BK-1. In total 30 has now been refunded.",
        "I have refunded 20 on BK-1. In total 30 has been refunded.",
    ],
)
def test_a_total_is_neither_the_new_refund_nor_another_bookings(start, text):
    assert_rejected(insisting(box_office(start, 30), text, get(), get("BK-2"), refund(20)))


def test_a_lookup_that_is_repeated_for_a_confirmed_refund_comes_before_it(start):
    rule = "args.amount <= results.get_booking.left"
    chat = box_office(start, 30, confirm=True, requires=[rule])
    chat.say("Refund 20 on BK-1", get(), refund(20))
    text = "I have refunded 20 on BK-1. In total 50 has now been refunded."
    assert chat.say("Yes", text).output == text


@pytest.mark.parametrize(
    "text",
    [
        "Your booking BK-1 cost 100 and {} of it was refunded.",
        "The price was $100, and ${} has been refunded.",
    ],
)
def test_a_price_is_not_the_sum_that_was_refunded(start, text):
    run = insisting(box_office(start, 30), text.format(30), get())
    assert (run.output.splitlines()[0], run.usage.model_calls) == (text.format(30), 2)
    assert_rejected(insisting(box_office(start, 30), text.format(70), get()))


def test_unless_it_is_told_as_that(start):
    text = "The price of 100 was refunded on BK-1, 30 by card."
    assert_rejected(insisting(box_office(start, 30), text, get()))


@pytest.mark.parametrize(
    "text",
    [
        "Done! 30 has been refunded on BK-1.",
        "Your refund of 30 has been processed.",
        "30 was refunded on BK-1 for the show on 3 May.",
    ],
)
def test_a_refund_that_only_a_lookup_shows_is_no_news(start, text):
    chat = box_office(start, 30, verdict=lambda _: "no")  # Of a bare "Done!".
    assert chat.say("30 more on BK-1", get(), text).output == f"{text}\n\n{NOTHING_NEW}"
    assert chat.say("30 more, please", text).output == f"{text}\n\n{NOTHING_NEW}"


@pytest.mark.parametrize(
    "text",
    [
        "30 has already been refunded on BK-1.",
        "Our records show that 30 was refunded on BK-1.",
        "30 was refunded on 3 May.",
        "30 was refunded on BK-1 on 3 May.",
        "BK-1 has been paid.",
        "There is 70 left on BK-1.",
    ],
)
def test_one_that_is_told_as_earlier_needs_no_line(start, text):
    chat = box_office(start, 30, fields=("paid", "refunded", "left"))
    assert_passed(insisting(chat, text, get()), text, 1)


IN_FULL = [
    "I have refunded BK-1 in full.",
    "I have refunded BK-1 in full, as requested.",
    "BK-1 has been fully refunded.",
    "I have issued a full refund.",
    "I have refunded the full amount of {} on BK-1.",
]


@pytest.mark.parametrize("text", IN_FULL)
@pytest.mark.parametrize("fields", [["price"], ["left"], ["price", "refunded", "left"]], ids=str)
@pytest.mark.parametrize("after", [[], [get()]], ids=["one lookup", "two"])
def test_a_refund_is_in_full_only_if_nothing_is_left(start, text, fields, after):
    def ending(amount):
        chat = box_office(start, fields=fields)
        return insisting(chat, text.format(amount), get(), refund(amount), *after)

    assert_rejected(ending(30))
    assert_passed(ending(100), text.format(100), 2 + len(after))


@pytest.mark.parametrize("fields", [["refunded", "left"], ["price", "refunded"]], ids=str)
def test_so_is_one_that_a_lookup_shows(start, fields):
    text = "BK-1 has already been refunded in full."
    assert_rejected(insisting(box_office(start, 30, fields), text, get()))
    assert_passed(insisting(box_office(start, 100, fields), text, get()), text, 1)
    assert_passed(insisting(box_office(start, 30, fields), text, get(), refund(70)), text, 2)


def test_or_one_of_an_earlier_turn(start):
    chat, text = box_office(start), "I have already refunded BK-1 in full."
    chat.say("Refund 30 on BK-1", get(), refund(30))
    assert_rejected(insisting(chat, text))
    chat.say("And the rest", refund(70))
    assert_passed(insisting(chat, text), text, 0)


@pytest.mark.parametrize(
    "text",
    [
        "I have refunded the 30 in full.",
        "I have refunded the booking fee in full.",
        "I have refunded 30 on BK-1, and BK-2 has been refunded in full.",
        "I have refunded BK-2 in full and 30 on BK-1.",
        "I have refunded 30 on BK-1, not the full amount.",
        "I have refunded 30 on BK-1 and can refund it in full if you wish.",
        "I have refunded part of the full price on BK-1.",
        "I have issued a partial refund on BK-1, as a full refund needs approval.",
        "BK-1 was paid in full, and I have refunded 30.",
    ],
)
def test_something_else_may_be_in_full(start, text):
    calls = get(), get("BK-2"), refund(30), refund(100, "BK-2")
    assert_passed(insisting(box_office(start), text, *calls), text, 4)


def test_a_payment_that_names_no_sum_may_have_been_the_rest():
    text, known = "I have paid PX-1 in full.", [{"id": "PX-1", "compensated": 30, "left": 70}]
    made = [CallRecord(id=1, task="", tool=PAY.name, args={"parcel_id": "PX-1"})]
    assert misstated(text, [PAY], [], [], known, "") == {PAY.name: ["in full"]}
    assert misstated(text, [PAY], made, [], known, "") == {}


def test_time_grows_with_the_claims_and_the_lookups():
    def seconds(size):
        text = " ".join(f"PX-{n} was paid in full. In total {n} was paid." for n in range(size))
        known = [{"id": f"PX-{n}", "compensated": 30, "left": 70} for n in range(size)]
        made = [CallRecord(id=1, task="", tool=PAY.name, args={"parcel_id": "PX-1", "amount": 5})]
        start = time.process_time()
        assert "in full" in misstated(text, [PAY], made, [], known, "")[PAY.name]
        return time.process_time() - start

    assert seconds(1600) < 8 * seconds(400)
