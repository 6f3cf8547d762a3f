"""The gateways on worker nodes, which outlive the head. Serve keeps the head's own."""

import asyncio
import logging
import secrets
from collections.abc import Coroutine, Mapping
from typing import Any

import ray
from ray.exceptions import RayError

from callsheet.actors.on_ray import NAMESPACE, Handle, WorkerConfig
from callsheet.base.errors import last_line
from callsheet.serve.pools import stop_actor
from callsheet.serve.release import Release

_START_SECONDS = 60
_log = logging.getLogger(__name__)


class GatewayActor:
    def __init__(self, release: Release, config: WorkerConfig, hosted: Mapping[str, str]) -> None:
        from callsheet.serve.gateway.server import open_gateway  # The supervisor has no need.

        self._server = open_gateway(release, config, hosted)

    async def started(self) -> None:
        """It answers once it listens."""

    async def drain(self, seconds: float) -> None:
        await self._server.close(linger=1)


class WorkerGateways:
    """They follow the role actors, so they keep no node from scaling down.

    Serve cannot place them: with `max_replicas_per_node`, a replica that has lost its node would
    take any other, a GPU's too, and their number would be fixed when the service is deployed.
    """

    def __init__(self, release: Release, config: WorkerConfig, generation: str) -> None:
        self._release, self._config, self._generation = release, config, generation
        self._by_node: dict[str, list[Handle]] = {}
        self._changes: set[asyncio.Task[None]] = set()

    def place(self, nodes: set[str], hosted: Mapping[str, str]) -> None:
        """On each of `nodes` but this one, the head, and on no other."""
        wanted = nodes - {ray.get_runtime_context().get_node_id()}
        for node in self._by_node.keys() - wanted:
            for handle in self._by_node.pop(node):
                self._begin(stop_actor(handle))
        for node in wanted - self._by_node.keys():
            count = self._release.settings.service.gateways
            self._by_node[node] = [self._spawn(node, hosted) for _ in range(count)]

    def _spawn(self, node: str, hosted: Mapping[str, str]) -> Handle:
        project = self._release.settings.name
        actor: Any = ray.remote(max_restarts=-1, num_cpus=0)(GatewayActor)
        handle = actor.options(
            # Named and detached as role actors are, so that it is swept with its generation.
            name=f"{project}.{self._generation}.gateway.{secrets.token_hex(4)}",
            namespace=NAMESPACE,
            lifetime="detached",
            label_selector={"ray.io/node-id": node},
        ).remote(self._release, self._config, hosted)
        self._begin(_await_start(handle, node))
        return handle

    def _begin(self, change: Coroutine[Any, Any, None]) -> None:
        self._changes.add(task := asyncio.create_task(change))
        task.add_done_callback(self._changes.discard)

    async def settled(self) -> None:
        if self._changes:
            await asyncio.wait(self._changes, timeout=_START_SECONDS)

    async def stop(self) -> None:
        self.place(set(), {})
        await self.settled()


async def _await_start(handle: Handle, node: str) -> None:
    """A worker cannot listen on an address of the head's. The service goes on without it."""
    try:
        await handle.started.remote()
    except RayError as error:
        _log.warning("The node %s has no gateway: %s", node, last_line(error))
