"""The real actors and the real store, in one process and without Ray."""

import atexit
import contextlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Mapping
from functools import cache
from pathlib import Path

from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.governor import MemoryGovernor
from callsheet.actors.mailbox import Handler, Link, Mailbox, Pool
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.api.project import Project, Runs
from callsheet.api.session import Session
from callsheet.models.client import ModelClient
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject
from callsheet.service.local import Desk
from callsheet.service.runs import prepare
from callsheet.store.connection import Address
from callsheet.store.local import local_server
from callsheet.store.store import Store

Models = ModelClient | Mapping[str, ModelClient]


@cache
def _scratch_server() -> str:
    """One Redis for the whole process. It keeps nothing, and is never the project's own."""
    stack = contextlib.ExitStack()
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="callsheet-"))
    atexit.register(stack.close)
    return stack.enter_context(local_server(Path(folder), lambda _: None, durable=False))


def scratch_address() -> Address:
    return Address(_scratch_server(), f"test-{secrets.token_hex(6)}", secrets.token_bytes(32))


def pool_of(handler: Handler) -> Pool:
    return Pool([Link(Mailbox(handler).exchange)])


@contextlib.asynccontextmanager
async def in_process_pools(
    store: Store, compiled: CompiledProject, model: Models
) -> AsyncIterator[dict[str, Pool]]:
    await prepare(store, compiled)
    models = compiled.settings.models
    clients = model if isinstance(model, Mapping) else dict.fromkeys(models, model)
    name = compiled.settings.memory.embedder
    embedder = (
        Embedder(models[name], model[name])
        if isinstance(model, Mapping) and name and name in model
        else None
    )
    planner, executor = (
        Planner(store, models, clients, backoff=0),
        ToolExecutor(store, compiled, backoff=0),
    )
    try:
        yield {
            "planner": pool_of(planner),
            "executor": pool_of(executor),
            "auditor": pool_of(Auditor(store)),
            "governor": pool_of(MemoryGovernor(store, compiled.settings.memory, embedder)),
        }
    finally:
        await planner.close()
        await executor.close()


@contextlib.asynccontextmanager
async def _desk(address: Address, compiled: CompiledProject, model: Models) -> AsyncIterator[Desk]:
    async with (
        Store(address) as store,
        in_process_pools(store, compiled, model) as pools,
    ):
        runner = Runner(store, pools)
        try:
            yield Desk(store, compiled, pool_of(runner))
        finally:
            await runner.close()


class Runtime(Runs):
    """Runs a project's crews with `model` in place of its models, or one for each by name.

    Tools run in this process, so a test can patch them and see what they did. Each runtime
    starts with no runs, no `once_per` keys and no memory.
    """

    def __init__(self, project: Project | str | os.PathLike[str], model: Models) -> None:
        super().__init__(
            (project if isinstance(project, Project) else Project.load(project)).compiled
        )
        self._model = model

    def _open(self) -> Session:
        address, session = scratch_address(), Session()
        session.counter = session.enter(_desk(address, self.compiled, self._model))
        return session
