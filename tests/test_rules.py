import pytest

from callsheet.contracts.rules import breach
from callsheet.contracts.templates import fill

SCOPE = {
    "n": 70,
    "price": 19.5,
    "id": "R-12",
    "big": {"id": 2**70, "n": 1},
    "none": None,
    "items": [{"n": 1}, {"n": 2.5}],
    "results": {},
    "now": 1_800_000_000.5,
}


@pytest.mark.parametrize(
    "rule",
    [
        "n / 100 == 0.7",
        "70 / 100 > 0.5",
        "n * 0.8 == 56",
        "price + 1 == 20.5",
        "1 - price < 0",
        "n == 70.0",
        "n in [70.0]",
        "n % 2 == 0",
        "price % 1 == 0.5",
        "2 * 3 / 4 * 2 == 3",
        "items.all(i, i.n >= 1)",
        "items[0].n == 1",
        "size(items) * 0.5 == 1",
        "none == null",
        r"id matches ^R-\d+$",
        r"id matches '^R-\d+$'",
        "id.matches('^R')",
        "'a/b' == 'a' + '/b'",
        "big.n == 1",
        "now - timestamp('2027-01-01T00:00:00Z') > duration('24h')",
        "id.lowerAscii() == 'r-12'",
        "n > 1 // a comment / with slashes",
    ],
)
def test_holds(rule):
    assert breach(rule, SCOPE) is None


@pytest.mark.parametrize(
    "rule",
    [
        "n < 70",
        "missing > 0",
        "results.get.total > 0",
        "id > 3",
        "n / 0 > 1",
        "n",
        "id",
        "none > 0",
        "!(results.get.paid)",
        "id matches ^X",
        "big.id == 1180591620717411303425.0",
        "items[5].n == 1",
    ],
)
def test_a_rule_that_is_false_or_has_no_value_does_not_hold(rule):
    assert breach(rule, SCOPE)


def test_placeholders_are_filled_once_and_other_braces_stay():
    text = '{a} {b-c} { a } {a.b} {"k": 1} {{a}}'
    assert fill(text, {"a": "{b-c}", "b-c": [1]}) == '{b-c} [1] { a } {a.b} {"k": 1} {{b-c}}'
