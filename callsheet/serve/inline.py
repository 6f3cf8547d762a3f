"""A whole service in this process, without Ray."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import replace

from callsheet.actors.direct import inline_transport
from callsheet.actors.start import start_actors
from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.models.client import ModelClient, ModelError
from callsheet.models.embedder import embedder_of
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway.server import HttpServer
from callsheet.serve.generation import Generation
from callsheet.serve.release import Release, ServiceStatus
from callsheet.serve.wiring import clients_for, jobs_for
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from callsheet.store.versions import History

_DRAIN_SECONDS = 60


@contextlib.asynccontextmanager
async def inline_service(
    compiled: CompiledProject, release: Release, address: Address, listening: socket.socket
) -> AsyncIterator[None]:
    """`listening` stays open afterwards, so that callers wait there for the next release."""
    compiled, clients = replace(compiled, version=release.version), clients_for(compiled.models)

    def take_over(history: History) -> None:
        history.complete(release.rollout)
        history.note(release.rollout, alone=True)

    async with contextlib.AsyncExitStack() as exits:
        store = await exits.enter_async_context(Store(address, patience=3))
        generation = Generation(store, release)
        await store.versions.change(take_over)
        await generation.hold_queue()
        exits.push_async_callback(_step_down, generation)
        transport = await exits.enter_async_context(inline_transport(address, _DRAIN_SECONDS))
        jobs = jobs_for(compiled, serving=True)
        await start_actors(transport, compiled, clients, generation=generation.name, jobs=jobs)
        hosted = {name: clients[name]() for name, each in compiled.models.items() if each.hosted}
        actors = dict.fromkeys(transport.actors, 1)
        await (await _status(actors, hosted)).publish(store)
        reporting = asyncio.create_task(_keep_reporting(store, generation, actors, hosted))
        exits.push_async_callback(cancel_and_wait, reporting)
        if embedder := embedder_of(compiled.settings, clients):
            exits.push_async_callback(embedder.client.close)
        exits.push_async_callback(HttpServer(store, compiled, embedder, listening.dup()).close)
        yield


async def _status(actors: dict[str, int], hosted: dict[str, ModelClient]) -> ServiceStatus:
    replicas, trouble, causes = dict.fromkeys(hosted, 0), [], []
    for name, model in hosted.items():
        try:
            replicas[name] = int(await model.ready())
        except ModelError as error:
            trouble.append(f"The model '{name}' failed to load.")
            causes.append(f"{name}: {error.detail}")
    return ServiceStatus(
        actors=actors, replicas=replicas, trouble=" ".join(trouble) or None, cause=" ".join(causes)
    )


async def _keep_reporting(
    store: Store, generation: Generation, actors: dict[str, int], hosted: dict[str, ModelClient]
) -> None:
    while True:
        await asyncio.sleep(1)
        with contextlib.suppress(Unavailable):
            await generation.register()
            if await generation.hold_queue():
                await (await _status(actors, hosted)).publish(store)
                generation.clear_if_due(await store.versions.history())


async def _step_down(generation: Generation) -> None:
    with contextlib.suppress(Unavailable):
        await generation.withdraw()
