"""The memory governor decides what is stored about a user, and what is recalled."""

import asyncio
import time

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem, Unavailable
from callsheet.contracts.messages import Recall, Remember
from callsheet.engine import memory
from callsheet.store.facts import CAPACITY
from callsheet.store.store import Store

RECALL_SECONDS = 2


class MemoryGovernor:
    def __init__(self, store: Store) -> None:
        self._facts = store.facts

    async def handle(self, request: Recall | Remember) -> e.Event:
        tenant, user = request.caller.tenant, request.caller.user
        if user is None:
            raise ValueError("A run with no user has no memory.")
        if isinstance(request, Remember):
            return await self._remember(tenant, user, request)
        try:
            async with asyncio.timeout(RECALL_SECONDS):
                known = await self._facts.of(tenant, user)
        except (TimeoutError, Unavailable):
            message = "Memory did not answer, so the run goes on without it."
            return e.FactsRecalled(problem=Problem(code="memory_unavailable", message=message))
        return e.FactsRecalled(facts=memory.best(known.values(), request.about, time.time()))

    async def _remember(self, tenant: str, user: str, request: Remember) -> e.Event:
        if not (fact := memory.traced(request)):
            message = "That value is not in the user's words or a tool's result. Quote it exactly."
            return _refusal(request, "untraceable", message)
        while True:
            known = await self._facts.of(tenant, user)
            older = known.get(fact.key)
            if older and not memory.replaces(fact, older):
                return _refusal(request, "conflict", f"The user's own word stands: {older.value}")
            for stale in [
                f for f in known.values() if f is not older and memory.expired(f, fact.at)
            ]:
                await self._facts.swap(tenant, user, stale.key, stale, None)
            verdict = await self._facts.swap(tenant, user, fact.key, older, fact)
            if verdict == "full":
                return _refusal(
                    request, "memory_full", f"A user can have {CAPACITY} facts at most."
                )
            if verdict == "set":
                return e.ToolReturned(call=request.call, result={"remembered": fact.key})


def _refusal(request: Remember, code: str, message: str) -> e.ToolFailed:
    return e.ToolFailed(call=request.call, problem=Problem(code=code, message=message))
