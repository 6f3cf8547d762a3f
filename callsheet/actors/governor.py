"""The memory governor decides what is stored about a user, and what a prompt is given."""

import asyncio
import contextlib
from collections.abc import Sequence

from callsheet.base.errors import Conflict, Problem
from callsheet.contracts import events as e
from callsheet.contracts.messages import MatchExamples, Recall, Remember, Search
from callsheet.memory import facts as memory
from callsheet.memory.examples import ExampleMatcher
from callsheet.memory.retriever import WORDS_ONLY, Retriever
from callsheet.memory.user_memory import UserMemory
from callsheet.models.client import ModelError
from callsheet.models.embedder import Embedder
from callsheet.roles.settings import Memory
from callsheet.store.store import Store

_RECALLED = 3


class MemoryGovernor:
    def __init__(
        self,
        store: Store,
        settings: Memory,
        embedder: Embedder | None,
        for_examples: Sequence[Embedder] = (),
    ) -> None:
        self._store, self._settings, self._embedder = store, settings, embedder
        self._retriever = Retriever(store, embedder)
        self._examples = ExampleMatcher(store, for_examples)

    async def await_embedder(self, seconds: float) -> None:
        for embedder in filter(None, [self._embedder, *self._examples.embedders]):
            with contextlib.suppress(TimeoutError, ModelError):
                async with asyncio.timeout(seconds):
                    while not await embedder.client.ready():  # noqa: ASYNC110
                        await asyncio.sleep(0.05)

    async def handle(self, request: Recall | Remember | Search | MatchExamples) -> e.Event:
        if isinstance(request, MatchExamples):
            return await self._examples.answer(request)
        if isinstance(request, Search):
            return await self._retriever.answer(request)
        if request.caller.user is None:
            raise ValueError("A run with no user has no memory.")
        memories = UserMemory(
            self._store, request.caller.tenant, request.caller.user, self._embedder
        )
        if isinstance(request, Remember):
            return await self._remember(memories, request)
        definition = await self._store.catalog.definition(request.definition)
        memories.private = definition.crew.personal_data
        memories.traceparent = request.caller.traceparent("recall")
        facts = await memories.search(request.about, _RECALLED)
        return e.FactsRecalled(
            facts=[each.model_copy(update={"earlier": []}) for each in facts],
            problem=WORDS_ONLY if memories.words_only else None,
        )

    async def _remember(self, memories: UserMemory, request: Remember) -> e.Event:
        if not (fact := memory.traced(request, self._settings.lasting)):
            message = "That value is not in the user's words or a tool's result. Quote it exactly."
            return _refusal(request, "untraceable", message)
        try:
            known = await memories.add(fact)
        except Conflict as error:
            return _refusal(request, "memory_full", str(error))
        result = {"remembered": fact.key}
        if known and known.conflicts:
            result["conflict"] = f"What stands is the {known.source}'s value: {known.value}"
        return e.ToolReturned(call=request.call, result=result)


def _refusal(request: Remember, code: str, message: str) -> e.ToolFailed:
    return e.ToolFailed(call=request.call, problem=Problem(code=code, message=message))
