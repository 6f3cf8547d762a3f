"""The crews whose stored runs are unfinished. They use only what every release documents."""

import json
import re

from callsheet import Crew, Role, Task, tool
from callsheet.testing import answer, call

CHAIN_KEY = b"the key of the stored fixtures"
MODELS = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}}
ORDER = "ORD-[0-9]{4}"


class Shop:
    def __init__(self):
        self.refunds = []

    async def reach(self, point, order_id):
        """Where the writer of the fixtures has a run crash or hang."""

    def crews(self):
        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            """Fetch an order."""
            return {"order_id": order_id, "total": 900 if order_id >= "ORD-9" else 42.5}

        @tool(
            once_per=["order_id"],
            requires=["args.amount <= results.get_order.total"],
            approval_when="args.amount > 500",
        )
        async def issue_refund(order_id: str, amount: float) -> dict:
            """Pay a refund."""
            await self.reach("paying", order_id)
            self.refunds.append((order_id, amount))
            await self.reach("paid", order_id)
            return {"refund_id": f"R{order_id[3:]}"}

        clerk = Role("Refunds clerk", tools=[get_order, issue_refund])

        def refund(name, description="Refund order {order_id}.", **contract):
            return Task(
                name=name,
                agent=clerk,
                description=description,
                output={"refund_id": "string"},
                evidence={"refund_id": "issue_refund.refund_id"},
                outcomes={"already_refunded": {"refusal": "issue_refund.already_done"}},
                **contract,
            )

        route = {"patterns": ["refund"], "inputs": {"order_id": {"find": ORDER, "ask": "Which?"}}}
        chat = Task(name="chat", agent=Role("Host"), description="{text}")
        return {
            "refunds": Crew([refund("refund")], route=route),
            "reviewed": Crew([refund("reviewed", human_input=True)]),
            "asking": Crew([refund("asking", "Ask which order, and refund it.")], ask_user=True),
            "chat": Crew([chat], memory=True),
        }

    async def clerk(self, request):
        """A model that goes by what its prompt holds, so that it can take over at any step."""
        text = " ".join(each["content"] or "" for each in request["messages"][1:])
        if "Host" in request["messages"][0]["content"]:
            return "Noted."
        if not (orders := re.findall(ORDER, text)):
            return call("ask_user", question="Which order?")
        if receipt := re.search(r'"refund_id": ?"(R-\d+)"', text):
            await self.reach("reporting", orders[-1])
            return answer(outcome="done", refund_id=receipt[1])
        if "already_done" in text:
            return answer(outcome="already_refunded")
        if total := re.search(r'"total": ?([\d.]+)', text):
            await self.reach("deciding", orders[-1])
            return call("issue_refund", order_id=orders[-1], amount=json.loads(total[1]))
        return call("get_order", order_id=orders[-1])
