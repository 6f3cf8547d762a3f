import pytest

from callsheet.base.templates import fill
from callsheet.contracts.rules import breach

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
        "missing > 0 || n == 70",
        "!(missing > 0 && n == 1)",
        "items.exists(i, i.n == 2.5 || i.missing)",
        "!items.all(i, i.n == 1 && i.missing)",
        "items.exists_one(i, i.n > 1) && items.map(i, i.n > 1, i.n * 2) == [5]",
        "items.map(i, items.map(j, i.n * j.n)).flatten() == [1, 2.5, 2.5, 6.25]",
        "items.sortBy(i, -i.n).map(i, i.n).reverse().slice(0, 1) == [1]",
        "cel.bind(half, n / 2, cel.bind(unused, missing, half == 35))",
        "has(big.n) && !has(big.m) && 'n' in big && big.all(key, size(key) < 3)",
        "{'a': 1, 2: 'b'}[2] == 'b' && big['n'] == 1",
        "type(n) == int && type(price) == double && type(id) == string && type(items) == list",
        "type(now) == google.protobuf.Timestamp",
        "id.split('-')[1].substring(0, 4 / 2) == '12'",
        "'%s: %.2f'.format([id, n]) == 'R-12: 70.00'",
        "lists.range(3).sum() == 3 && strings.quote('a') == '\"a\"' && b'a' < b'b'",
        "now.getHours('Europe/Paris') == 9 && int(now) == 1800000000",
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
        "items.exists(i, i.missing > 0)",
        "items.all(i, i.n == 1 || i.missing)",
        "items[-1].n == 2.5",
        "true == 1",
        "n.size() > 0",
        "id.nothing()",
        "1 +",
        "items[5].n == 1",
    ],
)
def test_a_rule_that_is_false_or_has_no_value_does_not_hold(rule):
    assert breach(rule, SCOPE)


def test_placeholders_are_filled_once_and_other_braces_stay():
    text = '{a} {b-c} { a } {a.b} {"k": 1} {{a}}'
    assert fill(text, {"a": "{b-c}", "b-c": [1]}) == '{b-c} [1] { a } {a.b} {"k": 1} {{b-c}}'
