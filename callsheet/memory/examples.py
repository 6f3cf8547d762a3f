"""Choosing a message's crew by the meaning of each crew's `route.examples`.

Kernel ridge regression weighs the examples, so what two crews share counts for neither. Its
constants were set on CLINC150's validation split: see `benchmarks/routing.py`.
"""

import asyncio
import contextlib
from typing import NamedTuple

import numpy as np

from callsheet.base.errors import Problem
from callsheet.base.personal import masked
from callsheet.contracts.events import ExamplesMatched
from callsheet.contracts.messages import MatchExamples
from callsheet.contracts.routes import Routing
from callsheet.memory.search import Scores, Vectors
from callsheet.models.client import ModelError
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import Definition
from callsheet.roles.router import route_of
from callsheet.store.store import Store

MIN_SCORE, MIN_LEAD = 0.24, 0.08
_SHARPNESS, _RIDGE = 2, 0.1
_FIT_SECONDS, _MESSAGE_SECONDS = 30, 5
_NOT_READY = Problem(
    code="no_embedder", message="The embedder was not ready, so the examples were not used."
)


class Match(NamedTuple):
    """The best crew's place, its score, its lead over the next, and a cosine with its examples."""

    crew: int
    score: float
    lead: float
    similarity: float

    def is_clear(self, min_similarity: float) -> bool:
        return (
            self.score >= MIN_SCORE and self.lead >= MIN_LEAD and self.similarity >= min_similarity
        )


def _unit(vectors: Vectors | Scores) -> Scores:
    rows = vectors.astype(np.float32)
    unit: Scores = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-9)
    return unit


def _kernel(cosines: Scores) -> Scores:
    scaled: Scores = np.expm1(_SHARPNESS * cosines) / float(np.expm1(_SHARPNESS))
    return scaled


class Classifier:
    def __init__(self, crews: list[Vectors]) -> None:
        self._examples = _unit(np.concatenate(crews))
        self._crew_of = np.repeat(np.arange(len(crews)), [len(each) for each in crews])
        self._centres = _unit(np.array([_unit(each).mean(axis=0) for each in crews]))
        gram = _kernel(self._examples @ self._examples.T)
        gram[np.diag_indices_from(gram)] += _RIDGE
        self._weights = np.linalg.solve(gram, np.eye(len(crews), dtype=np.float32)[self._crew_of])

    def match(self, message: Vectors) -> Match:
        cosines = self._examples @ (wanted := _unit(message))
        scores = _kernel(cosines) @ self._weights
        best, (second, first) = int(scores.argmax()), np.sort([0, *scores])[-2:]
        similarity = (cosines[self._crew_of == best].max() + self._centres[best] @ wanted) / 2
        return Match(best, float(first), float(first - second), float(similarity))


def _texts(router: Definition) -> dict[str, list[str]]:
    """A crew with no examples competes by its description, so that its messages stay open."""
    return {
        name: route_of(crew).examples or [crew.crew.description or name]
        for name, crew in router.destinations.items()
    }


class ExampleMatcher:
    """Each router's examples are embedded once, when its first message comes."""

    def __init__(self, store: Store, embedder: Embedder | None) -> None:
        self._store, self.embedder = store, embedder
        self._fitted: dict[str, asyncio.Task[Classifier | None]] = {}
        self._vectors: dict[tuple[str, ...], Vectors] = {}  # Keys' routers share crews.

    async def answer(self, request: MatchExamples) -> ExamplesMatched:
        router = await self._store.catalog.definition(request.definition)
        with contextlib.suppress(ModelError, TimeoutError):
            if self.embedder and (classifier := await self._classifier(router, self.embedder)):
                async with asyncio.timeout(_MESSAGE_SECONDS):
                    text = masked(request.text, router.crew.personal_data)
                    found = classifier.match((await self.embedder.embed([text]))[0])
                name, crew = list(router.destinations.items())[found.crew]
                clear = found.is_clear((router.routing or Routing()).min_similarity)
                return ExamplesMatched(
                    crew=name if clear and route_of(crew).examples else None,
                    nearest=name,
                    similarity=round(found.similarity, 3),
                )
        return ExamplesMatched(problem=_NOT_READY)

    async def _classifier(self, router: Definition, embedder: Embedder) -> Classifier | None:
        fitting = self._fitted.get(router.digest)
        if not fitting or (fitting.done() and not fitting.result()):
            fitting = asyncio.create_task(self._fit(router, embedder))
            self._fitted[router.digest] = fitting
        return await asyncio.wait_for(asyncio.shield(fitting), _FIT_SECONDS)

    async def _fit(self, router: Definition, embedder: Embedder) -> Classifier | None:
        crews = [tuple(each) for each in _texts(router).values()]
        try:
            for texts in (each for each in crews if each not in self._vectors):
                self._vectors[texts] = await embedder.embed(list(texts))
        except ModelError:
            return None
        return await asyncio.to_thread(Classifier, [self._vectors[each] for each in crews])
