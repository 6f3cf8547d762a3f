"""The steps that only work things out."""

from decimal import Decimal

RETURN_POSTAGE = Decimal("4.90")


def amount_due(order: dict, reason: str) -> Decimal:
    total = Decimal(order["total"])
    return total - RETURN_POSTAGE if reason == "changed mind" else total


def receipt(refund: dict, settled: bool) -> str:
    state = "is back on your card" if settled else "is with the bank, and we are chasing it"
    return f"Your refund {refund['refund_id']} of {refund['amount']} {state}."
