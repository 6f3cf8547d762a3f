"""The routes for a user's memory, and for erasure. Their paths arrive still percent-encoded."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request
from pydantic import AfterValidator

from callsheet.actors.users import Users
from callsheet.contracts.access import Right
from callsheet.contracts.errors import PermissionDenied
from callsheet.contracts.memory import KnownFact, NewFact
from callsheet.contracts.runs import Erased
from callsheet.serve.gateway.door import Visit

Name = Annotated[str, AfterValidator(lambda part: unquote(part, errors="strict"))]
Words = Annotated[str | None, Query(max_length=2000)]
router = APIRouter(prefix="/v1/users/{user}")


def _users(request: Request, right: Right) -> Users:
    visit: Visit = request.scope["visit"]
    visit.require(right)
    crews, limit = visit.blueprint.crews, visit.key.crews
    remembers = any(name in crews and crews[name].crew.memory for name in limit or ())
    if limit is not None and (right == "admin" or not remembers):
        raise PermissionDenied("This key is limited to crews that may not do this.")
    return Users(visit.office, visit.key.tenant, request.app.state.embedder)


@router.get("/memory")
async def facts(
    request: Request, user: Name, query: Words = None, entity: Words = None
) -> list[KnownFact]:
    return await _users(request, "read").facts(user, query, entity)


@router.get("/memory/{key}")
async def fact(request: Request, user: Name, key: Name) -> KnownFact:
    return await _users(request, "read").fact(user, key)


@router.put("/memory/{key}")
async def remember(request: Request, user: Name, key: Name, new: NewFact) -> KnownFact:
    visit: Visit = request.scope["visit"]
    written = await _users(request, "run").remember(user, key, new.value, new.entities)
    return visit.key.shown_fact(written)


@router.delete("/memory/{key}", status_code=204)
async def forget(request: Request, user: Name, key: Name) -> None:
    await _users(request, "run").forget(user, key)


@router.delete("/memory", status_code=204)
async def forget_all(request: Request, user: Name) -> None:
    """Facts, conversations and cached results. Runs stay."""
    await _users(request, "run").forget(user)


@router.delete("")
async def erase(request: Request, user: Name) -> Erased:
    """All that is stored of the user, with their runs and archives."""
    return await _users(request, "admin").erase(user)
