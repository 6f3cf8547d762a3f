"""The routes for a user's conversations, memory and erasure. Their paths arrive percent-encoded."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query
from pydantic import AfterValidator

from callsheet.base.errors import PermissionDenied
from callsheet.contracts.chat.conversations import Conversation, ConversationSummary
from callsheet.contracts.memory import KnownFact, NewFact
from callsheet.contracts.runs import Erased, Label
from callsheet.serve.gateway.auth import Caller
from callsheet.service.local import LocalBackend

Name = Annotated[str, AfterValidator(lambda part: unquote(part, errors="strict"))]
Words = Annotated[str | None, Query(max_length=2000)]
router = APIRouter(prefix="/v1/users/{user}")


async def backend_for(context: Caller, tenant: Label | None = None) -> LocalBackend:
    """Only the operator reaches another `tenant`."""
    if tenant not in (None, context.key.tenant) and not context.key.is_operator:
        raise PermissionDenied(f"This key is for '{context.key.tenant}' only.", "tenant")
    context.backend.tenant = tenant or context.key.tenant
    context.backend.all_tenants = context.key.is_operator  # An erasure stops the user's runs.
    return context.backend


Backend = Annotated[LocalBackend, Depends(backend_for)]


@router.get("/conversations")
async def conversations(
    backend: Backend, user: Name, limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[ConversationSummary]:
    """The latest first."""
    return await backend.conversations(user, limit)


@router.get("/conversations/{conversation}")
async def conversation(
    backend: Backend,
    user: Name,
    conversation: Name,
    runs: Annotated[int | None, Query(ge=1, le=10**6)] = None,
) -> Conversation:
    """What the user said and was told: in all of its runs, or in the last so many."""
    return await backend.conversation(user, conversation, runs)


@router.get("/memory")
async def facts(
    backend: Backend, user: Name, query: Words = None, entity: Words = None
) -> list[KnownFact]:
    return await backend.facts(user, query, entity)


@router.get("/memory/{key}")
async def fact(backend: Backend, user: Name, key: Name) -> KnownFact:
    return await backend.fact(user, key)


@router.put("/memory/{key}")
async def remember(
    context: Caller, backend: Backend, user: Name, key: Name, new: NewFact
) -> KnownFact:
    written = await backend.remember(user, key, new.value, new.entities)
    return context.key.shown_fact(written)


@router.delete("/memory/{key}", status_code=204)
async def forget(backend: Backend, user: Name, key: Name) -> None:
    await backend.forget(user, key)


@router.delete("/memory", status_code=204)
async def forget_all(backend: Backend, user: Name) -> None:
    """Facts, conversations and cached results. Runs stay."""
    await backend.forget(user)


@router.delete("")
async def erase(backend: Backend, user: Name) -> Erased:
    """All that is stored of the user, with their runs and archives."""
    return await backend.erase(user)
