"""A service as one Ray Serve application: gateways, and the supervisor of everything else."""

import asyncio
import time
from pathlib import Path
from typing import Any

from ray import serve

from callsheet.actors.on_ray import WorkerConfig
from callsheet.base.errors import Unavailable
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.roles.settings import Choices
from callsheet.serve import applications, bundle
from callsheet.serve.models import QUIET, start_serve
from callsheet.serve.pools import DRAIN_SECONDS, HEAD
from callsheet.serve.release import Release
from callsheet.serve.rollout import roll_out
from callsheet.serve.supervisor import Supervisor
from callsheet.store.local import outside_address
from callsheet.store.store import Store


class Gateway:
    """Listens by itself, since Serve's proxy is slow and its other ingresses open more ports."""

    async def __init__(self, release: Release, config: WorkerConfig, supervisor: Any) -> None:  # type: ignore[misc]
        from callsheet.serve.gateway.server import open_gateway  # No other process needs it.

        # Runs of a new release must not be accepted while only the old one's tools are there.
        # A Serve config updates its application in place, so the old supervisor may answer.
        while await supervisor.release.remote() != release.digest:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        self._server = open_gateway(release, config, await supervisor.applications.remote())

    async def check_health(self) -> None:
        if self._server.serving.done():
            raise Unavailable("The HTTP server has stopped.")

    async def __del__(self) -> None:
        if hasattr(self, "_server"):
            await self._server.close(linger=1)


def application(release: Release, config: WorkerConfig) -> Any:
    """Both run on the head, the one node whose address is known and that is never scaled down."""
    common: dict[str, Any] = {
        "ray_actor_options": {"num_cpus": 0, "resources": {HEAD: 0.001}},
        "logging_config": QUIET,
        "max_constructor_retry_count": 3,
        "max_surge_percent": 100,
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,
        "graceful_shutdown_timeout_s": 2 * DRAIN_SECONDS + 15,
    }
    supervisor: Any = serve.deployment(**common)(Supervisor)
    gateway: Any = serve.deployment(num_replicas=release.settings.service.gateways, **common)(
        Gateway
    )
    return gateway.bind(release, config, supervisor.bind(release, config, start))


def start(release: Release, config: WorkerConfig) -> None:
    target = serve.RunTarget(application(release, config), release.application, route_prefix=None)
    serve.run_many(
        [target], wait_for_ingress_deployment_creation=False, wait_for_applications_running=False
    )


async def launch(store: Store, release: Release, config: WorkerConfig) -> None:
    """Start the service, or roll it over, to a release that has begun its rollout."""
    await asyncio.to_thread(start_serve)
    await roll_out(store, release, config, start)


def stop(project: str) -> None:
    """Returns once writes have finished and the runs are back in the queue."""
    while running := applications.services(statuses := applications.applications_of(project)):
        applications.delete(running, statuses)
        time.sleep(0.1)


def build(arguments: dict[str, Any]) -> Any:
    """For a Serve config, as KubeRay has: `project` is a folder on the node that builds."""
    root = Path(arguments["project"]).resolve()
    compiled = check(read_folder(root, Choices(model=arguments.get("model")))).unwrap()
    files = bundle.pack(root, compiled)
    if not (address := outside_address(compiled.settings)):
        raise Unavailable("The cluster lacks CALLSHEET_REDIS_URL or CALLSHEET_CHAIN_KEY.")
    where = {"host": arguments.get("host", "0.0.0.0"), "port": arguments.get("port", 8000)}
    release = Release.of(compiled, bundle=bundle.name_of(files), **where)

    async def begin() -> Release:
        async with Store(address) as store:
            await store.require_own_key()
            await store.require_own_project(release.settings)
            return await release.begin(store, "Serve config", "config")

    begun = asyncio.run(begin())
    bundle.put(address, files)
    return application(begun, WorkerConfig(release.settings))
