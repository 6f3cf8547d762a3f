"""One seeded schedule: refunds of one order beside generated flows, and what must then be true."""

import asyncio
import contextlib
import json
import random
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from unittest import mock

from callsheet import Conflict, Crew, Project, Role, Task, ToolContext, tool
from callsheet.actors.auditor import Auditor
from callsheet.contracts.runs import ENDED, Decision, Submission
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.testing import ScriptedModel, answer, call, fail
from callsheet.testing.runtime import scratch_address
from callsheet.tools.toolbox import Toolbox
from tests.desk import MODELS
from tests.simulation.flows.callers import Callers, booker
from tests.simulation.flows.designs import design_of
from tests.simulation.flows.judge import Judge
from tests.simulation.flows.outside import Outside
from tests.simulation.world import World

WITHOUT_EPOCHS = ("run[1] == epoch and run[2] == 'running'", "run[2] == 'running'")
WITHOUT_INTENTS = ("redis.call('HSET', intents, call, attempt)", "")
GIVE_UP_AFTER = 600
SEEDS_A_PROJECT = 10
MIXES = [(3, 1), (2, 1), (2, 1), (1, 2)]  # How many refunds, and how many flows.
now = None  # The schedule under way, which the tools below act on.


def receipt(run_id):
    return {"id": run_id} if run_id in now.ledger else None


def refunds(shape, once, reconciles, approved, locks):
    @tool(effect="read")
    async def look(order: str) -> dict:
        """Look."""
        await now.world.point("tool:read")
        return {"open": True}

    async def find(ctx):
        found = receipt(ctx.run_id)
        await now.world.point("tool:reconcile")
        return found

    @tool(
        once_per=["order"] * once,
        lock_on=["order"] * locks,
        requires=["results.look.open"],
        timeout=5,
        impact="high" if approved else "low",
        reconcile=find if reconciles else None,
    )
    async def pay(order: str, ctx: ToolContext) -> dict:
        """Pay."""
        await asyncio.sleep(now.world.chance.choice([0, 0, 0.5, 12]))
        if await now.world.point("tool:before_effect"):
            raise ConnectionError
        now.ledger.append(ctx.run_id)
        if await now.world.point("tool:after_effect"):
            raise ConnectionError
        return receipt(ctx.run_id)

    def tell(output, ctx):
        now.told.append(ctx.run_id)

    clerk = Role("Clerk", tools=[look, pay])
    contract = {
        "description": "Pay.",
        "agent": clerk,
        "output": {"id": "string"},
        "evidence": {"id": "pay.id"},
        "outcomes": {"already": {"refusal": "pay.already_done"}},
        "async_execution": shape == "twins",
    }
    tasks = [Task(**contract) for _ in range(2 if shape == "twins" else 1)]
    if shape == "managed":
        return Crew(tasks, process="hierarchical", after_kickoff=tell)
    return Crew(tasks)


@lru_cache(4)
def project_of(number):
    chance, design = random.Random(number), design_of(number)
    once, *options = (chance.random() < 0.5 for _ in range(4))
    crews = {"refund": refunds(chance.choice(["plain", "managed", "twins"]), once, *options)}
    compiled = Project(models=MODELS, crews=crews | design.crews).compiled
    return once, design, compiled, Toolbox(compiled)


class Schedule:
    def __init__(self, seed, mutation):
        self.world = World(
            seed, replace(scratch_address(), project="simulated", chain_key=b"k"), mutation
        )
        self.once, self.design, self.compiled, self.toolbox = project_of(seed // SEEDS_A_PROJECT)
        self.ledger, self.told, chance = [], [], self.world.chance
        self.world.skew = chance.choice([0, 0, 0, 0, 1.5, 10])
        self.stand_ins = {
            "callsheet.actors.executor.Toolbox": lambda _: self.toolbox,
            # What only long runs and events with many waits would meet.
            "callsheet.actors.kept.LONG": chance.choice([0, 1000]),
            "callsheet.store.runs.outside_events.BATCH_WAITS": chance.choice([1, 250]),
        }
        Outside.now = Outside(self.world, chance, chance.choice([0.05, 0.3]))

    async def clerk(self, request):
        """Mostly sensible. At times it is down, pays again or makes a receipt up."""
        await asyncio.sleep(self.world.chance.uniform(0, 1))
        if reply := booker(request):
            return reply
        results = [json.loads(m["content"]) for m in request["messages"] if m["role"] == "tool"]
        if "manager" in request["messages"][0]["content"]:
            if request["messages"][-1]["role"] == "tool" and isinstance(results[-1], str):
                return results[-1]
            return call("delegate_work_to_coworker", coworker="Clerk", task="Pay.")
        paid = [each.get("result", each) for each in results if "id" in each.get("result", each)]
        whim = self.world.chance.random()
        if whim < 0.1:
            return fail(500) if whim < 0.05 else answer(id="invented")
        if not any("open" in each for each in results):
            return call("look", order="o")
        if "already_done" in str(results):
            return answer(outcome="already")
        return answer(**paid[0]) if paid and whim > 0.25 else call("pay", order="o")

    async def attend(self, backend, run):
        """A person, who looks at the ledger as it is now and may be refused for being too early."""
        decision, result = {"approval": "approve", "review": "retry"}.get(run.waiting.kind), None
        if not decision:
            result = receipt(run.id) if run.waiting.tool == "pay" else run.id in self.told or None
            decision = "happened" if result else "not_happened"
        with contextlib.suppress(Conflict):
            await backend.decide(
                run.id, Decision(waiting_id=run.waiting.id, decision=decision, result=result)
            )

    async def see_through(self, backend):
        chance = self.world.chance
        await asyncio.sleep(chance.uniform(0, 3))
        run_id, cancel_at = (
            await backend.start(Submission(crew="refund")),
            chance.uniform(0, 100),
        )
        retries = chance.randrange(2)
        while self.world.loop.now < GIVE_UP_AFTER:
            await asyncio.sleep(chance.uniform(1, 6))
            status = (await backend.store.catalog.summary(run_id)).status
            if status in ("failed", "cancelled") and retries:
                retries -= 1
                await backend.decide(run_id, Decision(decision="retry"))
            elif status in ENDED:
                break
            elif cancel_at < min(20, self.world.loop.now):
                cancel_at = float("inf")
                await backend.cancel(run_id)
            elif status == "waiting" and (run := await backend.get(run_id)).waiting:
                await self.attend(backend, run)
        return await backend.get(run_id)

    async def play(self):
        store = self.world.store()
        await prepare(store, self.compiled)
        self.world.staff(self.compiled, ScriptedModel(self.clerk, repeat_last=True))
        backend = LocalBackend(store, self.compiled, person="ann")
        sender = LocalBackend(self.world.store(), self.compiled, person="ann")
        if self.world.chance.random() < 0.5:  # Each event's sender dies after its first batch.
            sender.store.events._deliver_rest = lambda: asyncio.sleep(0)
        callers, (refunded, flows) = Callers(sender, Outside.now), self.world.chance.choice(MIXES)
        *runs, _ = await asyncio.gather(
            *(self.see_through(backend) for _ in range(refunded)), callers.play(flows)
        )
        self.runs = runs + callers.runs
        await asyncio.sleep(self.world.unsettled)
        wrong, paid = self.world.violations, Counter(self.ledger)
        if max(paid.values(), default=0) > 1 or (self.once and len(self.ledger) > 1):
            wrong.append(f"a write was repeated: {self.ledger}")
        if len(set(self.told)) < len(self.told):
            wrong.append(f"a callback was repeated: {self.told}")
        wrong += Judge(self.design, callers).violations()
        for run in runs:
            if run.status not in ENDED:
                wrong.append(f"{run.id} was lost: it is {run.status}")
            elif len(run.effects) != paid[run.id]:
                wrong.append(f"{run.id} reports {len(run.effects)} effects and made {paid[run.id]}")
            if run.output not in (
                None,
                True,  # What a person has said that the callback returned.
                {"outcome": "done", **(receipt(run.id) or {})},
                {"outcome": "already"},
            ):
                wrong.append(f"{run.id} completed falsely")
            if run.output == {"outcome": "already"} and not self.ledger:
                wrong.append(f"{run.id} says that it was already paid, and it was not")
        wrong += (await Auditor(store).verify())[1].values()


def simulate(seed, mutation=None):
    """The schedule, played. Its `world.violations` are what went wrong."""
    global now
    now = schedule = Schedule(seed, mutation)
    with contextlib.ExitStack() as stack:
        for target, stand_in in schedule.stand_ins.items():
            stack.enter_context(mock.patch(target, stand_in))
        schedule.world.play(schedule.play)
    return schedule
