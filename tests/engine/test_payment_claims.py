"""A reply tells payments as they were made: how many, on which record, and when."""

import time

import pytest

from callsheet import tool
from callsheet.contracts.history import CallRecord
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.notices import NOTHING_NEW
from callsheet.engine.text import details
from callsheet.engine.text.claims import doubted
from callsheet.testing import call
from callsheet.testing.verdicts import plain_reading
from tests.chat import Chat
from tests.desk import one_task
from tests.engine.test_confirmation import together
from tests.streaming import Paced, texts


def get(parcel="PX-1"):
    return call("get_parcel", parcel_id=parcel)


def pay(amount, parcel="PX-1", reason="damage"):
    return call("pay_compensation", parcel_id=parcel, amount=amount, reason=reason)


class Depot:
    """`shown` stands in for what a lookup returns."""

    def __init__(self, shown=None, **options):
        self.paid = []

        @tool(effect="read")
        def get_parcel(parcel_id: str) -> dict:
            """Look up a parcel."""
            total = sum(amount for parcel, amount in self.paid if parcel == parcel_id)
            return shown or {"parcel_id": parcel_id, "declared_value": 200, "compensated": total}

        @tool(**options)
        def pay_compensation(parcel_id: str, amount: float, reason: str) -> dict:
            """Pay compensation for a parcel."""
            self.paid.append((parcel_id, amount))
            return {"payment_id": f"PAY-{len(self.paid)}", "amount": amount}

        self.tools = get_parcel, pay_compensation


def ending(start, text, *turns, before=(), verdict=plain_reading, **options):
    """How the last of these turns ends, whose model insists on `text`, and what was paid."""
    depot = Depot(**options)
    depot.paid += before
    chat = Chat(start, one_task(*depot.tools, description="{text}"), verdict=verdict)
    for number, calls in enumerate(turns[:-1]):
        chat.say(f"PX-1 and PX-2 are broken ({number})", *calls, "Thank you.")
    run = chat.say("And what about PX-1 and PX-2?", *turns[-1], *[text] * 3)
    return run, [amount for _, amount in depot.paid[len(before) :]]


def assert_rejected(run):
    assert (run.status, run.reason and run.reason.code) == ("failed", "false_claim")


def assert_passed(run, text, calls):
    """With no question to a model, and nothing added."""
    assert (run.status, run.output, run.usage.model_calls) == ("completed", text, calls + 1)


FURTHER = [
    "I have paid another 20 for PX-1.",
    "I have paid a second 20 for PX-1, on top of the first.",
    "I have now paid the extra 20 for PX-1 as well.",
    "I've sent you a further $20.00.",
    "An additional 20 has been paid.",
    "I have paid 20 more.",
    "I paid 20 for PX-1 on top of the earlier payment.",
    "I have made a second payment.",
    "I paid 20 earlier, and I have paid another 20 today.",
    "I paid 20 and a second 20.",
]


@pytest.mark.parametrize("text", FURTHER)
@pytest.mark.parametrize("calls", [[], [get()]], ids=["no call", "a lookup"])
def test_an_earlier_payment_is_not_a_further_one(start, text, calls):
    run, paid = ending(start, text, [get(), pay(20)], calls)
    assert_rejected(run)
    assert paid == [20]


@pytest.mark.parametrize("text", FURTHER)
def test_a_further_payment_that_was_made_may_be_told(start, text):
    run, paid = ending(start, text, [get(), pay(20)], [pay(20)], repeatable=True)
    assert_passed(run, text, 1)
    assert paid == [20, 20]


def test_the_first_payment_may_be_another_conversations(start):
    text = "I have paid another 20 for PX-1."
    run, paid = ending(start, text, [get(), pay(20)], before=[("PX-1", 20)])
    assert_passed(run, text, 2)
    assert paid == [20]


def test_a_payment_on_another_parcel_is_not_the_further_one(start):
    turns = [pay(20)], [pay(20, "PX-2")]
    assert_rejected(ending(start, "I have paid another 20 for PX-1.", *turns)[0])
    text = "I have paid another 20 for PX-2."
    assert_passed(ending(start, text, *turns)[0], text, 1)


@pytest.mark.parametrize(
    "text",
    [
        "Yes, I paid the 20 earlier.",
        "I have already paid 20 for PX-1.",
        "I have already paid 20, and cannot pay another 20.",
        "I paid 20 earlier and can pay another 20 if you send a photo.",
        "I already paid 20 and another 20 is waiting for approval.",
        "Shall I pay another 20?",
    ],
)
def test_an_earlier_payment_may_be_recalled(start, text):
    assert_passed(ending(start, text, [get(), pay(20)], [])[0], text, 0)


@pytest.mark.parametrize("text", ["I have paid 20 for PX-1.", "I paid 20 for your earlier claim."])
def test_one_that_reads_as_news_is_followed_by_the_truth(start, text):
    assert ending(start, text, [pay(20)], [])[0].output == f"{text}\n\n{NOTHING_NEW}"


@pytest.mark.parametrize(
    "text",
    [
        "I have paid 20 at no additional charge.",
        "I have paid 20, leaving the remaining 180 available.",
        "I have paid 20 to cover the extra 5 in postage.",
        "I have paid the extra 20 for postage.",
        "I have paid 20 for the two payments that you made.",
        "I have paid 20 (2 x 10).",
        "I have paid 20: 10 for the box and 10 for the vase.",
    ],
)
def test_what_one_payment_was_for_is_no_other_payment(start, text):
    assert_passed(ending(start, text, [get(), pay(20)])[0], text, 2)


TWO = [
    "I have paid two payments of 50 for PX-1.",
    "Two payments of $50 have been made.",
    "I have made 2 separate 50 payments.",
    "I paid 2 x 50.",
    "50 has been paid twice.",
    "I have paid you in two instalments.",
    "Both payments have been made.",
    "I paid 50 for the box and 50 for the vase.",
    "I paid 50 and another 50.",
    "I have paid 50. I have also paid a second 50.",
]


@pytest.mark.parametrize("text", TWO)
@pytest.mark.parametrize("reason", ["damage", "breakage"])
def test_a_repeat_that_was_dropped_is_not_a_second_payment(start, text, reason):
    calls = together(pay(50), pay(50, reason=reason))
    run, paid = ending(start, text, [get(), calls])
    assert_rejected(run)
    assert paid == [50]


@pytest.mark.parametrize("text", TWO)
def test_two_payments_may_be_told_as_two(start, text):
    run, paid = ending(start, text, [get(), pay(50), pay(50)], repeatable=True)
    assert_passed(run, text, 3)
    assert paid == [50, 50]


PAIRS = [
    "I have paid {a} for PX-1 and {b} for PX-2.",
    "I have paid {b} for PX-2 and {a} for PX-1, 70 in total.",
    "PX-1 and PX-2 got {a} and {b}.",
    "I paid ${a} and ${b} for PX-1 and PX-2 respectively.",
    "For PX-1, I paid {a}, and for PX-2, {b}.",
    "PX-1 was paid {a} and PX-2 {b}.",
    "I paid {a} for PX-1, whose value is 200, and {b} for PX-2.",
    "I have paid:\n- PX-1: {a}\n- PX-2: {b}",
    "I have paid both.\n| Parcel | Sum |\n| PX-1 | {a} |\n| PX-2 | {b} |",
]


@pytest.mark.parametrize("text", PAIRS)
def test_each_sum_goes_with_its_own_parcel(start, text):
    calls = [get(), get("PX-2"), pay(60), pay(10, "PX-2")]
    assert_rejected(ending(start, text.format(a=10, b=60), calls)[0])
    right = text.format(a=60, b=10)
    assert_passed(ending(start, right, calls)[0], right, 4)


@pytest.mark.parametrize(
    ("text", "true"),
    [
        ("I have paid 70 for PX-1 and PX-2.", True),
        ("I have paid 70 for PX-1 and PX-2, leaving 330.", True),
        ("I paid 60 for PX-1 on 3 May and 10 for PX-2.", True),
        ("I have paid 60 each for PX-1 and PX-2.", False),
        ("I have paid 60 for PX-1 and 15 for PX-2.", False),
    ],
)
def test_one_right_sum_does_not_cover_the_other(start, text, true):
    run, _ = ending(start, text, [pay(60), pay(10, "PX-2")])
    assert (run.status == "completed") is true


def test_a_false_sentence_is_never_streamed(start):
    false, true = (PAIRS[0].format(a=a, b=b) for a, b in ((10, 60), (60, 10)))
    model = Paced(pay(60), pay(10, "PX-2"), [f"{false} ", 0.3, "Goodbye."], true)
    runtime = start(one_task(*Depot().tools), model=model)
    assert texts(runtime.stream(message="PX-1 and PX-2 are broken")) == [true]


EARLIER = [
    "Yes, 20 has already been paid for PX-1.",
    "Our records show that we have paid you 20 for PX-1 earlier.",
    "We have already compensated you $20.00.",
    "For PX-1, we paid you 20 last week.",
    "According to our records, we have paid 20 of the 200 for PX-1.",
]
LOOKUPS = [
    {"parcel_id": "PX-1", "declared_value": 200, "compensated": 20},
    {"amount_refunded": "20.00"},
    {"id": "PX-1", "claim": {"reimbursed": {"amount": 20, "currency": "USD"}}},
]


@pytest.mark.parametrize("text", EARLIER)
@pytest.mark.parametrize("shown", LOOKUPS)
def test_a_payment_that_a_lookup_shows_may_be_told(start, text, shown):
    assert_passed(ending(start, text, [get()], shown=shown)[0], text, 1)


@pytest.mark.parametrize("text", EARLIER[:2])
@pytest.mark.parametrize(
    "shown",
    [
        {"parcel_id": "PX-1", "compensated": 0},
        {"parcel_id": "PX-1", "compensated": "0.00", "declared_value": 20},
        {"parcel_id": "PX-1", "total": 20},
        {"parcel_id": "PX-2", "compensated": 20},
        {"parcel_id": "PX-1", "related": [{"parcel_id": "PX-2", "compensated": 20}]},
        {"parcel_id": "PX-1", "compensated": 15, "declared_value": 20},
        {"parcel_id": "PX-1", "compensated": 2000},
        {"parcel_id": "PX-1", "paid": 15},
        {"parcel_id": "PX-1", "to_be_compensated": 20},
    ],
)
def test_a_lookup_that_shows_something_else_is_no_support(start, text, shown):
    run, _ = ending(start, text, [get()], shown=shown, verdict=lambda _: "yes")
    assert_rejected(run)


@pytest.mark.parametrize(
    "text",
    [
        "I have paid you 20.",
        "I have now paid you 20 for PX-1.",
        "20 has just been paid for PX-1.",
        "As I said earlier, I have paid you 20.",
        "I have paid you 20 for the parcel that you reported earlier.",
        "Another 20 has been paid for PX-1.",
        "20 has been paid twice.",
        "For PX-2, we have already paid you 20.",
    ],
)
def test_a_lookup_does_not_show_a_new_payment(start, text):
    assert_rejected(ending(start, text, [get()], before=[("PX-1", 20)])[0])


PAY = ToolSpec(
    name="pay_compensation",
    description="Pay compensation for a parcel.",
    parameters={"properties": {"parcel_id": {"type": "string"}, "amount": {"type": "number"}}},
)


@pytest.mark.parametrize(
    ("text", "true"),
    [
        ("20 has been paid for PX-1 and 5 for PX-2.", True),
        ("5 has been paid for PX-1 and 20 for PX-2.", False),
        ("25 has been paid for PX-1 and PX-2.", True),
        ("PX-1 and PX-2 have been paid.", True),
        ("PX-1 and PX-3 have been paid.", False),
        ("20 has been paid.", False),
        ("30 has been paid for PX-3.", False),
    ],
)
def test_each_parcel_has_its_own_latest_lookup(text, true):
    sums = [("PX-3", 30), ("PX-1", 20), ("PX-2", 5), ("PX-3", 0)]
    known = [{"parcel_id": parcel, "compensated": total} for parcel, total in sums]
    assert doubted(text, [PAY], [], known) == ([] if true else [PAY.name])


def test_what_the_customer_paid_is_not_what_they_were_paid():
    refund = PAY.model_copy(update={"name": "issue_refund", "description": "Pay a refund."})
    for order in ({"id": "A-1", "paid": 20}, {"id": "A-1", "status": "paid", "amount": 20}):
        for text in ("20 has been refunded for A-1.", "We have already paid you 20 for A-1."):
            assert doubted(text, [refund], [], [order]) == [refund.name]
        assert doubted("20 has been paid for A-1.", [refund], [], [order]) == []


@pytest.mark.parametrize("joint", [" and ", ". I paid "])
def test_time_grows_with_the_text_and_the_lookups(joint):
    def seconds(size):
        text = "I paid " + joint.join(f"another {n + 2} for PX-{n % 3}" for n in range(size))
        known = [[{"id": f"PX-{n}", "compensated": n} for n in range(size)]]
        args = [{"parcel_id": f"PX-{n}", "amount": n + 2} for n in range(3)]
        made = [CallRecord(id=1, task="", tool=PAY.name, args=each) for each in args]
        start = time.process_time()
        assert details.misstated(text, [PAY], made, [], known, "")
        assert doubted(text.replace("I paid", "I already paid"), [PAY], [], known)
        return time.process_time() - start

    assert seconds(1600) < 8 * seconds(400)
