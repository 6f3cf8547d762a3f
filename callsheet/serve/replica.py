"""A model's replica: OpenAI JSON in and out, whichever engine is behind it.

This file travels by value and needs nothing of Callsheet's, because vLLM's environment may not
have it. Errors travel as JSON for the same reason.
"""

import importlib
import os
from typing import Any

Json = dict[str, Any]
_ENGINES = {
    "embedded": "callsheet.models.embedded:EmbeddedEngine",
    "embedding": "callsheet.models.encoder:Encoder",
}


class VllmEngine:
    """`ray.serve.llm`'s server, made here from plain config so that only replicas need vLLM."""

    def __init__(self, config: Json) -> None:
        from ray.serve.llm import LLMConfig, LLMServer

        self._server: Any = LLMServer.sync_init(LLMConfig(**config))
        self._model = config["model_loading_config"]["model_id"]

    async def start(self) -> None:
        await self._server.start()

    async def check_health(self) -> None:
        await self._server.check_health()

    async def complete(self, body: Json) -> Json:
        body = body | {"chat_template_kwargs": {"enable_thinking": False}}
        adapter = body.pop("lora", None)
        body["model"] = await self._adapter(adapter) if adapter else self._model
        completion = await self._chat(body)
        # vLLM refuses a `max_tokens` that the window has no room for, in place of lowering it.
        if "output tokens" in (said := str(completion.get("error"))) or "max_tokens" in said:
            completion = await self._chat(body | {"max_tokens": None})
        return completion

    async def _chat(self, body: Json) -> Json:
        from ray.serve.llm.openai_api_models import ChatCompletionRequest

        (reply,) = [each async for each in await self._server.chat(ChatCompletionRequest(**body))]
        completion: Json = reply.model_dump(mode="json")
        return completion

    async def _adapter(self, source: str) -> str:
        from ray.llm._internal.serve.core.configs.llm_config import DiskMultiplexConfig

        name = f"{self._model}:{source}"
        adapter = DiskMultiplexConfig(
            model_id=name, max_total_tokens=None, local_path=source, lora_assigned_int_id=1
        )
        await self._server.engine.resolve_lora(adapter)
        return name


def _engine_class(engine: str) -> Any:
    """CALLSHEET_ENGINE names a stand-in, for trying a cluster out without its GPUs."""
    path = os.environ.get("CALLSHEET_ENGINE") or _ENGINES.get(engine)
    if not path:
        return VllmEngine
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


class ModelReplica:
    async def __init__(self, engine: str, config: Json) -> None:  # type: ignore[misc]
        self._engine = _engine_class(engine)(config)
        await self._engine.start()

    async def chat(self, body: Json) -> Json:
        try:
            completion: Json = await self._engine.complete(body)
        except ValueError as error:
            return {"error": {"code": 400, "message": str(error)}}
        return completion

    async def ask(self, method: str | None = None) -> Any:
        """Call one of the engine's own methods. With none, this only makes a replica exist."""
        return method and await getattr(self._engine, method)()

    async def check_health(self) -> None:
        if check := getattr(self._engine, "check_health", None):
            await check()
