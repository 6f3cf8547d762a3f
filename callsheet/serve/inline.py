"""A whole service in this process, without Ray."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator

from callsheet.actors.direct import inline_transport
from callsheet.actors.start import start_actors
from callsheet.base.errors import Unavailable
from callsheet.base.tasks import cancel_and_wait
from callsheet.models.client import ModelClient, ModelError
from callsheet.models.embedder import embedder_of
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway.server import HttpServer
from callsheet.serve.release import ServiceStatus
from callsheet.serve.wiring import clients_for, jobs_for
from callsheet.store.connection import Address
from callsheet.store.maintenance import GENERATION, GENERATION_SECONDS
from callsheet.store.store import Store

_DRAIN_SECONDS = 60


@contextlib.asynccontextmanager
async def inline_service(
    compiled: CompiledProject, address: Address, listening: socket.socket
) -> AsyncIterator[None]:
    """`listening` stays open afterwards, so that callers wait there for the next release."""
    generation, clients = secrets.token_hex(4), clients_for(compiled.models)
    async with contextlib.AsyncExitStack() as exits:
        store = await exits.enter_async_context(Store(address, patience=3))
        await store.maintenance.hold(GENERATION, generation, GENERATION_SECONDS, force=True)
        exits.push_async_callback(_step_down, store, generation)
        transport = await exits.enter_async_context(inline_transport(address, _DRAIN_SECONDS))
        jobs = jobs_for(compiled, serving=True)
        await start_actors(transport, compiled, clients, generation=generation, jobs=jobs)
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
    store: Store, generation: str, actors: dict[str, int], hosted: dict[str, ModelClient]
) -> None:
    while True:
        await asyncio.sleep(1)
        with contextlib.suppress(Unavailable):
            if await store.maintenance.hold(GENERATION, generation, GENERATION_SECONDS):
                await (await _status(actors, hosted)).publish(store)


async def _step_down(store: Store, generation: str) -> None:
    with contextlib.suppress(Unavailable):
        await ServiceStatus.withdraw(store, generation)
