"""Searching a crew's tools and knowledge. Each is indexed once, by meaning in the background."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np

from callsheet.base.errors import Problem, Unavailable
from callsheet.base.personal import masked
from callsheet.contracts import events as e
from callsheet.contracts.memory import Passage
from callsheet.contracts.messages import Search
from callsheet.memory import search
from callsheet.models.client import ModelError
from callsheet.models.embedder import Embedder
from callsheet.models.prompts.wording import sketch
from callsheet.roles.definition import Definition
from callsheet.roles.tool_choice import offered
from callsheet.store.store import Store

WORDS_ONLY = Problem(
    code="words_only", message="The embedder was not ready, so only words were used."
)
_PASSAGES = 3
_MEANING_SECONDS = 2
_FIRST_INDEX_SECONDS = 10
_STORED_TOGETHER = 256


class _Index:
    def __init__(
        self, words: list[list[str]], embed: Callable[[Embedder], Awaitable[search.Vectors]]
    ) -> None:
        self._words, self._embed, self._size = (
            search.WordIndex([search.packed(each) for each in words]),
            embed,
            len(words),
        )
        self._vectors: asyncio.Future[search.Vectors | None] | None = None
        self._patient_until = 0.0

    async def _embedded(self, embedder: Embedder) -> search.Vectors | None:
        with contextlib.suppress(ModelError, Unavailable):
            return await self._embed(embedder)
        return None

    async def scores(
        self, query: str, embedder: Embedder | None, wanted: search.Vectors | None
    ) -> tuple[search.Scores, bool]:
        """And whether the embedder, if there is one, had its say."""
        meaning, now = None, asyncio.get_running_loop().time()
        if embedder and wanted is not None and self._size:
            if not self._vectors or (self._vectors.done() and self._vectors.result() is None):
                self._vectors = asyncio.ensure_future(self._embedded(embedder))
                self._patient_until = now + _FIRST_INDEX_SECONDS
            await asyncio.wait([self._vectors], timeout=max(0, self._patient_until - now))
            if self._vectors.done() and (vectors := self._vectors.result()) is not None:
                meaning = search.likeness(vectors, wanted)
        scores = search.combined(self._words.scores(search.terms(query)), meaning)
        return scores, meaning is not None or not (embedder and self._size)


class Retriever:
    def __init__(self, store: Store, embedder: Embedder | None) -> None:
        self._store, self._embedder = store, embedder
        self._tools: dict[str, _Index] = {}
        self._knowledge: dict[tuple[tuple[str, str], ...], tuple[list[Passage], _Index]] = {}
        self._indexing = asyncio.Lock()

    async def answer(self, request: Search) -> e.Event:
        definition, wanted = await self._store.catalog.definition(request.definition), None
        if self._embedder:
            query = masked(request.query, definition.crew.personal_data)
            with contextlib.suppress(ModelError, TimeoutError):
                async with asyncio.timeout(_MEANING_SECONDS):
                    (wanted,) = await self._embedder.embed([query])
        tools, passages, whole = list[str](), list[Passage](), True
        if request.tools:
            scores, whole = await self._tool_index(definition).scores(
                request.query, self._embedder, wanted
            )
            names, allowed = list(definition.tools), set(request.tools)
            ranked = [
                names[each] for each in search.best(scores, len(names)) if names[each] in allowed
            ]
            tools = ranked[: offered(definition.crew, on_request=request.call is not None)]
        if files := definition.knowledge.get(request.role or ""):
            known, index = await self._knowledge_index(files)
            scores, whole = await index.scores(request.query, self._embedder, wanted)
            passages = [known[each] for each in search.best(scores, _PASSAGES) if scores[each]]
        if request.call is None:
            problem = None if whole else WORDS_ONLY
            return e.TaskBriefed(
                task=request.task, tools=tools or None, passages=passages, problem=problem
            )
        specs = [definition.tools[name] for name in tools]
        told = [
            {"tool": t.name, "arguments": sketch(t.parameters), "does": t.description}
            for t in specs
        ]
        return e.ToolReturned(call=request.call, result=told + [dict(each) for each in passages])

    def _tool_index(self, definition: Definition) -> _Index:
        if definition.digest not in self._tools:
            specs = definition.tools.values()
            purposes = [search.purpose_of(each) for each in specs]
            words = [search.words_of(each) if each.parameters else [] for each in specs]
            self._tools[definition.digest] = _Index(
                words, lambda embedder: embedder.embed(purposes)
            )
        return self._tools[definition.digest]

    async def _knowledge_index(self, files: dict[str, str]) -> tuple[list[Passage], _Index]:
        async with self._indexing:
            if (key := tuple(files.items())) not in self._knowledge:
                read = {label: await self._store.knowledge.pieces(name) for label, name in key}
                passages = [
                    Passage(file=f, place=p, text=t) for f, each in read.items() for p, t in each
                ]
                embed = partial(
                    self._vectors, [(files[f], [t for _, t in each]) for f, each in read.items()]
                )
                index = await asyncio.to_thread(
                    lambda: _Index([search.terms(p.text) for p in passages], embed)
                )
                self._knowledge[key] = passages, index
        return self._knowledge[key]

    async def _vectors(
        self, files: list[tuple[str, list[str]]], embedder: Embedder
    ) -> search.Vectors:
        """Stored part by part, so that no other governor, and no later one, does the work again."""
        parts, knowledge = [], self._store.knowledge
        for name, texts in files:
            for start in range(0, len(texts), _STORED_TOGETHER):
                batch, part = texts[start : start + _STORED_TOGETHER], f"{embedder.name}:{start}"
                if not (stored := await knowledge.vectors(name, part)):
                    await knowledge.put_vectors(
                        name, part, stored := (await embedder.embed(batch)).tobytes()
                    )
                parts.append(np.frombuffer(stored, np.int8).reshape(len(batch), -1))
        return np.concatenate(parts)
