"""A service as one Ray Serve application: gateways, and the supervisor of everything else."""

import asyncio
import socket
import time
from pathlib import Path
from typing import Any

import uvicorn
from ray import serve

from callsheet.actors.on_ray import Posting, collect_seldom
from callsheet.base.errors import Unavailable, last_line
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.roles.settings import Choices
from callsheet.serve import bundle
from callsheet.serve.gateway.app import create_app
from callsheet.serve.hiring import embedder_of
from callsheet.serve.models import QUIET, start_serve
from callsheet.serve.pools import FINISH_SECONDS, HEAD
from callsheet.serve.release import Release
from callsheet.serve.supervisor import Supervisor
from callsheet.store.local import outside_address

_DRAIN_SECONDS = 30


def listener(host: str, port: int, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096, reuse_port=shared)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


class Gateway:
    """Listens by itself, since Serve's proxy is slow and its other ingresses open more ports.

    Replicas share the port, so during a redeploy the new one listens before the old one stops.
    """

    async def __init__(self, release: Release, posting: Posting, supervisor: Any) -> None:  # type: ignore[misc]
        # Runs of a new release must not be accepted while only the old one's tools are there.
        while await supervisor.release.remote() != release.digest:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        self._closing = asyncio.Event()
        store = posting.take_up(patience=3)
        embedder = embedder_of(release.settings, await supervisor.applications.remote())
        app = create_app(store, release.compiled, self._closing, embedder)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            backlog=4096,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        self._server = uvicorn.Server(config)
        sockets = [listener(release.host, release.port, shared=True)]
        self._serving = asyncio.create_task(self._server.serve(sockets))
        collect_seldom()

    async def check_health(self) -> None:
        if self._serving.done():
            raise Unavailable("The HTTP server has stopped.")

    async def __del__(self) -> None:
        if hasattr(self, "_serving"):
            self._server.should_exit = True
            self._closing.set()
            await self._serving


def application(release: Release, posting: Posting) -> Any:
    """Both run on the head, the one node whose address is known and that is never scaled down."""
    common: dict[str, Any] = {
        "ray_actor_options": {"num_cpus": 0, "resources": {HEAD: 0.001}},
        "logging_config": QUIET,
        "max_constructor_retry_count": 3,
        "max_surge_percent": 100,
        "health_check_period_s": 2,
        "graceful_shutdown_wait_loop_s": 0.1,
        "graceful_shutdown_timeout_s": 2 * FINISH_SECONDS + 15,
    }
    supervisor: Any = serve.deployment(**common)(Supervisor)
    gateway: Any = serve.deployment(num_replicas=release.settings.service.gateways, **common)(
        Gateway
    )
    return gateway.bind(release, posting, supervisor.bind(release, posting))


def launch(release: Release, posting: Posting) -> None:
    """Start the service, or roll it over to a new release, and wait until it listens."""
    start_serve()
    target = serve.RunTarget(application(release, posting), release.application, route_prefix=None)
    try:
        serve.run_many([target])
    except RuntimeError as error:
        status = serve.status().applications.get(release.application)
        said = [each.message for each in status.deployments.values()] if status else []
        raise Unavailable(
            f"The service did not start: {last_line(max(said, key=len, default=error))}"
        ) from None


def stop(release: Release) -> None:
    """Returns once writes have finished and the runs are back in the queue."""
    serve.delete(release.application, _blocking=False)
    while release.application in serve.status().applications:
        time.sleep(0.1)


def build(arguments: dict[str, Any]) -> Any:
    """For a Serve config, as KubeRay has: `project` is a folder on the node that builds."""
    root = Path(arguments["project"]).resolve()
    compiled, files = (
        check(read_folder(root, Choices(model=arguments.get("model")))).unwrap(),
        bundle.pack(root),
    )
    if not (address := outside_address(compiled.settings)):
        raise Unavailable("The cluster lacks CALLSHEET_REDIS_URL or CALLSHEET_CHAIN_KEY.")
    bundle.put(address, files)
    where = {"host": arguments.get("host", "0.0.0.0"), "port": arguments.get("port", 8000)}
    release = Release.of(compiled, bundle=bundle.name_of(files), **where)
    return application(release, Posting(release.settings))
