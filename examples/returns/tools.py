"""A shop, its books and its bank, in one SQLite file. Deleting `.callsheet` resets them."""

import contextlib
import sqlite3
import time
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from callsheet import ToolError, tool

ORDERS = {
    "ORD-1001": {"total": "42.50", "skus": ["MUG-1", "JUG-2"], "card": "valid"},
    "ORD-1002": {"total": "18.00", "skus": ["MUG-1"], "card": "closed"},
    "ORD-1003": {"total": "640.00", "skus": ["LAMP-7"], "card": "valid"},
}
SETTLES_IN_SECONDS = 1.5


def _query(sql: str, *values: object) -> list[tuple]:
    path = Path(__file__).parent / ".callsheet" / "shop.db"
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path, timeout=10)) as shop, shop:
        shop.execute("CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, what, about, at)")
        return shop.execute(sql, values).fetchall()


def _log(what: str, about: str) -> int:
    sql = "INSERT INTO log (what, about, at) VALUES (?, ?, ?) RETURNING id"
    return _query(sql, what, about, time.time())[0][0]


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Fetch an order."""
    if order_id not in ORDERS:
        raise ToolError("not_found", "There is no such order.")
    return {"order_id": order_id, **ORDERS[order_id]}


@tool(once_per=["order_id"], requires=["args.amount <= results.get_order.total"])
def book_credit(order_id: str, amount: Decimal) -> dict:
    """Enter in the books what the customer is owed."""
    return {"credit_id": f"C-{_log('credit', order_id)}", "amount": amount}


@tool
def void_credit(credit_id: str) -> None:
    """Strike a credit note out again."""
    _log("void", credit_id)


@tool(once_per=["order_id", "sku"], requires=["args.sku in results.get_order.skus"])
def restock(order_id: str, sku: str) -> str:
    """Put a returned item back on the shelf."""
    _log("restock", f"{order_id} {sku}")
    return sku


@tool(
    once_per=["order_id"],
    requires=["args.amount <= results.get_order.total"],
    approval_when="args.amount > 500",
)
def issue_refund(order_id: str, amount: Decimal) -> dict:
    """Pay the customer."""
    if ORDERS[order_id]["card"] != "valid":
        raise ToolError("card_closed", "The customer's card has been closed.")
    return {"refund_id": f"R-{_log('refund', order_id)}", "amount": amount}


@tool(effect="read")
def get_refund(refund_id: str) -> dict:
    """Ask the bank whether a refund has arrived."""
    if not (rows := _query("SELECT at FROM log WHERE id = ?", int(refund_id[2:]))):
        raise ToolError("not_found", "There is no such refund.")
    return {"status": "settled" if time.time() - rows[0][0] > SETTLES_IN_SECONDS else "pending"}


@tool
def open_ticket(order_id: str, text: str) -> str:
    """Have the accounts team look into an order."""
    return f"T-{_log('ticket', f'{order_id}: {text}')}"


@tool(effect="read")
def count_refunds(until: datetime) -> int:
    """Count the refunds that were paid up to a time."""
    sql = "SELECT count(*) FROM log WHERE what = 'refund' AND at <= ?"
    return _query(sql, until.timestamp())[0][0]
