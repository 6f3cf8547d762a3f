"""The chaos benchmark's kills, on a flow that books, sleeps, awaits an event and pays or undoes.

The payment of every third run is declined. A person settles each doubt by looking at the ledger.
"""

import asyncio
import contextlib
import random
from collections import Counter

import redis
import yaml

from benchmarks import chaos
from callsheet import Conflict
from callsheet.contracts.runs import ENDED

STEPS = '''import os, random, time
from callsheet import ToolContext, ToolError, tool


def write(action, ctx):
    time.sleep(random.uniform(0, 0.3))
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{ctx.run_id}:{action}\\n")
    time.sleep(random.uniform(0, 0.3))
    return action


def find(ctx):
    with open(os.environ["LEDGER"]) as ledger:
        return "book" if f"{ctx.run_id}:book\\n" in ledger else None


@tool(reconcile=find, once_per=["topic"])
def book(topic: str, ctx: ToolContext) -> str:
    """Book."""
    return write("book", ctx)


@tool
def unbook(topic: str, ctx: ToolContext) -> str:
    """Reverse the booking."""
    return write("unbook", ctx)


@tool
def pay(topic: str, declined: bool, ctx: ToolContext) -> str:
    """Pay."""
    if declined:
        raise ToolError("declined", "The card was declined.")
    return write("pay", ctx)


def note(ctx: ToolContext) -> str:
    return write("note", ctx)
'''
TOPIC = {"topic": "input.topic"}
TASKS = {
    "book": {"tool": "book", "args": TOPIC, "undo": {"tool": "unbook", "args": TOPIC}},
    "note": {"python": "tools.note"},
    "rest": {"sleep": 2},
    "parcel": {"wait_for": {"event": "parcel", "key": "input.topic"}},
    "settle": {"crew": "till", "args": TOPIC | {"declined": "context.parcel.declined"}},
    "pay": {"tool": "pay", "args": TOPIC | {"declined": "input.declined"}},
}


def write(project, _):
    (project / "contracts").mkdir()
    for name, contract in TASKS.items():
        (project / f"contracts/{name}.yaml").write_text(yaml.safe_dump(contract))
    crews = {"flow": {"tasks": list(TASKS)[:-1]}, "till": {"tasks": ["pay"]}}
    settings = {"crews": crews, "service": chaos.SERVICE}
    (project / "callsheet.yaml").write_text(yaml.safe_dump(settings))
    (project / "tools.py").write_text(STEPS)


async def start(client, number):
    """Its event comes before its wait or after, and is sent twice."""
    run, data = await client.submit("flow", {"topic": f"t{number}"}), {"declined": not number % 3}
    for _ in range(2):
        await asyncio.sleep(random.Random(number).uniform(0, 8))
        await client.send_event("parcel", f"t{number}", data, idempotency_key=f"e{number}")
    return run


async def settle(client, run, ledger):
    while (run := await client.wait(run.id)).status not in ENDED:
        if not (waiting := run.waiting) or not waiting.for_a_person:
            await asyncio.sleep(0.5)
            continue
        action = "note" if waiting.task == "note" else waiting.tool
        made = f"{run.id}:{action}" in ledger.read_text().split()
        said = "retry" if waiting.kind == "review" else "happened" if made else "not_happened"
        with contextlib.suppress(Conflict):
            await client.resume(run.id, said, waiting.id, result=action if made else None)
    return run


def judge(runs, traces, ledger, cluster):
    wrong, seen = Counter(), Counter()
    for run, trace in zip(runs, traces, strict=True):
        types = Counter(entry.event.type for entry in trace)
        declined = not int(trace[0].event.input["topic"][1:]) % 3
        made = {
            action: ledger[f"{run.id}:{action}"] for action in ("book", "note", "pay", "unbook")
        }
        wrong["a step or undo ran twice"] += max(made.values()) > 1
        wrong["other writes than were due"] += [*made.values()] != [1, 1, not declined, declined]
        wrong["the wrong ending"] += run.status != ("failed" if declined else "completed")
        wrong["other than one event"] += types["event_received"] != 1
        seen.update({run.status: 1, "doubts": types["write_in_doubt"], "by hand": types["decided"]})
    with redis.Redis.from_url(cluster.redis) as store:
        wrong["events left over"] = len(store.keys("callsheet:*:event:*"))
    print(dict(seen), dict(wrong))
    return wrong.total()


if __name__ == "__main__":
    chaos.main(chaos.Workload(write, start, settle, judge), __doc__)
