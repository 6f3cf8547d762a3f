"""A shop as a newcomer writes it: plain tools, with only the options that a test names."""

from callsheet import ToolError, tool
from callsheet.testing import call

WITHIN_TOTAL = ["args.amount <= results.get_order.total"]


def look(order="ORD-1"):
    return call("get_order", order_id=order)


def pay(amount=42.5, order="ORD-1", **more):
    return call("issue_refund", order_id=order, amount=amount, **more)


class Bank:
    """An order's `total` is what is left to refund."""

    def __init__(self):
        self.left = {"ORD-1": 42.5, "ORD-2": 900.0}
        self.paid, self.lookups, self.raises = [], [], None

    def tools(self, read="read", **options):
        @tool(effect=read)
        def get_order(order_id: str) -> dict:
            """Fetch an order."""
            self.lookups.append(order_id)
            if order_id not in self.left:
                raise ToolError("not_found", "No such order.")
            return {"order_id": order_id, "total": self.left[order_id]}

        @tool(**options)
        def issue_refund(order_id: str, amount: float, reason: str = "") -> dict:
            """Pay a refund."""
            self.paid.append((order_id, amount))
            self.left[order_id] = self.left.get(order_id, 0) - amount
            if self.raises:
                raise self.raises
            return {"refund_id": f"R-{1000 + len(self.paid)}", "amount": amount}

        return get_order, issue_refund


def recorder(name, *arguments, **options):
    """A write with these arguments of any type, and the list of its calls."""
    made = []

    def function(**args):
        made.append(tuple(args.values()))
        return "ok"

    schema = {"properties": {each: {} for each in arguments}}
    return tool(name=name, description=f"Use {name}.", parameters=schema, **options)(function), made


def codes(run):
    return [each.reason.code for each in run.not_done]
