"""The HTTP server in front of the gateway's routes."""

import asyncio
import socket
from collections import Counter
from collections.abc import Awaitable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.base.process import collect_seldom
from callsheet.models.embedder import Embedder, embedder_of
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway import console
from callsheet.serve.gateway.app import create_app
from callsheet.serve.gateway.auth import AuthMiddleware
from callsheet.serve.gateway.slow_clients import BoundedProtocol
from callsheet.serve.ports import BACKLOG, listener
from callsheet.serve.release import Release
from callsheet.serve.wiring import clients_for
from callsheet.store.store import Store

if TYPE_CHECKING:
    from callsheet.actors.on_ray import WorkerConfig

_DRAIN_SECONDS = 30


def _saying_close(app: ASGIApp, closing: asyncio.Event) -> ASGIApp:
    """Or a client would send its next request on a connection that is about to be shut."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        def sending(message: Message) -> Awaitable[None]:
            if closing.is_set() and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            return send(message)

        await app(scope, receive, sending)

    return serve


class HttpServer:
    def __init__(
        self,
        store: Store,
        compiled: CompiledProject,
        embedder: Embedder | None,
        listening: socket.socket,
        drain_seconds: int = _DRAIN_SECONDS,
    ) -> None:
        self.closing = asyncio.Event()
        routes = create_app(store, compiled, self.closing)
        # Outside FastAPI's own layers, which a refusal has no need of.
        app = AuthMiddleware(routes, store, compiled, embedder, self.closing, console.file_at)
        config = uvicorn.Config(
            _saying_close(app, self.closing),
            http=partial(BoundedProtocol, Counter()),  # type: ignore[arg-type]
            log_config=None,
            access_log=False,
            proxy_headers=False,  # No route reads the client's address.
            lifespan="off",
            ws="none",
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=drain_seconds,
        )
        self._server = uvicorn.Server(config)
        self.serving = asyncio.create_task(self._server.serve([listening]))

    async def close(self, linger: float = 0) -> None:
        """It takes no more connections, and for `linger` seconds still reads from those it has."""
        for each in self._server.servers if self._server.started else ():
            each.close()
        self.closing.set()
        await asyncio.sleep(linger)
        self._server.should_exit = True
        await self.serving


def open_gateway(release: Release, config: "WorkerConfig", hosted: Mapping[str, str]) -> HttpServer:
    """Gateways share their port, so during a redeploy a new one listens before the old stops."""
    store = config.set_up(patience=3)
    # A hosted embedder that no crew needs has not been deployed.
    usable = {n: m for n, m in release.settings.models.items() if n in hosted or m.url}
    embedder = embedder_of(release.settings, clients_for(usable, hosted))
    listening = listener(release.host, release.port, shared=True)
    server = HttpServer(store, release.compiled, embedder, listening)
    collect_seldom()
    return server
