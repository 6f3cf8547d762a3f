"""A user's payments on one record within a day."""

from decimal import Decimal

from callsheet.base.values import Frozen

Amounts = dict[str, Decimal]  # By the dotted name of their argument.


class Payment(Frozen):
    """`prefixes` are hashes of those of its ids, and empty for an id that has none."""

    amounts: Amounts
    prefixes: list[str]
    rejected: bool = False


class Paid(Frozen):
    """The sums of a payment's others, and whether one is the `same` or was `rejected`."""

    amounts: Amounts
    same: bool = False
    rejected: bool = False
