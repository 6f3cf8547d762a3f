"""One seeded schedule: a few refunds of the same order, and what must be true afterwards."""

import asyncio
import contextlib
import json
from collections import Counter
from dataclasses import replace
from functools import cache

from callsheet import Conflict, Role, Task, ToolContext, tool
from callsheet.actors.auditor import Auditor
from callsheet.contracts.runs import ENDED, Decision, Submission
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.testing import ScriptedModel, answer, call, fail
from callsheet.testing.runtime import scratch_address
from tests.desk import project_of
from tests.simulation.world import World

WITHOUT_EPOCHS = ("run[1] == epoch and run[2] == 'running'", "run[2] == 'running'")
WITHOUT_INTENTS = ("redis.call('HSET', intents, call, attempt)", "")
GIVE_UP_AFTER = 600
now = None  # The schedule under way, which the tools below act on.


def receipt(run_id):
    return {"id": run_id} if run_id in now.ledger else None


@cache
def compiled_of(shape, once, reconciles, approved, locks):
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
        return project_of(*tasks, process="hierarchical", after_kickoff=tell).compiled
    return project_of(*tasks).compiled


class Schedule:
    def __init__(self, seed, mutation):
        self.world = World(
            seed, replace(scratch_address(), project="simulated", chain_key=b"k"), mutation
        )
        self.once, *options = (self.world.chance.random() < 0.5 for _ in range(4))
        shape = self.world.chance.choice(["plain", "managed", "twins"])
        self.compiled, self.ledger, self.told = compiled_of(shape, self.once, *options), [], []

    async def clerk(self, request):
        """Mostly sensible. At times it is down, pays again or makes a receipt up."""
        await asyncio.sleep(self.world.chance.uniform(0, 1))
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
            await backend.start(Submission()),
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
        self.runs = await asyncio.gather(*(self.see_through(backend) for _ in range(3)))
        await asyncio.sleep(15)  # Any attempt that is still alive gets the time to do its harm.
        wrong, paid = self.world.violations, Counter(self.ledger)
        if max(paid.values(), default=0) > 1 or (self.once and len(self.ledger) > 1):
            wrong.append(f"a write was repeated: {self.ledger}")
        if len(set(self.told)) < len(self.told):
            wrong.append(f"a callback was repeated: {self.told}")
        for run in self.runs:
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
    schedule.world.play(schedule.play)
    return schedule
