"""The real actors and the real store, in one process and without Ray."""

import atexit
import contextlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from callsheet.actors.direct import DirectLink, DirectTransport
from callsheet.actors.mailbox import BatchingLink, Handler, Link, Mailbox, Pool
from callsheet.actors.start import start_actors
from callsheet.api.handle import BackendThread
from callsheet.api.loop import LoopThread
from callsheet.api.project import BaseProject, Project
from callsheet.models.client import ModelClient
from callsheet.models.local.inline import InlineModel
from callsheet.models.local.weights import model_folder
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.roles.settings import ModelSpec
from callsheet.service.local import LocalBackend, local_person
from callsheet.service.prepare import prepare
from callsheet.store.local import SQLITE, local_server
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store

Models = ModelClient | Mapping[str, ModelClient]


@cache
def _scratch_server() -> tuple[str, str]:
    """One Redis for the whole process. It keeps nothing, and is never the project's own."""
    stack = contextlib.ExitStack()
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="callsheet-"))
    atexit.register(stack.close)
    return stack.enter_context(local_server(Path(folder), lambda _: None, durable=False)), folder


@cache
def _embedder(source: str) -> ModelClient:
    """Examples are matched for real, since where a message goes is what a test would check."""
    return InlineModel(ModelSpec(source=source, engine="embedding"))


def scratch_address() -> Address:
    (url, folder), name = _scratch_server(), f"test-{secrets.token_hex(6)}"
    return Address(url, name, secrets.token_bytes(32), index=f"{SQLITE}{folder}/{name}.db")


def mailbox_link(_: str, handler: Handler) -> Link:
    """What a message goes through on Ray, without the process in between."""
    return BatchingLink(Mailbox(handler).exchange)


def pool_of(handler: Handler) -> Pool:
    return Pool([mailbox_link("", handler)])


@contextlib.asynccontextmanager
async def in_process_pools(
    store: Store,
    compiled: CompiledProject,
    model: Models,
    link: Callable[[str, Handler], Link] = mailbox_link,
) -> AsyncIterator[dict[str, Pool]]:
    await prepare(store, compiled)
    settings = compiled.settings
    chat = settings.models.keys() - {settings.memory.embedder, *settings.routing.embedders}
    models = model if isinstance(model, Mapping) else dict.fromkeys(chat, model)
    clients = {name: partial(models.__getitem__, name) for name in models}
    for name in settings.routing.embedders if compiled.routes_by_examples else ():
        if name not in clients and (source := settings.models[name].source):
            clients[name] = partial(_embedder, model_folder(source, compiled.root, print))
    async with DirectTransport(store, link) as transport:
        await start_actors(transport, compiled, clients, backoff=0)
        yield transport.pools


def as_scripted(compiled: CompiledProject, model: Models) -> CompiledProject:
    """A script has a line for each step, so a test's model is asked for the forced ones too."""

    def skips(name: str) -> bool:
        return getattr(
            model.get(name) if isinstance(model, Mapping) else model, "skip_forced", False
        )

    def scripted(crew: Definition) -> Definition:
        models = {
            name: policy.model_copy(update={"skip_forced": skips(name)})
            for name, policy in crew.models.items()
        }
        children = {name: scripted(each).text for name, each in crew.child_crews.items()}
        return crew.rebuilt(models=models, children=children)

    return replace(compiled, crews={name: scripted(each) for name, each in compiled.crews.items()})


class Runtime(BaseProject):
    """Runs a project's crews with `model` in place of its models, or one for each by name.

    Tools run in this process, so a test can patch them and see what they did. Each runtime
    starts with no runs, no `once_per` keys and no memory.
    """

    def __init__(
        self, project: Project | str | os.PathLike[str], model: Models | None = None
    ) -> None:
        model = {} if model is None else model
        loaded = project if isinstance(project, Project) else Project.load(project)
        super().__init__(as_scripted(loaded.compiled, model))
        self._model = model

    def _open(self, ray: bool) -> BackendThread[LocalBackend]:
        address, loop = scratch_address(), LoopThread()
        try:
            store = loop.enter(Store(address))
            pools = loop.enter(in_process_pools(store, self.compiled, self._model, DirectLink))
        except BaseException:
            loop.close()
            raise
        backend = LocalBackend(store, self.compiled, person=local_person(), runners=pools["runner"])
        return BackendThread(loop, backend)
