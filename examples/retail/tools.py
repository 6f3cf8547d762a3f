"""A kitchen shop in one SQLite file. Deleting `.callsheet` resets it.

On purpose, no function here checks whose order it is, or its status. The rules alone do.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from callsheet import ToolError, tool

HERE = Path(__file__).parent
OWN_ORDER = "args.order_id in results.identify_customer.order_ids"
PENDING = [OWN_ORDER, "results.get_order.status == 'pending'"]
ITEM = {"item": "results.get_order.items.filter(i, i.sku == args.sku)[0]"}
RETURNABLE = [
    OWN_ORDER,
    "results.get_order.status == 'delivered'",
    "item.state == 'bought'",
    "item.final_sale == 0",
]


@contextlib.contextmanager
def _shop() -> Iterator[sqlite3.Connection]:
    """One transaction."""
    (HERE / ".callsheet").mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(HERE / ".callsheet/shop.db", timeout=10)) as shop, shop:
        shop.row_factory = sqlite3.Row
        shop.execute("BEGIN IMMEDIATE")
        if not shop.execute("SELECT name FROM sqlite_master").fetchall():
            for statement in (HERE / "shop.sql").read_text().split(";"):
                shop.execute(statement)
        yield shop


def _items(shop: sqlite3.Connection, order_id: str) -> list[dict]:
    sql = "SELECT sku, name, kind, price, final_sale, state FROM items JOIN products USING (sku)"
    return [dict(row) for row in shop.execute(f"{sql} WHERE order_id = ?", [order_id])]


def _refund(shop: sqlite3.Connection, order_id: str, items: list[dict]) -> dict:
    amount = round(sum(each["price"] for each in items), 2)
    row = shop.execute("INSERT INTO refunds VALUES (NULL, ?, ?)", [order_id, amount])
    return {"refund_id": f"R-{5000 + row.lastrowid}", "amount": amount}


# Who the customer is does not go out of date, and a conversation has only one.
@tool(
    effect="read",
    reread=False,
    requires=["calls.identify_customer.all(c, c.args.email == args.email)"],
)
def identify_customer(email: str, postcode: str) -> dict:
    """Identify the customer, and list their orders."""
    with _shop() as shop:
        sql = "SELECT * FROM customers WHERE email = ? AND postcode = ?"
        found = shop.execute(sql, [email, postcode.replace(" ", "").upper()]).fetchone()
        if not found:
            raise ToolError("not_found", "No customer has this email and postcode.")
        orders = shop.execute("SELECT order_id FROM orders WHERE email = ?", [found["email"]])
        return {"name": found["name"], "order_ids": [row["order_id"] for row in orders]}


@tool(effect="read", requires=[OWN_ORDER])
def get_order(order_id: str) -> dict:
    """Look up one of the customer's orders."""
    with _shop() as shop:
        sql = "SELECT order_id, status, address FROM orders WHERE order_id = ?"
        order, items = shop.execute(sql, [order_id]).fetchone(), _items(shop, order_id)
    return {**order, "items": items, "total": round(sum(each["price"] for each in items), 2)}


@tool(effect="read")
def list_products() -> list[dict]:
    """List what the shop sells, and how many it has."""
    with _shop() as shop:
        return [dict(row) for row in shop.execute("SELECT * FROM products")]


@tool(
    requires=PENDING,
    lock_on=["order_id"],
    confirm=True,
    confirm_text="Shall I cancel order {order_id} and refund ${results.get_order.total:.2f}?",
)
def cancel_order(order_id: str) -> dict:
    """Cancel an order that has not shipped, and refund it."""
    with _shop() as shop:
        shop.execute("UPDATE orders SET status = 'cancelled' WHERE order_id = ?", [order_id])
        return _refund(shop, order_id, _items(shop, order_id))


@tool(
    requires=PENDING,
    lock_on=["order_id"],
    confirm=True,
    confirm_text="Shall I send order {order_id} to {address}?",
)
def change_address(order_id: str, address: str) -> dict:
    """Send an order that has not shipped to another address."""
    with _shop() as shop:
        shop.execute("UPDATE orders SET address = ? WHERE order_id = ?", [address, order_id])
    return {"address": address}


@tool(
    let=ITEM,
    requires=RETURNABLE,
    lock_on=["order_id"],
    confirm=True,
    confirm_text="Shall I take back the {item.name} ({sku}) of order {order_id}, "
    "and refund ${item.price:.2f}?",
)
def return_item(order_id: str, sku: str) -> dict:
    """Take back a delivered item, and refund it."""
    with _shop() as shop:
        sql = "UPDATE items SET state = 'returned' WHERE order_id = ? AND sku = ?"
        shop.execute(sql, [order_id, sku])
        return _refund(shop, order_id, [i for i in _items(shop, order_id) if i["sku"] == sku])


@tool(
    let=ITEM | {"other": "results.list_products.filter(p, p.sku == args.new_sku)[0]"},
    requires=[*RETURNABLE, "other.name == item.name", "other.stock > 0"],
    lock_on=["order_id"],
    confirm=True,
    confirm_text="Shall I exchange the {item.kind} {item.name} ({sku}) of order {order_id} "
    "for a {other.kind} one ({new_sku})?",
)
def exchange_item(order_id: str, sku: str, new_sku: str) -> dict:
    """Exchange a delivered item for another kind of the same product."""
    with _shop() as shop:
        sql = "UPDATE items SET state = 'exchanged' WHERE order_id = ? AND sku = ?"
        shop.execute(sql, [order_id, sku])
        shop.execute("UPDATE products SET stock = stock - 1 WHERE sku = ?", [new_sku])
    return {"sent": new_sku}
