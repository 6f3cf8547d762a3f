"""The one place where the five actors are built, whichever transport carries their messages."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

from callsheet.actors.auditor import Auditor
from callsheet.actors.executor import ToolExecutor
from callsheet.actors.mailbox import Handler, Pool
from callsheet.actors.planner import Planner
from callsheet.actors.runner import Runner
from callsheet.base.tasks import cancel_and_wait
from callsheet.models.client import ModelClient
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Settings
from callsheet.roles.successors import Successors
from callsheet.store.redis.connection import Address
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.store import Store
from callsheet.tools.toolbox import Toolbox

KINDS = ("executor", "planner", "auditor", "governor", "runner")
Clients = Mapping[str, Callable[[], ModelClient]]
LoadTools = Callable[[Address], CompiledProject]
Job = Callable[[Store], Coroutine[Any, Any, None]]


class Host(NamedTuple):
    """What an actor finds where it runs. It leaves its clean-up in `exits`."""

    store: Store
    pools: Mapping[str, Pool]
    exits: AsyncExitStack


Build = Callable[[Host], Handler]


class Transport(Protocol):
    async def start(self, builds: Mapping[str, Build]) -> None:
        """Run actors of each kind, and return once they answer. A build may be pickled."""


async def start_actors(
    transport: Transport,
    compiled: CompiledProject,
    clients: Clients,
    *,
    load_tools: LoadTools | None = None,
    generation: str | None = None,
    jobs: Sequence[Job] = (),
    backoff: float = 0.5,
) -> None:
    """With a `generation`, runners work the queue. Without, only on the runs that they are given.

    `load_tools` is for executors in other processes, whose workers run the tools.
    `jobs` run beside the auditor.
    """
    settings = compiled.settings
    builds: dict[str, Build] = {
        "executor": partial(
            _executor, load_tools or compiled, compiled.version or generation, backoff
        ),
        "planner": partial(_planner, settings, clients, Successors.of(compiled), backoff),
        "auditor": partial(_auditor, jobs),
        "governor": partial(_governor, settings, clients),
        "runner": partial(_runner, settings, generation),  # Last, since it calls the others.
    }
    if not compiled.needs_governor:
        del builds["governor"]
    await transport.start(builds)


def _executor(
    tools: LoadTools | CompiledProject, version: str | None, backoff: float, host: Host
) -> Handler:
    toolbox = tools if isinstance(tools, CompiledProject) else _workers(tools, version, host)
    executor = ToolExecutor(host.store, toolbox, backoff)
    host.exits.push_async_callback(executor.close)
    return executor


def _workers(load_tools: LoadTools, version: str | None, host: Host) -> Toolbox:
    """Only a service has other executors to tell of an offence, and a next tenant to expect."""
    from callsheet.tools.workers.offences import OFFENCES
    from callsheet.tools.workers.pool import Workers

    offences = ExpiringSet(host.store, OFFENCES, version or secrets.token_hex(8))
    workers = Workers(partial(load_tools, host.store.address), offences, spare=bool(version))
    host.exits.push_async_callback(workers.close)
    host.exits.push_async_callback(cancel_and_wait, asyncio.create_task(offences.follow()))
    return workers.toolbox


def _planner(
    settings: Settings, clients: Clients, successors: Successors, backoff: float, host: Host
) -> Handler:
    made = {name: make() for name, make in clients.items()}
    planner = Planner(host.store, settings.models, made, backoff, successors)
    host.exits.push_async_callback(planner.close)
    return planner


def _auditor(jobs: Sequence[Job], host: Host) -> Handler:
    for job in jobs:
        host.exits.push_async_callback(cancel_and_wait, asyncio.create_task(job(host.store)))
    return Auditor(host.store)


def _governor(settings: Settings, clients: Clients, host: Host) -> Handler:
    from callsheet.actors.governor import MemoryGovernor  # It alone needs NumPy.
    from callsheet.models.embedder import embedder_of

    embedder, routing = embedder_of(settings, clients), settings.routing.embedders
    for_examples = [each for name in routing if (each := embedder_of(settings, clients, name))]
    for each in filter(None, [embedder, *for_examples]):
        host.exits.push_async_callback(each.client.close)
    return MemoryGovernor(host.store, settings.memory, embedder, for_examples)


def _runner(settings: Settings, generation: str | None, host: Host) -> Handler:
    hears = settings.webhook.hears if settings.webhook else ()
    runner = Runner(host.store, host.pools, hears, settings.models)
    if generation:
        runner.work_the_queue(settings.service.runs_per_runner, generation)
    host.exits.push_async_callback(runner.close)
    return runner
