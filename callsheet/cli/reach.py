"""How a command reaches runs: through the project's Redis, a local runtime or a service."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

from callsheet.api.client import AsyncClient
from callsheet.api.session import Session
from callsheet.base.errors import ProjectError
from callsheet.cli import common
from callsheet.project.loader import crew_names, open_project, storage_settings
from callsheet.roles.definition import CompiledProject
from callsheet.service.local import local_person
from callsheet.service.runs import RunService
from callsheet.store.local import project_store
from callsheet.store.store import Store

T = TypeVar("T")


def client_for(server: str, project: Path, patience: float = 2) -> AsyncClient:
    with contextlib.suppress(ProjectError):  # None is needed, but its .env may have the key.
        open_project(project)
    return AsyncClient(server, patience=patience)


def with_office(project: Path, work: Callable[[RunService], Awaitable[T]]) -> T:
    """Works on a project that has faults too, since that may be why its runs are looked at."""
    root = open_project(project)
    with project_store(root, settings := storage_settings(root), common.progress) as address:

        async def main() -> T:
            async with Store(address, patience=0) as store:
                await store.require_own_key()
                await store.require_own_project(settings, crew_names(root))
                return await work(RunService(store, person=local_person()))

        return asyncio.run(main())


def with_client(project: Path, server: str, work: Callable[[AsyncClient], Awaitable[T]]) -> T:
    async def main() -> T:
        async with client_for(server, project) as client:
            return await work(client)

    return asyncio.run(main())


def with_records(
    project: Path, server: str | None, work: Callable[[RunService | AsyncClient], Awaitable[T]]
) -> T:
    return with_client(project, server, work) if server else with_office(project, work)


def only(target: CompiledProject | AsyncClient, crew: str | None) -> CompiledProject | AsyncClient:
    """A run that has yet to be routed needs them all."""
    return (
        target.only(crew)
        if isinstance(target, CompiledProject) and crew and crew in target.crews
        else target
    )


@contextlib.contextmanager
def session_on(target: CompiledProject | AsyncClient) -> Iterator[Session]:
    session: Session
    if isinstance(target, AsyncClient):
        session = Session()
        session.counter = session.enter(target)
    else:
        from callsheet.api.local import LocalSession

        session = LocalSession(target, common.progress)
    try:
        yield session
    finally:
        common.ignore_interrupts()
        session.close()
