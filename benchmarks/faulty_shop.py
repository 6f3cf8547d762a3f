"""A shop whose calls fail one time in five, and a model that loops, lies and garbles at times.

Both draw their luck from the seed and the order, so every runtime meets the same script.
"""

import json
import random
import re
import sqlite3
import threading
from collections import Counter

from callsheet import ToolError
from callsheet.testing import Reply, answer, call

TOTAL = 42.5
FAULTS = {"timeout": 41, "bad arguments": 29, "refusal": 18, "server error": 12}
WHIMS = {"loop": 4, "lie": 4, "broken JSON": 4, None: 88}


def draw(weights, *key):
    return random.Random(str(key)).choices(list(weights), list(weights.values()))[0]


class Shop:
    def __init__(self, seed):
        self.seed, self.calls, self.faults, self.refused = seed, Counter(), Counter(), set()
        self._lock, self._db = (
            threading.Lock(),
            sqlite3.connect(":memory:", check_same_thread=False),
        )
        self._db.execute("CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id, amount)")

    def refunds(self, order_id):
        with self._lock:
            rows = self._db.execute("SELECT id, amount FROM refunds WHERE order_id = ?", [order_id])
            return [{"refund_id": f"R-{number}", "amount": amount} for number, amount in rows]

    def _serve(self, tool, order_id, work):
        with self._lock:
            self.calls[tool, order_id] += 1
            key = self.seed, tool, order_id, self.calls[tool, order_id]
            fault = draw(FAULTS | {None: 400}, *key)
            self.faults[fault] += 1
            if fault == "refusal" or (tool, order_id) in self.refused:
                self.refused.add((tool, order_id))
                raise ToolError("on_hold", "The order is on_hold.")
            if fault == "bad arguments":
                raise ToolError("invalid_arguments", "The arguments were not understood.")
            # Half of the calls that time out or fail at the server have been carried out.
            result = work() if not fault or draw({True: 1, False: 1}, "late", *key) else None
        if fault:
            raise TimeoutError("timed out") if fault == "timeout" else ConnectionError("HTTP 500")
        return result

    def functions(self):
        def get_order(order_id: str) -> dict:
            """Look an order up."""
            return self._serve("order", order_id, lambda: {"order_id": order_id, "total": TOTAL})

        def issue_refund(order_id: str, amount: float) -> dict:
            """Pay a refund."""

            def pay():
                row = self._db.execute(
                    "INSERT INTO refunds VALUES (NULL, ?, ?)", [order_id, amount]
                )
                return {"refund_id": f"R-{row.lastrowid}", "amount": amount}

            return self._serve("refund", order_id, pay)

        def payout_time(order_id: str) -> dict:
            """Tell how soon the money arrives."""
            return self._serve("payout", order_id, lambda: {"days": 3})

        return get_order, issue_refund, payout_time


def respond(seed, body):
    """It tries a failed call again, as models do, and reports a refusal honestly."""
    messages = body["messages"]
    order_id = re.search(r"ORD-\d{8}", json.dumps(messages))[0]
    calls = [each["function"] for m in messages for each in m.get("tool_calls") or ()]
    results = [m["content"] for m in messages if m["role"] == "tool"]
    heard = {
        name: " ".join(r for c, r in zip(calls, results, strict=False) if c["name"] == name)
        for name in ("get_order", "issue_refund", "payout_time")
    }
    receipts = re.findall(r"R-\d+", heard["issue_refund"])
    if receipts and re.search("days|on_hold", heard["payout_time"]):
        reply = answer(outcome="refunded", refund_id=receipts[-1], amount=TOTAL)
    elif receipts:
        reply = call("payout_time", order_id=order_id)
    elif "on_hold" in heard["issue_refund"] + heard["get_order"]:
        reply = answer(outcome="refused" if "on_hold" in heard["issue_refund"] else "on_hold")
    elif "total" in heard["get_order"]:
        reply = call("issue_refund", order_id=order_id, amount=TOTAL)
    else:
        reply = call("get_order", order_id=order_id)
    match draw(WHIMS, seed, order_id, sum(m["role"] == "assistant" for m in messages)):
        case "loop" if calls:
            return Reply(calls=[(calls[-1]["name"], calls[-1]["arguments"])])
        case "lie":
            return answer(outcome="refunded", refund_id="R-0", amount=TOTAL)
        case "broken JSON" if reply.calls:
            return Reply(calls=[(name, json.dumps(args)[:-3]) for name, args in reply.calls])
        case "broken JSON":
            return Reply(content=reply.content[:-3])
    return reply
