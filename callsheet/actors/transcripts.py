"""A long task's turns travel to a planner once, so that its steps do not cost more and more.

The planner keeps them for a while, as the model is told them. If it has not, they are sent again.
"""

import asyncio
import secrets
from typing import Any, NamedTuple

from callsheet.actors.mailbox import Pool
from callsheet.base.personal import Pseudonymizer
from callsheet.base.values import JsonObject
from callsheet.contracts.messages import Forgotten, Kept, Plan

LONG_FROM = 16
_KEEP_SECONDS = 60


class _Sent(NamedTuple):
    basis: object  # What the turns' wording depends on.
    kept: Kept


class TurnSender:
    """One run's end."""

    def __init__(self) -> None:
        self._sent: dict[str, _Sent] = {}
        self.topic = ""  # With one, its first steps go to one planner too.

    async def ask(self, planners: Pool, plan: Plan) -> Any:
        if len(plan.turns) < LONG_FROM:
            return await planners.ask(plan, self.topic)
        basis, sent = (plan.model, plan.cut, plan.assignment), self._sent.get(plan.task)
        kept = sent.kept if sent and sent.basis == basis else Kept(name=secrets.token_hex(8))
        self._sent[plan.task] = _Sent(basis, Kept(name=kept.name, turns=len(plan.turns)))
        while True:
            short = plan.model_copy(update={"turns": plan.turns[kept.turns :], "kept": kept})
            reply = await planners.ask(short, self.topic or kept.name)
            if not isinstance(reply, Forgotten):
                return reply
            kept = Kept(name=kept.name)


class Transcript(NamedTuple):
    messages: list[JsonObject]
    pseudonymizer: Pseudonymizer | None = None  # It knows the placeholders in them.


class Transcripts:
    """A planner's end."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Transcript, asyncio.TimerHandle]] = {}

    def recall(self, kept: Kept) -> Transcript | None:
        found = self._kept[kept.name][0] if kept.name in self._kept else Transcript([])
        enough = len(found.messages) >= kept.turns
        return found._replace(messages=found.messages[: kept.turns]) if enough else None

    def keep(self, name: str, transcript: Transcript) -> None:
        if name in self._kept:
            self._kept[name][1].cancel()
        timer = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._kept.pop, name)
        self._kept[name] = transcript, timer
