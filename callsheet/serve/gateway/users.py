"""The routes for a user's memory, and for erasure. Their paths arrive still percent-encoded."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Request
from pydantic import AfterValidator

from callsheet.contracts.memory import KnownFact, NewFact
from callsheet.contracts.runs import Erased
from callsheet.serve.gateway.auth import Caller
from callsheet.service.users import Users

Name = Annotated[str, AfterValidator(lambda part: unquote(part, errors="strict"))]
Words = Annotated[str | None, Query(max_length=2000)]
router = APIRouter(prefix="/v1/users/{user}")


async def _users(visit: Caller, request: Request) -> Users:
    return Users(visit.office, visit.key.tenant, request.app.state.embedder)


OwnUsers = Annotated[Users, Depends(_users)]


@router.get("/memory")
async def facts(
    users: OwnUsers, user: Name, query: Words = None, entity: Words = None
) -> list[KnownFact]:
    return await users.facts(user, query, entity)


@router.get("/memory/{key}")
async def fact(users: OwnUsers, user: Name, key: Name) -> KnownFact:
    return await users.fact(user, key)


@router.put("/memory/{key}")
async def remember(
    visit: Caller, users: OwnUsers, user: Name, key: Name, new: NewFact
) -> KnownFact:
    written = await users.remember(user, key, new.value, new.entities)
    return visit.key.shown_fact(written)


@router.delete("/memory/{key}", status_code=204)
async def forget(users: OwnUsers, user: Name, key: Name) -> None:
    await users.forget(user, key)


@router.delete("/memory", status_code=204)
async def forget_all(users: OwnUsers, user: Name) -> None:
    """Facts, conversations and cached results. Runs stay."""
    await users.forget(user)


@router.delete("")
async def erase(users: OwnUsers, user: Name) -> Erased:
    """All that is stored of the user, with their runs and archives."""
    return await users.erase(user)
