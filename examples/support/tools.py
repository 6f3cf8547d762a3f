from typing import Literal

from pydantic import BaseModel
from shop import open_shop

from callsheet import ToolError, tool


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
)
def issue_refund(
    order_id: str, amount: float, reason: Literal["quality", "delay", "wrong_item"]
) -> Refund:
    """Pay a refund."""
    with open_shop() as shop:
        row = shop.execute("INSERT INTO refunds VALUES (NULL, ?, ?, ?)", [order_id, amount, reason])
    return Refund(refund_id=f"R-{1000 + row.lastrowid}", amount=amount)
