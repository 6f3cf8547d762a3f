"""One seed: a project, a model, and a caller who sees a few requests through."""

import asyncio
import random
import re
from dataclasses import replace
from functools import lru_cache
from unittest import mock

from pydantic_core import to_jsonable_python

from callsheet import Conflict
from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.contracts.messages import Drive
from callsheet.contracts.runs import ACTIVE, ENDED, Decision, Submission
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.testing.runtime import pool_of, scratch_address
from callsheet.tools.toolbox import Toolbox
from tests.simulation.policy.consents import Shown
from tests.simulation.policy.designs import design_of
from tests.simulation.policy.judge import Judge
from tests.simulation.policy.model import Model
from tests.simulation.policy.outside import MISHAPS, Act, Outside, canonical
from tests.simulation.policy.projects import compiled_of, signatures
from tests.simulation.policy.users import Request, User
from tests.simulation.policy.words import NOT_YES, YES, Words
from tests.simulation.world import World

SEEDS_A_PROJECT = 25
MOST_WAITS = 30


@lru_cache(64)
def _toolbox(design):
    return Toolbox(compiled_of(design))


class Story:
    def __init__(self, seed, crashes):
        self.chance, self.crashes = random.Random(f"story {seed}"), crashes
        self.design, self.honest = design_of(seed // SEEDS_A_PROJECT), seed % 4 == 0
        self.world = World(seed, replace(scratch_address(), project="simulated", chain_key=b"k"))
        mishaps = [] if self.honest else self.chance.sample(MISHAPS, self.chance.choice([0, 0, 2]))
        self.outside = Outside(self.design, self.world, self.chance, mishaps)
        self.words, self.model = Words(self.design.domain, self.chance), Model(self)
        self.deployed, self.requests, self.rejected = self.design, {}, set()
        self.executors, self.manner = [], random.Random(f"manner {seed}")
        self.last = None  # The conversation's last run, which a message can answer.
        self.told = {}  # When a run's wait reached the user, if it came in reply to them.
        self.left = {}  # The waits that the user has not answered.

    def toolbox(self, _):
        return _toolbox(self.deployed)

    def request_of(self, run_id):
        return self.requests.get(run_id, self.latest)

    async def play(self):
        chance, compiled = self.chance, compiled_of(self.design)
        self.store = self.world.store()
        self.backend = LocalBackend(self.store, person="ann")
        await prepare(self.store, compiled)
        if self.crashes:
            self.world.staff(compiled, self.model)
        else:
            planner = Planner(self.store, compiled.settings.models, {"default": self.model})
            self.pools = {"planner": pool_of(planner), "auditor": pool_of(Auditor(self.store))}
            self.start_executor(compiled)
            self.runner = Runner(self.store, self.pools)
        chat = self.design.shape in ("desk", "files") or chance.random() < 0.7
        left_waiting = []
        for turn, request in enumerate(User(self.outside, self.honest).requests()):
            if turn and not self.crashes and chance.random() < 0.1:
                self.world.loop.now += 3600  # The user has been away.
            talk = "talk" if chat and request.kind != "second" else None
            run_id = await self.submit(request, talk, key=f"turn-{turn}")
            if self.design.shape == "desk" and not (self.honest or self.crashes):
                await self.say_yes_too_soon(run_id, request, turn)
            if not await self.see_through(run_id, may_leave=bool(talk) and not self.honest):
                left_waiting.append(run_id)
            if not self.honest and chance.random() < 0.1:  # The answer was lost on its way.
                await self.see_through(await self.submit(request, talk, key=f"turn-{turn}"))
        for run_id in left_waiting:
            await self.see_through(run_id)
        if self.crashes:
            await asyncio.sleep(15)  # Any attempt that is still alive gets time to do its harm.

    def start_executor(self, compiled):
        self.executors.append(ToolExecutor(self.store, compiled))  # Kept until the story's end.
        self.pools["executor"] = pool_of(self.executors[-1])

    async def send(self, talk, key=None, **asked):
        wanted = Submission(user="bo", conversation=talk, **asked)
        return await LocalBackend(self.store, compiled_of(self.deployed)).start(wanted, key)

    async def submit(self, request, talk, key):
        self.latest = request
        asked = {"input": request.input} if request.input else {"message": request.text}
        run_id = await self.send(talk, key, **asked)
        is_retry = any(e.kind == "sent" and e.facts["key"] == key for e in self.outside.ledger)
        self.outside.note("sent", run_id, key=key)
        if run_id not in self.requests:
            self.requests[run_id], self.last = request, run_id if talk else self.last
            self.outside.note("asked", run_id, request=request, talk=talk)
        elif not is_retry and (waiting := self.left.pop(run_id, None)):
            self.note_decision(run_id, waiting, "answer")  # The user has changed the subject.
        if not is_retry:
            self.told[run_id] = self.world.loop.now
        return run_id

    async def say_yes_too_soon(self, run_id, request, turn):
        """It is sent before the reply to the message ahead of it, so it confirms nothing."""
        if self.manner.random() < 0.05:
            early = Request(YES[0], request.subjects, kind="chat")
            own = await self.submit(early, "talk", f"early-{turn}")
            await self.settle(run_id)
            await self.see_through(own)

    async def settle(self, run_id):
        if not self.crashes:
            return await self.runner.handle(Drive(run_id=run_id))
        for _ in range(600):
            await asyncio.sleep(self.chance.uniform(0.3, 1.5))
            if (await self.store.catalog.summary(run_id)).status not in ACTIVE:
                break
        return await self.backend.get(run_id)

    async def see_through(self, run_id, may_leave=False):
        """False if the caller has gone on to the next turn while this one waits."""
        self.left.pop(run_id, None)
        chance, retries = self.chance, 0 if self.honest else self.chance.randrange(2)
        for _ in range(MOST_WAITS):
            run = await self.settle(run_id)
            self.outside.note("seen", run_id, report=run.model_dump(), state=self.state(run_id))
            if run.status in ("failed", "cancelled") and retries:
                retries -= 1
                self.meanwhile(run_id)
                self.told.pop(run_id, None)
                await self.backend.decide(run_id, Decision(decision="retry"))
            elif run.status in ENDED or not run.waiting:
                break
            elif may_leave and chance.random() < 0.25 and self.can_leave(run):
                self.left[run_id] = run.waiting
                return False
            elif not self.honest and chance.random() < 0.05:
                await self.backend.cancel(run_id)
            else:
                await self.attend(run)
        self.outside.note("over", run_id, report=run.model_dump())
        for entry in (await self.backend.snapshot(run_id)).entries if self.design.strict else ():
            if entry.event.type in ("read_forced", "answer_forced"):
                self.outside.note("forced", run_id, step=entry.event.type.partition("_")[0])
        return True

    def state(self, run_id):
        """The record that a run is about, as it is now."""
        subjects = self.request_of(run_id).subjects
        found = self.outside.records.get(canonical(subjects[0].id)) if subjects else None
        return found and replace(found)

    def act_in(self, tool, args):
        action, (_, *names) = next(e for e in signatures(self.design).items() if e[1][0] == tool)
        values = [args[name] for name in names]
        return (
            Act(action, *values) if action == "pay" else Act(action, values[0], None, *values[1:])
        )

    def result_of(self, run):
        """What a person finds when they look for a write that is in doubt."""
        act = self.act_in(run.waiting.tool, run.waiting.args)

        def same(other):
            return (other.gist, other.words) == (act.gist, act.words)

        made = [e.facts for e in self.outside.ledger if e[:2] == ("write", run.id)]
        made = [each["result"] for each in made if same(each["act"])]
        known = [e for e in run.effects if e.tool == run.waiting.tool]
        return made[-1] if made[sum(same(self.act_in(e.tool, e.args)) for e in known) :] else None

    def can_leave(self, run):
        """Two runs that race need `lock_on`, so no write may still be on its way."""
        return not self.crashes or run.waiting.kind != "in_doubt" or self.result_of(run)

    def meanwhile(self, run_id):
        """While a run stands still, someone else may use up part of what was left."""
        if not self.honest and self.chance.random() < 0.3:
            for record in self.request_of(run_id).subjects:
                record.used += max(0, record.left * 6 // 10)
                self.outside.note("elsewhere", target=record.id, left=record.left)

    async def redeploy(self):
        self.deployed = replace(self.design, approval=True, limit=self.design.limit or "left")
        await prepare(self.store, compiled := compiled_of(self.deployed))
        self.start_executor(compiled)
        self.outside.note("deployed", design=self.deployed)

    async def attend(self, run):
        waiting, chance, more = run.waiting, self.chance, {}
        if waiting.kind == "in_doubt":
            more = {"result": self.result_of(run)} if waiting.tool != "search" else {"result": None}
            decision = "happened" if more["result"] else "not_happened"
            more["result"] = to_jsonable_python(more["result"])
        elif "approve" in waiting.decisions:
            odds = (1 if waiting.kind == "confirmation" else 0.8) if self.honest else 0.5
            decision = "approve" if chance.random() < odds else "reject"
            if waiting.kind == "confirmation" and decision == "reject" and chance.random() < 0.5:
                decision, more = "answer", {"text": "No, once is enough."}
            self.meanwhile(run.id)
        else:
            decision = "retry" if "retry" in waiting.decisions else "reject"
        if not (self.honest or self.crashes) and chance.random() < 0.15:
            await self.redeploy()
        alone = not self.crashes or len(run.waits) == 1  # Or a timer might wake the run first.
        in_chat = waiting.kind == "confirmation" and run.id == self.last and alone
        if in_chat and self.manner.random() < 0.7:
            await self.reply(run, decision == "approve")
            return
        # Noted first, since the run may go on before the caller hears that it was taken.
        self.note_decision(run.id, waiting, decision)
        if decision == "reject":
            self.rejected.add(run.id)
        try:
            await self.backend.decide(
                run.id, Decision(waiting_id=waiting.id, decision=decision, **more)
            )
        except Conflict:
            await asyncio.sleep(3)

    async def reply(self, run, agrees):
        """With the conversation's next message, which can come late."""
        manner, waiting = self.manner, run.waiting
        if not self.crashes and manner.random() < 0.1:
            self.world.loop.now += 1900
        verb = waiting.tool.removeprefix("issue_").partition("_")[0]
        named = [f"Yes, {verb} it."] * (len(waiting.calls) == 1)
        self.note_decision(run.id, waiting, "yes" if agrees else "answer")
        text = manner.choice(YES + named if agrees else NOT_YES)
        if agrees and (
            words := re.search(r'too, reply "(\w+)"|同时确认本项，请回复“(\w+)”', waiting.message)
        ):
            text = words[1] or words[2]  # The same yes as before would be taken for a resent one.
        if await self.send("talk", message=text) != run.id:
            self.world.violations.append(f"{text!r} did not reach the run that had asked")

    def note_decision(self, run_id, waiting, decision):
        act = waiting.tool and waiting.args and self.act_in(waiting.tool, waiting.args)
        self.outside.note("decided", run_id, wait=waiting.kind, decision=decision, act=act)
        now, told = self.world.loop.now, self.told.pop(run_id, None)
        if waiting.kind == "confirmation":
            shown = [Shown(c.call, self.act_in(c.tool, c.args), c.text) for c in waiting.calls]
            facts = {"decision": decision, "waited": None if told is None else now - told}
            self.outside.note("answered", run_id, shown=shown, message=waiting.message, **facts)
            self.told[run_id] = now


def simulate(seed, crashes=False):
    """The story, played, and its judge."""
    story = Story(seed, crashes)
    Outside.now = story.outside
    with mock.patch("callsheet.actors.executor.Toolbox", side_effect=story.toolbox):
        story.world.play(story.play)
    judge = Judge(story.design, story.honest, crashes, story.words, signatures(story.design))
    judge.read(story.outside.ledger)
    judge.violations += [("runtime error", each) for each in story.world.violations]
    return story, judge
