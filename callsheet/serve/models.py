"""Hosted models as Ray Serve applications, and the planner's client for them."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ray
import yaml
from ray import cloudpickle, serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from callsheet.base.errors import last_line
from callsheet.base.values import JsonObject
from callsheet.contracts.scheduling import Capacity
from callsheet.models.client import ModelError, status_error
from callsheet.roles.settings import ModelSpec
from callsheet.serve import replica
from callsheet.serve.hosting import Hosting, model_applications, plan

QUIET = {"log_level": "WARNING", "enable_access_log": False}
_RELOAD_SECONDS = 30
_log = logging.getLogger(__name__)
_RUNNING_FRESH_SECONDS, _LOADING_FRESH_SECONDS = 2.0, 0.2  # How long Serve's word is trusted.
_LISTINGS = 5
_ANSWER_SECONDS = 1


def _is_warning(record: logging.LogRecord) -> bool:
    """A filter, because Serve resets its logger's level each time it is called."""
    return record.levelno >= logging.WARNING


def start_serve() -> None:
    logging.getLogger("ray.serve").addFilter(_is_warning)
    serve.start(proxy_location="Disabled", logging_config=QUIET)  # Its port would take no token.


def deploy(applications: dict[str, Hosting]) -> None:
    """Start those that are not there yet. They load while runs already queue."""
    cloudpickle.register_pickle_by_value(replica)
    existing, targets = serve.status().applications, []
    for name, hosting in applications.items():
        running, failure = _condition(existing.get(name))
        if dead := failure and not running:  # Anew, so that with `min: 0` it holds no GPU.
            serve.delete(name)
        if dead or name not in existing or existing[name].status == "DELETING":
            make: Any = serve.deployment(logging_config=QUIET, **hosting.options)
            application = make(replica.ModelReplica).bind(
                hosting.engine, hosting.config, hosting.runs
            )
            targets.append(serve.RunTarget(application, name=name, route_prefix=None))
    if targets:
        serve.run_many(targets, wait_for_applications_running=False)


async def reload_failed(host: Callable[[], object], pause: float = _RELOAD_SECONDS) -> None:
    """Serve gives up on a model that has never loaded. The pause lets waiting runs hear why."""
    while True:
        await asyncio.sleep(pause)
        try:
            await asyncio.to_thread(host)
            return
        except (RayError, RayServeException, TimeoutError):
            _log.exception("A model could not be deployed again")


def _condition(status: Any) -> tuple[int, str]:
    """Its running replicas and, if one has failed to load, why."""
    parts = list(status.deployments.values()) if status else []
    # One that fails on its way up from no replicas is only called unhealthy.
    failed = any(each.status_trigger == "REPLICA_STARTUP_FAILED" for each in parts)
    why = ""
    if failed or (status and status.status == "DEPLOY_FAILED"):
        why = last_line(" ".join(each.message for each in parts) or status.message)
    return sum(each.replica_states.get("RUNNING", 0) for each in parts), why


def replica_counts(names: Iterable[str]) -> dict[str, tuple[int, str]]:
    statuses = serve.status().applications
    return {name: _condition(statuses.get(name)) for name in names}


def _unless_refused(reply: JsonObject) -> JsonObject:
    if refusal := reply.get("error"):
        raise status_error(refusal["code"], 0, last_line(" ".join(refusal["message"].split())))
    return reply


class ServeModel:
    def __init__(self, application: str, lora: str | None = None) -> None:
        self._application, self._extra = application, {"lora": lora} if lora else {}
        self._handle: Any = None
        self._waker: asyncio.Future[Any] | None = None
        self._asking: asyncio.Task[None] | None = None
        self._asked_at = float("-inf")
        self._running, self._failure = 0, ""

    async def ready(self) -> bool:
        # Many runs may be waiting, and one question to Serve serves them all.
        if self._is_stale() and not (self._running and self._asking):
            self._asking = self._asking or asyncio.create_task(self._ask())
            # While the head is lost there is no answer, and the replicas that we know go on.
            await asyncio.wait([self._asking], timeout=_ANSWER_SECONDS if self._running else None)
        if self._failure and not self._running:
            raise ModelError("model_error", "Its deployment failed.", None, self._failure)
        if not self._running and self._handle and (not self._waker or self._waker.done()):
            # Only a request that is waiting makes Serve scale up from zero.
            self._waker = asyncio.gather(self._handle.ask.remote(), return_exceptions=True)
        return bool(self._running and self._handle)

    def _is_stale(self) -> bool:
        fresh = _RUNNING_FRESH_SECONDS if self._running else _LOADING_FRESH_SECONDS
        return time.monotonic() - self._asked_at > fresh

    async def _ask(self) -> None:
        try:
            await asyncio.to_thread(self._look)
        finally:
            self._asking, self._asked_at = None, time.monotonic()

    def _look(self) -> None:
        try:
            self._running, self._failure = replica_counts([self._application])[self._application]
            self._handle = self._handle or serve.get_app_handle(self._application)
        except (RayError, RayServeException):
            return  # Serve's controller is away, or has yet to create it. Replicas may be fine.

    async def replicas(self, wanted: float) -> list[Capacity] | None:
        with contextlib.suppress(ModelError):
            if not await self.ready():
                return []
        for _ in range(_LISTINGS):  # A handle hears of a first replica a moment after we do.
            if not (self._running and self._handle):
                return []
            with contextlib.suppress(RayError, RayServeException):
                asked = self._handle.broadcast("capacity", wanted)
                told = await asked.results_async(return_exceptions=True)
                return [Capacity(**each) for each in told if isinstance(each, dict)] or None
            await asyncio.sleep(_LOADING_FRESH_SECONDS)
        return None

    def at(self, replica: str) -> "_OneReplica":
        return _OneReplica(self, replica)

    async def traits(self) -> JsonObject | None:
        try:
            facts: JsonObject | None = await self._handle.traits.remote()
        except (RayError, RayServeException) as error:
            raise ModelError("model_error", "Its replica failed.", 0, last_line(error)) from None
        return facts

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        with self._request("chat", body, run_id) as response:
            return _unless_refused(await response)

    async def stream(
        self, body: JsonObject, run_id: str, traceparent: str = ""
    ) -> AsyncGenerator[JsonObject, None]:
        with self._request("stream", body, run_id) as response:
            async for chunks in response:
                for chunk in chunks:
                    yield _unless_refused(chunk)

    @contextlib.contextmanager
    def _request(self, method: str, body: JsonObject, run_id: str) -> Iterator[Any]:
        handle = self._handle.options(
            method_name=method, session_id=run_id, stream=method == "stream"
        )
        response = handle.remote(body | self._extra)
        try:
            yield response
        except (asyncio.CancelledError, GeneratorExit):
            response.cancel()  # Merely ceasing to wait would leave the replica generating.
            raise
        except (RayError, RayServeException) as error:
            self._asked_at = float("-inf")
            raise ModelError("model_error", "Its replica failed.", 0, last_line(error)) from None

    async def close(self) -> None:
        self._handle = None


class _OneReplica:
    """Its name goes where the run's id would, as the session that the router reads."""

    def __init__(self, model: ServeModel, name: str) -> None:
        self._model, self._name = model, name

    async def ready(self) -> bool:
        return await self._model.ready()

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        return await self._model.complete(body, self._name)

    def stream(
        self, body: JsonObject, run_id: str, traceparent: str = ""
    ) -> AsyncGenerator[JsonObject, None]:
        return self._model.stream(body, self._name)

    async def close(self) -> None:
        """It holds nothing."""


def cluster_offers_gpus() -> bool:
    """Also if it has none now and can add some. `ray up` leaves its config on the head to say so.

    KubeRay leaves none, so there the head's environment has CALLSHEET_GPUS=1.
    """
    if ray.cluster_resources().get("GPU") or os.environ.get("CALLSHEET_GPUS") == "1":
        return True
    file = Path.home() / "ray_bootstrap_config.yaml"
    config = (yaml.safe_load(file.read_text()) if file.exists() else None) or {}
    groups = config.get("available_node_types", {}).values()
    return any(
        each.get("resources", {}).get("GPU") and each.get("max_workers", 1) for each in groups
    )


def host_models(
    models: dict[str, ModelSpec], prefix: str, gpus: bool, shared_machine: bool
) -> dict[str, str]:
    """Deploy the hosted models, and return each one's application."""
    if not (planned := plan(models, gpus, shared_machine)):
        return {}
    names = model_applications(models, prefix, gpus, shared_machine)
    deploy({names[name]: each for name, each in planned.items()})
    return names
