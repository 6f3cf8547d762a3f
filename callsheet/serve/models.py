"""Hosted models as Ray Serve deployments, and the planner's client for them."""

import asyncio
import logging
import os
import time
from typing import Any

from ray import serve
from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import RayServeException

from callsheet.contracts.errors import mask_secrets
from callsheet.contracts.values import JsonObject, digest, shorten
from callsheet.models.client import ModelError
from callsheet.models.embedded import EmbeddedEngine
from callsheet.roles.settings import ModelSpec

_QUIET = {"log_level": "WARNING", "enable_access_log": False}
_STATUS_SECONDS = 0.2


class EmbeddedModel:
    def __init__(self, folder: str, dtype: str | None) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"  # The files are all there.
        self._engine = EmbeddedEngine(folder, dtype)

    async def chat(self, body: JsonObject) -> JsonObject:
        return await self._engine.complete(body)

    async def generating(self) -> int:
        return self._engine.generating


def _is_warning(record: logging.LogRecord) -> bool:
    """A filter, because Serve resets its logger's level each time it is called."""
    return record.levelno >= logging.WARNING


def application_name(model: ModelSpec, folder: str) -> str:
    """Models that differ only in how they are asked share their replicas."""
    return f"model-{digest(folder, model.dtype, model.replicas.model_dump())[:12]}"


def deploy(models: dict[str, tuple[ModelSpec, str]]) -> None:
    """Start the applications that are not there yet. They load while runs already queue."""
    logging.getLogger("ray.serve").addFilter(_is_warning)
    serve.start(proxy_location="Disabled", logging_config=_QUIET)  # Its port would take no token.
    existing = serve.status().applications
    targets = []
    for name, (model, folder) in models.items():
        replicas = model.replicas
        deployment: Any = serve.deployment(
            EmbeddedModel,
            ray_actor_options={"num_cpus": 0},
            max_ongoing_requests=2 * replicas.target_requests,
            max_constructor_retry_count=1,
            autoscaling_config={
                "min_replicas": replicas.min,
                "max_replicas": replicas.max,
                "target_ongoing_requests": replicas.target_requests,
            },
            logging_config=_QUIET,
        )
        if name not in existing or existing[name].status == "DEPLOY_FAILED":
            application = deployment.bind(folder, model.dtype)
            targets.append(serve.RunTarget(application, name=name, route_prefix=None))
    if targets:
        serve.run_many(targets, wait_for_applications_running=False)


class ServeModel:
    def __init__(self, application: str) -> None:
        self._application = application
        self._handle: Any = None
        self._asking = asyncio.Lock()
        self._asked_at = 0.0
        self._failure = ""

    async def ready(self) -> bool:
        if self._handle is None:
            async with self._asking:  # Many runs may be waiting, and one question serves them all.
                if self._handle is None and time.monotonic() - self._asked_at > _STATUS_SECONDS:
                    await asyncio.to_thread(self._look)
                    self._asked_at = time.monotonic()
        if self._failure:
            raise ModelError("model_error", "Its deployment failed.", None, self._failure)
        return self._handle is not None

    def _look(self) -> None:
        status = serve.status().applications.get(self._application)
        deployments = list(status.deployments.values()) if status else []
        self._failure = ""
        if status and status.status == "DEPLOY_FAILED":
            said = " ".join(each.message for each in deployments) or status.message
            self._failure = shorten(mask_secrets(said.strip().splitlines()[-1]), 500)
        elif any(each.replica_states.get("RUNNING") for each in deployments):  # type: ignore[call-overload]
            self._handle = serve.get_app_handle(self._application)

    async def complete(self, body: JsonObject, run_id: str) -> JsonObject:
        response = self._handle.chat.remote(body)
        try:
            completion: JsonObject = await response
        except asyncio.CancelledError:
            response.cancel()  # Merely ceasing to wait would leave the replica generating.
            raise
        except (RayError, RayServeException) as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, ModelError):
                raise error.cause from None
            self._handle = None
            detail = shorten(mask_secrets(str(error).strip().splitlines()[-1]), 500)
            raise ModelError("model_error", "Its replica failed.", 0, detail) from None
        return completion

    async def close(self) -> None:
        self._handle = None
