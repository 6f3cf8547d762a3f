"""The refund crew that most tests run, over a shop that lives in memory."""

import json
import re

from callsheet import Crew, Project, Role, Task, ToolContext, ToolError, tool
from callsheet.testing import ScriptedModel, answer, call

ORDER = "ORD-12345678"
INPUT = {"order_id": ORDER, "complaint": "It arrived broken"}
MODELS = {"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}}
HOSTED = {"default": {"source": "scripted"}}

LOOK = call("get_order", order_id=ORDER)
PAY = call("issue_refund", order_id=ORDER, amount=42.5)
PAID = {"refund_id": "R-1", "refund_amount": 42.5, "reason_code": "quality"}
REPORT = answer(**PAID)
OUTCOMES = {
    "not_eligible": {"output": {"why": "string"}},
    "not_found": {"refusal": "get_order.not_found"},
    "already_refunded": {"refusal": "issue_refund.already_done"},
}


class Shop:
    def __init__(self):
        self.refunds, self.lookups, self.contexts = [], [], []
        self.before_paying = self.after_paying = lambda: None

    def tools(self, **refund_options):
        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            """Fetch an order."""
            self.lookups.append(order_id)
            if order_id != ORDER:
                raise ToolError("not_found", "No such order.")
            return {"order_id": order_id, "total": 42.5}

        requires = ["args.order_id == input.order_id", "args.amount <= results.get_order.total"]

        @tool(**{"once_per": ["order_id"], "requires": requires, **refund_options})
        def issue_refund(order_id: str, amount: float, ctx: ToolContext) -> dict:
            """Pay a refund."""
            self.contexts.append(ctx)
            self.before_paying()
            self.refunds.append((order_id, amount))
            receipt = {"refund_id": f"R-{len(self.refunds)}", "amount": amount}
            self.after_paying()
            return receipt

        return [get_order, issue_refund]

    def project(self, refund_options=None, models=MODELS, crew=None, **contract):
        task = Task(
            **{
                "name": "refund",
                "agent": Role("Refunds clerk", tools=self.tools(**(refund_options or {}))),
                "description": "Refund order {order_id}. The customer says: {complaint}",
                "inputs": {
                    "order_id": {"type": "string", "pattern": "^ORD-[0-9]{8}$"},
                    "complaint": "string",
                },
                "output": {
                    "refund_id": "string",
                    "refund_amount": "number",
                    "reason_code": "string",
                },
                "validation_rules": [
                    "refund_amount > 0",
                    "reason_code in ['quality', 'delay', 'wrong_item']",
                ],
                "evidence": {
                    "refund_id": "issue_refund.refund_id",
                    "refund_amount": "issue_refund.amount",
                },
                **contract,
            }
        )
        return Project(models=models, crews={"refunds": Crew([task], **(crew or {}))})


def one_task(*tools, models=MODELS, crew=None, description="Do the job.", **contract):
    task = Task(name="job", agent=Role("Worker", tools=tools), description=description, **contract)
    return Project(models=models, crews={"main": Crew([task], **(crew or {}))})


def events(runtime, run, kind):
    return [entry.event for entry in runtime.trace(run.id) if entry.event.type == kind]


def last_said(request):
    """What the runtime last told the model."""
    return json.loads(request["messages"][-1]["content"])


def write_project(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def cast(**scripts):
    """A model with a script for each role, found by a word of its title. The last line repeats.

    A script starts again with each of the role's tasks, so tasks can run side by side.
    """

    def play(request):
        title = request["messages"][0]["content"].partition(".")[0].lower()
        (lines,) = [lines for word, lines in scripts.items() if word in title]
        turn = sum(message["role"] == "assistant" for message in this_turn(request))
        line = lines[min(turn, len(lines) - 1)]
        return line(request) if callable(line) else line

    return ScriptedModel(play, repeat_last=True)


def this_turn(request):
    """The messages, without those of a conversation's earlier turns."""
    system, *rest = request["messages"]
    own = re.compile(r'\{"correction"|Result of \w+: ')
    asked = [n for n, m in enumerate(rest) if m["role"] == "user" and not own.match(m["content"])]
    return [system, *rest[asked[-1] :]]


def prompt(request):
    return this_turn(request)[1]["content"]


def project_of(*tasks, models=MODELS, **crew):
    return Project(models=models, crews={"main": Crew(tasks, **crew)})
