"""Whether a conversation's 200th turn costs more of our CPU than its 10th.

Each turn looks up a new order and names it in its answer. Every fifth then refunds the order of
the turn before, under a rule that rests on that turn's lookup. The model is a server on loopback.
"""

import argparse
import asyncio
import json
import os
import re
import tempfile
import threading
import time
from statistics import mean, median

from aiohttp import web

from benchmarks.mock_model import listen
from callsheet import Crew, Project, Role, Task, tool

TURNS, SPAN = (10, 200), 5


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Fetch an order."""
    return {"order_id": order_id, "status": "delivered", "item": "blue mug", "total": 42.5}


@tool(requires=["args.amount <= results.get_order.total"])
def issue_refund(order_id: str, amount: float) -> dict:
    """Pay a refund."""
    return {"refund_id": order_id.replace("ORD", "R"), "amount": amount}


def reply(messages):
    last = messages[-1]
    order = re.search(r"(?:ORD|R)-\d+", last["content"])[0]
    if last["role"] == "tool":
        done = (
            "I have refunded $42.50, as"
            if "refund_id" in last["content"]
            else "The total is $42.50 for"
        )
        return {"content": f"{done} {order}."}
    refund = last["content"].startswith("Refund")
    args = {"order_id": order} | ({"amount": 42.5} if refund else {})
    call = {"name": "issue_refund" if refund else "get_order", "arguments": json.dumps(args)}
    return {"tool_calls": [{"id": "c1", "type": "function", "function": call}]}


class Model(threading.Thread):
    """In a thread of its own, so that its CPU can be taken out of ours."""

    def __init__(self):
        super().__init__(daemon=True)
        self.ready, self.prompts = threading.Event(), []

    def run(self):
        asyncio.run(self.serve())

    async def serve(self):
        self.url = f"{await listen(self.chat)}/v1"
        self.ready.set()
        await asyncio.Event().wait()

    async def chat(self, request):
        body = await request.read()
        self.prompts.append(len(body))
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20}
        message = reply(json.loads(body)["messages"])
        return web.json_response({"choices": [{"message": message}], "usage": usage})


def take_turn(project, model, name, turn):
    """Its CPU-ms, and the size of its last prompt."""
    clock = time.pthread_getcpuclockid(model.ident)
    asked = f"Refund ORD-{1000 + turn - 1}" if turn % 5 == 0 else f"Where is ORD-{1000 + turn}?"
    began = time.process_time() - time.clock_gettime(clock)
    run = project.run(message=asked, user="ann", conversation=name)
    cost = 1000 * (time.process_time() - time.clock_gettime(clock) - began)
    assert (run.status, len(run.effects)) == ("completed", turn % 5 == 0), run
    return cost, model.prompts[-1]


def compare(project, model, name):
    """The ten turns around each of TURNS, of two chats in alternation, so under the same load."""
    for turns in TURNS:
        for turn in range(1, turns - SPAN + 1):
            take_turn(project, model, f"{name}-{turns}", turn)
    taken = [
        [take_turn(project, model, f"{name}-{turns}", turns + step) for turns in TURNS]
        for step in range(1 - SPAN, SPAN + 1)
    ]
    return [tuple(map(mean, zip(*each, strict=True))) for each in zip(*taken, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=200_000, help="The budget of a run.")
    options = parser.parse_args()
    (model := Model()).start()
    model.ready.wait()
    task = Task(agent=Role("Shop assistant", tools=[get_order, issue_refund]), description="{text}")
    crews = {"desk": Crew([task], budget={"tokens": options.tokens})}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with Project(
            models={"default": {"url": model.url, "name": "mock"}}, crews=crews
        ) as project:
            for turn in range(10):
                project.run(message=f"Where is ORD-{turn}?", conversation="warm")
            rounds = [compare(project, model, f"chat-{n}") for n in range(options.rounds)]
    for place, turn in enumerate(TURNS):
        cost, size = (median(each[place][part] for each in rounds) for part in (0, 1))
        print(f"Turn {turn}: {cost:.1f} CPU-ms, with a prompt of {size / 1000:.0f} KB")
    ratios = sorted(late[0] / early[0] for early, late in rounds)
    print(f"{median(ratios):.2f} times, from {ratios[0]:.2f} to {ratios[-1]:.2f}")


if __name__ == "__main__":
    main()
