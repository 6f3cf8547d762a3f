"""Those who start flows, decide for them, cancel them and send them events."""

import asyncio
import contextlib
import contextvars
import itertools
import re
from typing import NamedTuple

from callsheet import Conflict
from callsheet.contracts.flows import NewEvent, SentEvent
from callsheet.contracts.runs import ENDED, Decision, Submission
from callsheet.testing import answer, call
from tests.simulation.flows.outside import Write

GIVE_UP_AFTER = 500


class Sent(NamedTuple):
    key: str
    at: float
    reply: SentEvent


def booker(request):
    """The role's model. None for another role's request."""
    messages = request["messages"]
    if "Booker" not in messages[0]["content"]:
        return None
    if any(each["role"] == "tool" for each in messages):
        return answer("That is all.")
    return call("book", place=re.search(r"Book <(.*?)>", str(messages))[1])


class Callers:
    """Where nothing goes wrong outside, they approve of everything and cancel nothing."""

    def __init__(self, backend, outside):
        self.backend, self.outside, self.chance = backend, outside, outside.chance
        self.loop, self.honest = outside.world.loop, not outside.mishaps
        self.runs, self.traces, self.sent, self.numbers = [], {}, {}, itertools.count()
        self.approved, self.left_standing, self.undone_anyway = set(), set(), set()

    async def play(self, runs):
        self.outside.world.meddle = self.meddle
        sending = asyncio.create_task(self.send_events())
        self.runs = await asyncio.gather(*(self.see_through() for _ in range(runs)))
        await sending

    async def meddle(self, script, command):
        """Chance alone would seldom put an event or a cancel into the narrowest gaps."""
        chance, act = self.chance, None
        if script == "listen" and chance.random() < 0.2:
            act = self.send_event()
        elif script.startswith("append") and not self.honest and chance.random() < 0.15:
            undoes = any(b'"undo_started"' in part for part in command if isinstance(part, bytes))
            act = undoes and self.backend.cancel(command[4])
        if act:  # As a caller, whom no crash of the runner's stops.
            await asyncio.shield(contextvars.Context().run(asyncio.create_task, act))

    async def send_event(self):
        number = next(self.numbers)
        event = NewEvent(name="news", key=self.chance.choice("ab"), data=number)
        reply = await self.backend.publish(event, f"event-{number}")
        self.sent[number] = Sent(event.key, self.loop.now, reply)
        return event

    async def send_events(self):
        for _ in range(self.chance.randrange(5)):
            await asyncio.sleep(self.chance.uniform(0, 4))
            event = await self.send_event()
            if self.chance.random() < 0.5:  # The reply was lost on its way.
                await asyncio.sleep(self.chance.uniform(0, 2))
                await self.backend.publish(event, f"event-{event.data}")

    async def see_through(self):
        chance, backend = self.chance, self.backend
        await asyncio.sleep(chance.uniform(0, 3))
        run_id = await backend.start(Submission(crew="flow", input={"at": "@"}))
        cancel_at = chance.uniform(0, 20) if not self.honest and chance.random() < 0.4 else None
        retries = 0 if self.honest else chance.randrange(2)
        while self.loop.now < GIVE_UP_AFTER:
            await asyncio.sleep(chance.uniform(0.5, 3) if self.loop.now < 150 else 10)
            summary = await backend.store.catalog.summary(run_id)
            if summary.status in ("failed", "cancelled") and retries:
                retries -= 1
                with contextlib.suppress(Conflict):  # It has been undone.
                    await backend.decide(run_id, Decision(decision="retry"))
            elif summary.status in ENDED:
                break
            elif cancel_at and cancel_at < self.loop.now:
                cancel_at = None
                await backend.cancel(run_id)
            elif summary.inbox:
                run = await backend.get(run_id)
                asked = [each for each in run.waits if each.for_a_person]
                still = run.status == "waiting" and len(run.waits) == 1
                for waiting in chance.sample(asked, min(2, len(asked))):
                    with contextlib.suppress(Conflict):
                        await self.attend(run_id, waiting, still)
        self.traces[run_id] = await backend.trace(run_id)
        return await backend.get(run_id)

    async def attend(self, run_id, waiting, still):
        """A person, who looks at the ledger as it is now and may be refused for being too early."""
        chance, outside, result = self.chance, self.outside, None
        place, undoes = (waiting.args or {}).get("place"), waiting.tool == "reverse"
        held = re.findall(r"'(.*?)'", waiting.message.partition("approve to undo ")[2])
        if (undoes or held) and not self.honest and chance.random() < 0.4:
            await self.backend.cancel(run_id)
            return
        if waiting.kind == "in_doubt":
            result = outside.receipt(run_id, place, undoes)
            decision = "happened" if result else "not_happened"
        elif waiting.kind == "approval":
            decision = "approve" if self.honest or chance.random() < 0.8 else "reject"
            if waiting.tool == "charge" and not self.honest and chance.random() < 0.3 and still:
                outside.left[run_id] //= 2  # Spent elsewhere, while no charge was under way.
        elif held:
            decision = "approve" if self.honest or chance.random() < 0.6 else "reject"
        elif "happened" in waiting.decisions and place:
            decision, result = chance.choice(["retry", "retry", "happened", "reject"]), "By hand."
        else:
            decision = "retry"
        await self.backend.decide(
            run_id, Decision(waiting_id=waiting.id, decision=decision, result=result)
        )
        if held:
            told = self.undone_anyway if decision == "approve" else self.left_standing
            told.update((run_id, f"@{task}") for task in held)
        elif decision == "approve":
            self.approved.add((run_id, waiting.tool, place))
        elif undoes and decision == "reject":
            self.left_standing.add((run_id, place))
        elif waiting.kind == "review" and decision == "happened":
            outside.ledger.append(Write(run_id, "reverse", place, by_hand=True))
