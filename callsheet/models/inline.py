"""A hosted model in this process."""

import threading
from concurrent.futures import Future
from typing import Any
from weakref import WeakValueDictionary

from callsheet.base.errors import last_line
from callsheet.base.values import JsonObject
from callsheet.models.client import ModelError, status_error
from callsheet.roles.settings import ModelSpec

# Actors and projects that name the same weights share them, for as long as any uses them.
_engines: WeakValueDictionary[object, Future[Any]] = WeakValueDictionary()
_lock = threading.Lock()


def _load(model: ModelSpec, engine: Future[Any]) -> None:
    config = {"source": model.source, "dtype": model.dtype}
    try:
        if model.engine == "embedding":
            from callsheet.models.encoder import Encoder

            engine.set_result(Encoder(config))
        else:
            from callsheet.models.embedded import EmbeddedEngine

            engine.set_result(EmbeddedEngine(config))
    except BaseException as error:  # A panic in Rust is no Exception.
        engine.set_exception(error)


class InlineModel:
    """It loads in the background, as a replica does."""

    def __init__(self, model: ModelSpec) -> None:
        key = model.engine, model.source, model.dtype
        with _lock:
            engine = _engines.get(key)
            if not engine or (engine.done() and engine.exception()):
                engine = _engines[key] = Future()
                threading.Thread(target=_load, args=(model, engine), name="callsheet-load").start()
        self._engine: Future[Any] = engine

    async def ready(self) -> bool:
        if self._engine.done() and (error := self._engine.exception()):
            raise ModelError("model_error", "It failed to load.", None, last_line(error))
        return self._engine.done()

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        try:
            completion: JsonObject = await self._engine.result().complete(body)
        except ValueError as error:
            raise status_error(400, 0, last_line(error)) from None
        except Exception as error:  # The engines' errors have no common base.
            raise ModelError("model_error", "Its engine failed.", 0, last_line(error)) from None
        return completion

    async def close(self) -> None:
        """The weights go with their last client."""
