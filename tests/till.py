"""A card terminal for steps and roles. Its log has each charge's amount and each refund's id."""

from callsheet import Role, Task, ToolContext, tool
from callsheet.testing import call


class Till:
    def __init__(self, **options):
        self.log, self.keys = [], []

        @tool(**options)
        def charge(booking_id: str, amount: float, ctx: ToolContext) -> dict:
            """Charge the card."""
            self.log.append(amount)
            self.keys.append(ctx.idempotency_key)
            return {"charge_id": f"C-{len(self.log)}", "amount": amount}

        @tool
        def refund(charge_id: str) -> None:
            """Refund a charge."""
            self.log.append(charge_id)

        self.charge, self.refund = charge, refund

    def step(self, name, amount="100", **keys):
        args = {"booking_id": "'B-1'", "amount": amount}
        return Task(name=name, tool=self.charge, args=args, **keys)

    def role(self, undo=None, tools=(), **keys):
        keys |= {"undo": {"tool": self.refund, "args": {"charge_id": undo}}} if undo else {}
        clerk = Role("Clerk", tools=[self.charge, *tools])
        return Task(name="pay", description="Charge 100 for B-1.", agent=clerk, **keys)

    def call(self, amount=100):
        return call("charge", booking_id="B-1", amount=amount)
