from typing import Literal

from pydantic import BaseModel
from shop import open_shop

from callsheet import ToolError, tool

# As in "refund it", where the order comes from an earlier turn.
INFERRED = "!said[size(said) - 1].contains(args.order_id)"


class Order(BaseModel):
    order_id: str
    status: str
    total: float
    refund_id: str | None


class Refund(BaseModel):
    refund_id: str
    amount: float


@tool(effect="read", requires=["args.order_id == input.order_id"])
def get_order(order_id: str) -> Order:
    """Look an order up."""
    with open_shop() as shop:
        row = shop.execute(
            "SELECT status, total, 'R-' || (1000 + id) FROM orders"
            " LEFT JOIN refunds USING (order_id) WHERE order_id = ?",
            [order_id],
        ).fetchone()
    if row is None:
        raise ToolError("not_found", f"There is no order {order_id}.")
    return Order(order_id=order_id, status=row[0], total=row[1], refund_id=row[2])


@tool(
    effect="write",
    once_per=["order_id"],
    requires=[
        "args.order_id == input.order_id",
        "args.amount == results.get_order.total",
        "results.get_order.status == 'delivered'",
        "results.get_order.refund_id == null",
    ],
    confirm=INFERRED,
    confirm_text="Shall I refund ${amount:.2f} for order {order_id} ({reason})? 确认退款吗？",
    approval_when="args.amount > 500",
)
def issue_refund(
    order_id: str, amount: float, reason: Literal["quality", "delay", "wrong_item"]
) -> Refund:
    """Pay a refund."""
    with open_shop() as shop:
        row = shop.execute("INSERT INTO refunds VALUES (NULL, ?, ?, ?)", [order_id, amount, reason])
    return Refund(refund_id=f"R-{1000 + row.lastrowid}", amount=amount)


@tool(effect="read")
def last_scan(order_id: str) -> dict[str, str]:
    """Where the shop last heard of a parcel."""
    with open_shop() as shop:
        row = shop.execute("SELECT place FROM parcels WHERE order_id = ?", [order_id]).fetchone()
    if row is None:
        raise ToolError("not_found", f"There is no parcel for {order_id}.")
    return {"place": row[0]}


@tool(
    lock_on=["order_id"],
    requires=[
        "args.order_id == input.order_id",
        "args.address == input.address",
        "results.get_order.status == 'packed'",
    ],
    confirm=INFERRED,
    confirm_text="Shall I send order {order_id} to {address}? 确认修改地址吗？",
)
def change_address(order_id: str, address: str) -> dict[str, str]:
    """Send an order that has not shipped to another address."""
    with open_shop() as shop:
        shop.execute("UPDATE parcels SET address = ? WHERE order_id = ?", [address, order_id])
    return {"address": address}
