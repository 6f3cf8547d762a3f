"""The tools and functions of the features' projects. This file is copied into each."""

from callsheet import ToolError, tool


def order(number: int) -> dict:
    return {"order_id": f"ORD-{1000 + number}", "total": 10.25 + number, "status": "shipped"}


@tool(effect="read")
def get_order(number: int) -> dict:
    """Fetch an order."""
    return order(number)


@tool(effect="read")
def list_orders(count: int) -> list[dict]:
    """List the latest orders."""
    return [order(number) | {"note": "Left with a neighbour"} for number in range(count)]


@tool(effect="read")
def list_customers(count: int) -> list[dict]:
    """List customers, with how to reach them."""
    return [
        {"email": f"customer{number}@example.com", "phone": f"+1 415 555 {number:04}"}
        for number in range(count)
    ]


@tool(once_per=["order_id"], requires=["args.amount <= 100"])
def refund(order_id: str, amount: float) -> dict:
    """Pay a refund."""
    return {"refund_id": f"R-{order_id}", "amount": amount}


@tool(approval_when="args.amount > 100")
def pay(order_id: str, amount: float) -> dict:
    """Pay a supplier."""
    return {"paid": amount}


@tool(confirm=True)
def cancel_order(order_id: str) -> dict:
    """Cancel an order."""
    return {"cancelled": order_id}


@tool
def reserve(number: int) -> dict:
    """Reserve a seat."""
    return {"seat": number}


@tool
def release(number: int) -> None:
    """Give a seat back."""


def numbers(count: int) -> list[int]:
    return list(range(count))


def same(value: int) -> int:
    return value


def done() -> str:
    return "All done."


def decline() -> None:
    raise ToolError("declined", "The card was declined.")


def allow(answer: str) -> tuple[bool, None]:
    return True, None
