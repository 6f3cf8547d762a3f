"""One project with a crew for each kind of work that the console has to show."""

import json
import re
import threading
from dataclasses import replace

from pydantic import BaseModel

from callsheet import Crew, Project, Role, Task, ToolContext, ToolError, tool
from callsheet.testing import Reply, ScriptedModel, answer, call
from tests.desk import MODELS, prompt, this_turn, write_project
from tests.flows import DECLINED, Depot

TOTALS = {"ORD-1001": 42.5, "ORD-1002": 1899.99, "ORD-1003": 640.1, "ORD-1004": 12.0}
MARKUP = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'><b>bold</b>"
LOOKUPS = 665
ADDRESS = {
    "type": "object",
    "properties": {"street": "string", "zip": {"type": "string", "pattern": "^[0-9]{5}$"}},
    "required": ["zip"],
}
LINE = {
    "type": "object",
    "properties": {"sku": "integer", "price": {"type": "number", "minimum": 0}, "gift": "boolean"},
    "required": ["sku", "price"],
}
POSTS = {
    "callsheet.yaml": "crews: {posts: {tasks: [post]}, writers: {tasks: [rest]}}",
    "contracts/rest.yaml": "sleep: 1",
    "contracts/post.yaml": """
flow:
  name: Post
  python: os.getcwd
  steps:
    draft: {starts: true, restarts: {parts: [retry]}, crews: [writers]}
    judge: {listens: {parts: [draft]}, router: true, labels: [retry, good]}
    count: {listens: {parts: [draft]}}
    publish: {listens: {every: true, parts: [good, count]}, feedback: true}
""",
}


class Transfer(BaseModel):
    reference: str
    account: int
    fee: float


def clerk(asked, turn, request):
    order = re.search(r"ORD-\d+", asked)[0]
    if turn < 2:
        paying = call("issue_refund", order_id=order, amount=TOTALS[order])
        return [call("get_order", order_id=order), paying][turn]
    paid = re.search(r'"refund_id": ?"(R-\d+)"', json.dumps(request).replace('\\"', '"'))
    return answer(outcome="refunded", refund_id=paid[1]) if paid else answer(outcome="declined")


def assistant(asked, turn, request):
    if "Refund" in asked:
        lines = [call("issue_refund", order_id="ORD-1004", amount=12.0)]
        return [*lines, "I could not refund it. Postage was $7.31."][turn]
    if "in two parts" in asked:
        parts = (call("issue_refund", order_id="ORD-1002", amount=each) for each in (20, 1879.99))
        return [*parts, "Good news."][turn]
    if "Cancel" in asked:
        both = [("cancel_order", {"order_id": each}) for each in ("ORD-1001", "ORD-1003")]
        return [Reply(calls=both), "Both orders are cancelled."][turn]
    if "lamp" in asked:
        return [call("ask_user", question="Which colour?"), "Thank you."][turn]
    return "Hello. How can I help?"


def play(request):
    title = request["messages"][0]["content"].partition(".")[0]
    turn = sum(each["role"] == "assistant" for each in this_turn(request))
    if "clerk" in title or "assistant" in title:
        return (clerk if "clerk" in title else assistant)(prompt(request), turn, request)
    if "Reader" in title:
        return call("get_page", page=turn) if turn < LOOKUPS else "That is all."
    return "Thank you for writing to us."


class Shop:
    """`done` lists the writes of each tenant. A transfer is under way until `bank` is set."""

    def __init__(self, folder):
        self.log, self.bank, self.depot = [], threading.Event(), Depot(pay={"impact": "high"})
        self.depot.broken["pay", "O-1"] = DECLINED
        self.model, self.compiled = ScriptedModel(play, repeat_last=True), self.project().compiled
        posts = Project.load(write_project(folder, POSTS)).compiled.crews["posts"]
        self.compiled = replace(self.compiled, crews=self.compiled.crews | {"posts": posts})

    def done(self, tenant):
        return [each[1:] for each in self.log if each[0] == tenant]

    def tools(self):
        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            """Look an order up."""
            return {"order_id": order_id, "status": "delivered", "total": TOTALS[order_id]}

        @tool(effect="read")
        def get_page(page: int) -> dict:
            """Read a page."""
            return {"page": page, "text": "Some words. " * 20}

        @tool(approval_when="args.amount > 500", requires=["args.amount > 0"])
        def issue_refund(order_id: str, amount: float, ctx: ToolContext) -> dict:
            """Pay a refund."""
            if order_id == "ORD-1004":
                raise ToolError("maintenance", "The bank is down for maintenance.")
            self.log.append((ctx.tenant, order_id, amount))
            return {"refund_id": f"R-{7000 + len(self.log)}", "amount": amount}

        @tool(confirm=True)
        def cancel_order(order_id: str, ctx: ToolContext) -> str:
            """Cancel an order."""
            self.log.append((ctx.tenant, order_id))
            return "cancelled"

        @tool(impact="high")
        def pay_out(payee: str, ctx: ToolContext) -> str:
            """Pay a supplier."""
            self.log.append((ctx.tenant, payee))
            return "paid"

        @tool(impact="critical")
        def transfer(account: int, note: str) -> Transfer:
            """Send money to an account."""
            self.bank.wait(60)
            raise OSError(MARKUP)

        return get_order, get_page, issue_refund, cancel_order, pay_out, transfer

    def project(self):
        get_order, get_page, issue_refund, cancel_order, pay_out, transfer = self.tools()
        paid = {"output": {"refund_id": "string"}}
        paid["evidence"] = {"refund_id": "issue_refund.refund_id"}
        refund = Task(
            name="refund",
            agent=Role("Refunds clerk", tools=[get_order, issue_refund]),
            description="Refund order {order_id}. The customer says: {complaint}",
            outcomes={"refunded": paid, "declined": {"refusal": "issue_refund.rejected"}},
        )
        writer, beside = Role("Writer"), {"async_execution": True}
        reply = Task(name="reply", agent=writer, description="Thank them.", **beside)
        memo = Task(
            name="memo", agent=writer, description="Note it.", output_file="memo.txt", **beside
        )
        helper = Role("Shop assistant", tools=[issue_refund, cancel_order])
        inputs = {
            "address": ADDRESS,
            "billing": ADDRESS | {"default": {"zip": "00000"}},
            "lines": {"type": "array", "items": LINE},
            "speed": {"enum": ["slow", "fast"], "default": "slow"},
            "photo": {"type": "file", "default": None},
        }
        step, remind = self.depot.step, Task(name="remind", python=lambda: 1)
        parcel = {"wait_for": {"event": "back"}, "output": {"weight": "number"}}
        parcel["validation_rules"] = ["weight > 0"]
        returns = [
            step("book", "'O-1'", undo=True),
            Task(name="parcel", on_error={"task": remind}, **parcel, **beside),
            Task(name="rest", sleep=3600, **beside),
            step("pay", "'O-1'", **beside),
        ]
        order, depot = {"order_id": "input.order_id"}, self.depot
        trip = [
            Task(
                name="hotel",
                tool=depot.book,
                args=order,
                undo={"tool": depot.release, "args": order},
            ),
            Task(name="fare", tool=depot.pay, args=order),
            Task(name="seat", tool=depot.hold, args=order),
        ]
        payees = {"payees": {"type": "array", "items": "string"}}
        payout = {"for_each": "input.payees", "args": {"payee": "item"}, "inputs": payees}
        wire = {"args": {"account": "input.account", "note": "input.note"}}
        wire["inputs"] = {"account": "integer", "note": "string"}
        read = Task(name="read", agent=Role("Reader", tools=[get_page]), description="Read.")
        crews = {
            "refunds": Crew([refund, reply, memo], description="Refund an order"),
            "desk": Crew([Task(name="help", agent=helper, description="{text}")], ask_user=True),
            "orders": Crew(
                [Task(name="take", agent=writer, description="Take it.", inputs=inputs)]
            ),
            "returns": Crew(returns),
            "payouts": Crew([Task(name="payout", tool=pay_out, **payout)]),
            "trips": Crew(trip),
            "wires": Crew([Task(name="wire", tool=transfer, **wire)]),
            "long": Crew([read], budget={"steps": 1000, "tokens": 10**8}),
        }
        price = {"price": {"input": 3, "cached": 1, "output": 15}}
        return Project(models={"default": MODELS["default"] | price}, crews=crews)
