"""The gateway's routes put together, with those for operators."""

import asyncio
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from callsheet.base.errors import InvalidInput, NotFound, suggest
from callsheet.contracts.access import ApiKey, Grant, NewKey
from callsheet.contracts.runs import ServiceHealth
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway import console, errors, mcp, metrics, openai, runs, users
from callsheet.serve.gateway.auth import OPEN_PATHS, AuthMiddleware, Caller
from callsheet.serve.gateway.rules import authorize
from callsheet.store.store import Store

operators = APIRouter()


@operators.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def read_metrics(visit: Caller) -> Response:
    return Response(
        await metrics.exposition(visit),
        media_type=CONTENT_TYPE_PLAIN_0_0_4,
    )


@operators.get("/v1/health")
async def read_health(visit: Caller) -> ServiceHealth:
    return await metrics.read_health(visit)


@operators.post("/v1/crews/{crew}/freeze", status_code=204)
async def freeze(visit: Caller, crew: str) -> None:
    """For every tenant. Runs that it has already taken go on."""
    await visit.office.freeze(visit.compiled.crew(crew).name)


@operators.post("/v1/crews/{crew}/release", status_code=204)
async def release(visit: Caller, crew: str) -> None:
    await visit.office.release(visit.compiled.crew(crew).name)


@operators.get("/v1/keys")
async def list_keys(visit: Caller) -> list[ApiKey]:
    return list(filter(visit.key.manages, await visit.office.store.api_keys.list_keys()))


@operators.post("/v1/keys", status_code=201)
async def create_key(visit: Caller, grant: Grant) -> NewKey:
    """The answer is the only place where the secret is ever shown.

    Without a `tenant`, the new key is for the caller's.
    """
    if "tenant" not in grant.model_fields_set:
        grant = grant.model_copy(update={"tenant": visit.key.tenant})
    visit.key.require_to_create(grant)
    if unknown := [name for name in grant.crews or () if name not in visit.compiled.crews]:
        mend = suggest(unknown[0], visit.compiled.crews)
        raise InvalidInput(f"There is no crew {unknown[0]!r}. {mend}", "crews")
    return await visit.office.store.api_keys.create_key(grant)


@operators.delete("/v1/keys/{key_id}", status_code=204)
async def revoke_key(visit: Caller, key_id: str) -> None:
    if key_id not in [each.id for each in await list_keys(visit)]:
        raise NotFound(f"There is no key {key_id[:40]!r}.")
    await visit.office.store.api_keys.revoke_key(key_id)


def create_app(
    store: Store,
    compiled: CompiledProject,
    closing: asyncio.Event,
    embedder: Embedder | None = None,
) -> FastAPI:
    app = FastAPI(
        title="Callsheet",
        version=version("callsheet"),
        dependencies=[Depends(authorize)],
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=errors.DOCUMENTED,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in (runs.router, openai.router, mcp.router, users.router, console.router, operators):
        app.include_router(router)

    async def health() -> JSONResponse:
        """200 only when a run can be served."""
        trouble = "Closing." if closing.is_set() else (await metrics.read_roster(store)).trouble
        if trouble:
            return errors.error_response(503, "unavailable", trouble)
        return JSONResponse({"status": "ok"})

    for path in OPEN_PATHS:  # The second is where KubeRay looks.
        app.get(path, openapi_extra={"security": []}, include_in_schema=path == "/healthz")(health)
    app.state.embedder = embedder
    errors.install(app)
    app.add_middleware(
        AuthMiddleware, store=store, compiled=compiled, closing=closing, public=console.file_at
    )
    described = app.openapi()
    described["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"key": []}]
    return app
