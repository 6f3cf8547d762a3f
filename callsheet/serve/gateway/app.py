"""The gateway's routes put together, with those for operators."""

import asyncio
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from callsheet.contracts.access import ApiKey, Grant, NewKey
from callsheet.contracts.runs import ServiceHealth
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway import (
    ag_ui,
    console,
    crews,
    errors,
    flows,
    inbox,
    mcp,
    metrics,
    openai,
    query,
    responses,
    runs,
    timeline,
    users,
    versions,
)
from callsheet.serve.gateway.auth import Caller
from callsheet.serve.gateway.model_health import read_models, trouble_of
from callsheet.serve.gateway.rules import authorize
from callsheet.store.samples import KEPT_SECONDS, Sample, read_samples
from callsheet.store.store import Store

operators = APIRouter()


@operators.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def read_metrics(context: Caller) -> Response:
    return Response(await metrics.exposition(context), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@operators.get("/v1/health")
async def read_health(context: Caller) -> ServiceHealth:
    return await metrics.read_health(context)


@operators.get("/v1/health/samples")
async def list_samples(
    context: Caller, seconds: Annotated[int, Query(ge=1, le=KEPT_SECONDS)] = 3600
) -> list[Sample]:
    """The queue and each model's traffic, every ten seconds."""
    used = {name for crew in context.crews.values() for name in crew.models}
    return [
        each.model_copy(update={"models": {n: m for n, m in each.models.items() if n in used}})
        for each in await read_samples(context.backend.store, seconds)
    ]


@operators.post("/v1/crews/{crew}/freeze", status_code=204)
async def freeze(context: Caller, crew: str) -> None:
    """For every tenant. Runs that it has already taken go on."""
    await context.backend.freeze(context.compiled.crew(crew).name)


@operators.post("/v1/crews/{crew}/release", status_code=204)
async def release(context: Caller, crew: str) -> None:
    await context.backend.release(context.compiled.crew(crew).name)


@operators.get("/v1/keys")
async def list_keys(context: Caller) -> list[ApiKey]:
    return await context.backend.list_keys()


@operators.post("/v1/keys", status_code=201)
async def create_key(context: Caller, grant: Grant) -> NewKey:
    """The answer is the only place where the secret is ever shown.

    Without a `tenant`, the new key is for the caller's.
    """
    return await context.backend.create_key(grant)


@operators.delete("/v1/keys/{key_id}", status_code=204)
async def revoke_key(context: Caller, key_id: str) -> None:
    await context.backend.revoke_key(key_id)


def create_app(store: Store, compiled: CompiledProject, closing: asyncio.Event) -> FastAPI:
    """Its routes need the context that an AuthMiddleware around it gives."""
    app = FastAPI(
        title="Callsheet",
        version=version("callsheet"),
        dependencies=[Depends(authorize), Depends(query.require_known)],
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=errors.DOCUMENTED,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for_callers = (runs, openai, mcp, users, flows, versions, responses, ag_ui)
    for module in (*for_callers, console, inbox, timeline, crews):
        app.include_router(module.router)
    app.include_router(operators)

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> JSONResponse:
        """200 only when a run can be served. It is `degraded` while a model has trouble."""
        status, models = await metrics.read_status(store), compiled.models
        found = await read_models(store, models, status.replicas)
        trouble = status.trouble or trouble_of(compiled.crews.values(), models, found)
        return probed(trouble, "degraded" if any(each.trouble for each in found) else "ok")

    @app.get("/-/healthz", include_in_schema=False)
    async def readiness() -> JSONResponse:
        """For load balancers, at KubeRay's path: this gateway is open, and reaches Redis."""
        await metrics.read_status(store)
        return probed(None, "ok")

    def probed(trouble: str | None, status: str) -> JSONResponse:
        if trouble := "Closing." if closing.is_set() else trouble:
            return errors.error_response(503, "unavailable", trouble)
        return JSONResponse({"status": status})

    errors.install(app)
    described = app.openapi()
    app.state.parameters = query.parameters_in(described)
    described["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"key": []}]
    return app
