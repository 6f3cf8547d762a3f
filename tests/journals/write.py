"""Has a release write a store, with runs in every state, for later releases to open.

    git worktree add /tmp/release 5374039
    PYTHONPATH=/tmp/release python tests/journals/write.py tests/journals/store-1

It is run once for a format, with the last release that wrote it, and it calls that release's
internals. Its clock is set back to 2025, so the runs are old on whatever day they are read.
"""

import asyncio
import contextlib
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from callsheet.actors.office import Office
from callsheet.actors.users import Users
from dump import dump
from shop import CHAIN_KEY, MODELS, Shop

from callsheet import Crew, Project, Role, Task, ToolError, tool
from callsheet.actors.auditor import Auditor
from callsheet.actors.driver import MAX_LOSSES, Driver
from callsheet.contracts.access import Grant
from callsheet.contracts.runs import Decision, Feedback, Submission
from callsheet.store.store import Store
from callsheet.testing import Reply, ScriptedModel, answer, call, fail
from callsheet.testing.runtime import in_process_pools, scratch_address

WRITTEN = 1_735_732_800


class Troubled(Shop):
    def __init__(self):
        super().__init__()
        self.hangs, self.raises, self.hanging = set(), set(), asyncio.Event()

    async def reach(self, point, order_id):
        if (point, order_id) in self.raises:
            raise ConnectionError
        if (point, order_id) in self.hangs:
            self.hanging.set()
            await asyncio.Event().wait()


class Loading(ScriptedModel):
    asked = 0

    async def ready(self):
        self.asked += 1
        return self.asked > 1


class Writer:
    def __init__(self, store, stack):
        self.store, self.stack, self.office = store, stack, Office(store, person="operator")
        self.ids, self.tasks = {}, []

    async def use(self, model, crews, models=MODELS, **settings):
        self.blueprint = Project(models=models, crews=crews, **settings).blueprint
        self.pools = await self.stack.enter_async_context(
            in_process_pools(self.store, self.blueprint, model)
        )

    async def submit(self, name, crew=None, order=None, key=None, **options):
        given = {"order_id": f"ORD-{order}"} if order else options.pop("input", {})
        wanted = Submission(crew=crew, input=given, **options)
        self.ids[name] = await self.office.submit(self.blueprint, wanted, key)

    async def drive(self, name, losses=0):
        lease = replace(await self.store.queue.take(self.ids[name]), losses=losses)
        await Driver(self.store, self.pools, lease).drive()

    async def run(self, name, *arguments, **options):
        await self.submit(name, *arguments, **options)
        await self.drive(name)

    async def decide(self, name, decision, **more):
        waiting = (await self.office.get(self.ids[name])).waiting
        await self.office.decide(
            self.ids[name], Decision(waiting_id=waiting and waiting.id, decision=decision, **more)
        )

    async def alone(self, name, model, task=None, crew=None, settings=None, **options):
        task = Task(
            **{"name": name, "agent": Role("Worker"), "description": "Work."} | (task or {})
        )
        await self.use(model, {name: Crew([task], **crew or {})}, **settings or {})
        await self.run(name, name, **options)


@tool(effect="read")
def fetch(page: int) -> str:
    """Fetch a page."""
    if not page:
        raise ToolError("not_found", "There is no such page.")
    return f"Page {page}: " + "señor 茶 " * 600


@tool(on_error="report")
def ping() -> None:
    """Ping."""
    raise ConnectionError


@tool(reconcile=lambda: 1 / 0)
def ship() -> None:
    """Ship."""
    raise ConnectionError


async def rarer_events(w):
    """Ended runs, which between them have the events that a refund has no need of."""
    script = ScriptedModel
    worker, helper = Role("Worker", tools=[fetch, ping, ship]), Role("Helper")
    small = {"models": {"default": MODELS["default"] | {"window": 4000, "max_tokens": 200}}}
    pages = [call("fetch", page=n) for n in (0, 1, 1)]
    unreadable = Reply(calls=[("fetch", "{")])
    await w.alone(
        "reads", Loading(*pages, call("nothing"), unreadable, "Read."), {"agent": worker}, {}, small
    )
    model = script(call("fetch", page=0), call("ping"), "Tried.")
    await w.alone("unknown", model, {"agent": worker}, {"budget": {"steps": 3}})
    await w.alone("unsure", script(call("ship"), call("ship"), "Shipped."), {"agent": worker})
    await w.decide("unsure", "happened", result={"parcel": 1})
    await w.drive("unsure")
    spare = {"default": MODELS["default"] | {"fallback": "spare"}, "spare": MODELS["default"]}
    await w.alone("switched", script(fail(400), "Hi."), settings={"models": spare})
    guards = [lambda output: (output != "No.", output.upper()), "It is polite."]
    await w.alone(
        "guarded",
        script("No.", "Yes, please.", answer(valid=True, feedback="")),
        {"guardrails": guards, "output_file": "a.md"},
        {"before_kickoff": lambda given: {"topic": "tea"}},
        {"screen": {"deny": ["text == 'evil'"]}},
    )
    step = {"name": "only", "agent": "worker", "description": "Work."}
    await w.alone(
        "planned",
        script("No plan.", "Done.", repeat_last=True),
        crew={"process": "planned", "planning": {"fallback": [step]}},
    )
    lead = Role("Lead", allow_delegation=True, knowledge=[{"text": "Work is done with care."}])
    ask = call("delegate_work_to_coworker", coworker="Helper", task="Help.", context="None.")
    await w.alone(
        "delegated", script(ask, "Helped.", "Done."), {"agent": lead}, {"agents": [helper]}
    )
    tasks = [
        Task(name="each", agent=helper, description="{item}", for_each="[1, 2]"),
        Task(name="never", agent=helper, description="Rest.", condition="false"),
    ]
    await w.use(script("Done.", repeat_last=True), {"mapped": Crew(tasks)})
    await w.run("mapped", "mapped")
    talk = Task(name="talk", agent=helper, description="{text}")
    await w.use(script("Hi.", repeat_last=True), {"talk": Crew([talk], summarize=True)})
    await w.run("greeted", "talk", message="Hello", conversation="long")
    set_clock(time.time() + 3600)
    await w.run("summarized", "talk", message="Hello again", conversation="long")
    routed = {name: Crew([talk], route={}, description=name) for name in ("sales", "support")}
    await w.use(script(answer(outcome="support", text="Help"), "Hi."), routed)
    await w.run("routed_by_model", message="Help")


async def refunds(w):
    shop = Troubled()
    model, ann = ScriptedModel(shop.clerk, repeat_last=True), {"user": "ann"}

    async def hold_call(name, order):
        """The executor has been deployed with other arguments for the tool."""

        @tool
        def issue_refund(order: str) -> None:
            """Pay a refund."""

        await w.use(model, shop.crews())
        await w.submit(name, "refunds", order)
        pools, clerk = w.pools, Role("Clerk", tools=[*shop.crews()["refunds"].tasks[0].agent.tools])
        clerk.tools[1] = issue_refund
        await w.use(model, {"other": Crew([Task(agent=clerk, description="Work.")])})
        w.pools = pools | {"executor": w.pools["executor"]}
        await w.drive(name)
        await w.use(model, shop.crews())

    await hold_call("archived", "1000")
    await w.decide("archived", "retry")
    await w.drive("archived")
    await w.run("archived_of_ann", "refunds", "1001", **ann)
    await Auditor(w.store).archive(w.store.archive, time.time() + 10**10)

    await w.run("paid", "refunds", "9000", key="request-1", **ann)
    await w.decide("paid", "approve")
    await w.drive("paid")
    await w.office.rate(w.ids["paid"], Feedback(rating="up"))
    await w.run("paid_before", "refunds", "1001")
    await w.run("cancelled", "refunds", "9003")
    await w.office.cancel(w.ids["cancelled"])
    await w.drive("cancelled")
    await w.run("resumed", "refunds", "9004")
    await w.office.cancel(w.ids["resumed"])
    await w.drive("resumed")
    await w.decide("resumed", "retry")
    await w.drive("resumed")
    await w.use(ScriptedModel(shop.clerk, shop.clerk, fail(400)), shop.crews())
    await w.run("failed", "refunds", "1002")

    remember = call("remember", key="city", value="Lyon")
    await w.use(ScriptedModel(remember, "Noted."), shop.crews())
    await w.run("told", "chat", message="I live in Lyon", conversation="c1", **ann)
    await Users(w.office, "default").remember("ann", "tier", "gold")

    await hold_call("held_call", "2000")
    await w.submit("held_run", "refunds", "2001")
    await w.drive("held_run", losses=MAX_LOSSES)
    await w.run("approval", "refunds", "9001")
    await w.run("approved", "refunds", "9002")
    await w.decide("approved", "approve")
    await w.run("question", "asking")
    await w.run("routing_question", message="I want a refund")
    await w.run("review", "reviewed", "2004")
    shop.raises = {("paid", "ORD-2005"), ("paying", "ORD-2006")}
    await w.run("in_doubt_paid", "refunds", "2005")
    await w.run("in_doubt_unpaid", "refunds", "2006")

    lost = {
        "before": ("deciding", "3000"),
        "during": ("paid", "3001"),
        "after": ("reporting", "3002"),
    }
    for when, (point, order) in lost.items():
        shop.hangs.add((point, f"ORD-{order}"))
        w.tasks.append(asyncio.create_task(w.run(f"lost_{when}_write", "refunds", order)))
        await shop.hanging.wait()
        shop.hanging.clear()
    w.tasks.append(asyncio.create_task(w.run("lost_awaiting_key", "refunds", "2005")))
    await asyncio.sleep(2)
    await w.submit("queued", "refunds", "4000")
    await w.submit("queued_turn", "chat", message="And now?", conversation="c1", **ann)
    await w.submit("queued_behind", "refunds", "4001", conversation="c1", **ann)


def set_clock(moment, real=time.time):
    behind = real() - moment
    time.time = lambda: real() - behind
    return behind


async def main(folder):
    folder.mkdir()
    set_clock(WRITTEN - 7200)
    address = replace(scratch_address(), chain_key=CHAIN_KEY, archive=str(folder / "archive"))
    async with Store(address) as store, contextlib.AsyncExitStack() as stack:
        store.intents.process = "gone.1.1"
        w = Writer(store, stack)
        await rarer_events(w)
        behind = set_clock(WRITTEN)
        await refunds(w)
        grants = [
            Grant(name="root", rights=["admin", "run", "read", "approve"]),
            Grant(name="shop", tenant="acme", rights=["run"], crews=["refunds"], scopes=["pay"]),
        ]
        keys = [await store.api_keys.create_key(each) for each in grants]
        runs = {name: await w.office.get(run_id) for name, run_id in w.ids.items()}
        expected = {
            "written": time.time(),
            "keys": [each.model_dump(mode="json") for each in keys],
            "runs": {name: run.model_dump(mode="json") for name, run in runs.items()},
        }
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        await dump(store, folder / "redis.json", behind)
        print(*(f"{name}: {run.status}" for name, run in runs.items()), sep="\n", flush=True)
        os._exit(0)  # As in a crash, with runs and a write under way.


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
