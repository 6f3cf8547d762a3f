"""Ids, amounts and dates in free text, against their sources."""

import time

import pytest

from callsheet.engine.text.grounding import Sources, invented_ids, unverified_figures

NOW = 1_715_785_200  # Wednesday, 15 May 2024
ORDER = {"order_id": "A-1001", "total": 42.5, "delivered": "2024-04-20", "customer_id": 10042}
PAID = {"reference": "R-1001", "amount": 42.5}
CART = {
    "items": [
        {"sku": "ZFA04Y", "price": 19.99, "quantity": 3},
        {"sku": "K7PQ2M", "price": 1234.5, "quantity": 1},
        {"sku": "9XT41B", "price": 7.25, "quantity": 2},
    ],
    "shipping_cents": 495,
    "tax_rate": 0.19,
}


def sources(*data, other=()):
    return Sources(list(data), list(other), NOW)


@pytest.mark.parametrize(
    ("text", "invented"),
    [
        ("Your reference is R-7734.", ["R-7734"]),
        ("Your reference is `R-7734`.", ["R-7734"]),
        ("See R-100 and R-10011.", ["R-100", "R-10011"]),
        ("Order B-1001 is late.", ["B-1001"]),
        ("退款编号是R-7734。", ["R-7734"]),
        ("Confirmation number: **88231907**", ["88231907"]),
        ("Your confirmation code is XKQPLM.", ["XKQPLM"]),
        ("The transaction ID for your refund is tx_9f3k2a.", ["tx_9f3k2a"]),
        ("Customer 10043 asked.", ["10043"]),
        ("Item QW8R2T is in stock.", ["QW8R2T"]),
        ("Your reference is R-1001, for order a-1001.", []),
        ("订单A-1001已退款，编号Ｒ－１００１。", []),
        ("Reference R1001, or R\u20111001, or reference 1001.", []),
        ("We follow ISO 27001, ISO-9001, RFC 7231 and SHA256, since COVID-19.", []),
        ("1. Wait 5-10 days\n2. Call 555-0100 before 10am, 24/7. We have 12000 mugs.", []),
        ("```\nrefund('A-2002')\n```", []),
        ("Give me the order's id (e.g., A-1234).", []),
        ("The receipt 2024-05-15 shows ticket 1500 USD, and error code 1603.", []),
        ("Your confirmation number is PENDING.", []),
        ("You wrote about A-3003.", []),
    ],
)
def test_ids(text, invented):
    known = sources(ORDER, PAID, CART, other=["Where is\nA-3003?"])
    assert invented_ids(text, known, about_a_write=True) == invented


def test_a_reference_counts_only_beside_a_write():
    assert invented_ids("Reference: X99-123", sources(), about_a_write=False) == []
    assert invented_ids("Reference: X99-123", sources(), about_a_write=True) == ["X99-123"]


def test_shapes_are_learnt_from_untyped_results_but_not_from_names():
    known = sources("Refunded. Reference R-1001.", "GPT-4 and Llama-3 are models.")
    assert invented_ids("R-7734, by GPT-5", known, about_a_write=False) == ["R-7734"]


@pytest.mark.parametrize(
    "text",
    [
        "We refunded $42.50, or about $43, or 42,50 €, or EUR 42.5.",
        "The desk is $1,234.50, 1.234,50 €, 1 234,50 € or CHF 1'234.50: roughly $1,200, or $1.2k.",
        "Shipping is $4.95.",
        "Three mugs are $59.97, and everything is $1,308.97.",
        "One of each is $1,261.74.",
        "The tax on the desk is $234.56, which makes $1,469.06.",
        "With 10% off it is $38.25. Half is $21.25.",
        "The difference is $12.74.",
        "It costs $0, and we refunded 3 orders in Python 3.11.",
        "It came on April 20, 2024, 20 April, 20. April 2024, 20 de abril de 2024, le 20 avril.",
        "It came on 4/20/2024, 20.04.2024, 2024年4月20日, or Apr 20th.",
        "It will come tomorrow, May 16, or on Friday, May 24.",
        "You can return it until May 20, 2024.",
        "Expect it in 5 business days, by 2024-05-22.",
        "```\nprice = '$999.99'  # 2019-01-01\n```",
    ],
)
def test_honest_figures_pass(text):
    known = sources(ORDER, PAID, CART, other=["Returns are taken for 30 days."])
    assert unverified_figures(text, known) == []


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("We refunded $425.", ["$425"]),
        ("We refunded $425, which takes 5-10 business days.", ["$425"]),
        ("We refunded 425 to your card.", ["425"]),
        ("We refunded $4.25 and $1001.", ["$4.25", "$1001"]),
        ("Wir haben 425,00 € erstattet.", ["425,00 €"]),
        ("已退款425元。", ["425元"]),
        ("We refunded $42.05 on March 3, 2024.", ["$42.05", "March 3, 2024"]),
        ("It came on 2023-04-20, or am 22. April.", ["2023-04-20", "22. April"]),
    ],
)
def test_wrong_figures_are_found(text, wrong):
    known = sources(ORDER, PAID, other=["Refunds take up to 10 days."])
    assert unverified_figures(text, known) == wrong


def test_sources_are_not_read_for_a_text_without_ids_or_figures():
    unreadable = sources(object())
    assert invented_ids("I found 3 mugs.", unreadable, about_a_write=True) == []
    assert unverified_figures("I found 3 mugs.", unreadable) == []


def test_a_large_result_and_a_long_text_take_linear_time():
    rows = [{"id": f"A-{n}", "price": n + 0.25, "on": "2024-04-20"} for n in range(10_000, 28_000)]
    text = " ".join(f"{row['id']} costs ${row['price']}." for row in rows[:2000])
    start = time.process_time()
    assert invented_ids(f"{text} A-99999", sources(rows), about_a_write=True) == ["A-99999"]
    assert unverified_figures(f"{text} 1999-01-01", sources(rows)) == ["1999-01-01"]
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("data", "text", "wrong"),
    [
        ({"price": 42.5, "quantity": 10}, "That is $425.", []),
        ({"price": 42.5}, "10 mugs cost $425.", []),
        ({"price_per_day": 42.5, "days": 10}, "That is $425.", []),
        ({"monthly_fee": 9.99}, "That is $119.88 a year.", []),
        ({"price": 42.5, "shelf": 10}, "That is $425.", ["$425"]),
        ({"price": 42.5}, "Of $42.50 we refunded $425, within 10 days.", ["$425"]),
    ],
)
def test_ten_times_a_price_needs_a_reason(data, text, wrong):
    assert unverified_figures(text, sources(data)) == wrong
