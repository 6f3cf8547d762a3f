"""The HTTP server in front of the gateway's routes."""

import asyncio
import socket
from collections import Counter
from collections.abc import Awaitable
from functools import partial

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.base.errors import Unavailable
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway import console
from callsheet.serve.gateway.app import create_app
from callsheet.serve.gateway.auth import AuthMiddleware
from callsheet.serve.gateway.slow_clients import BoundedProtocol
from callsheet.store.store import Store

_DRAIN_SECONDS = 30
_UNSENT_BYTES = 256 * 1024


def listener(host: str, port: int, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        made = socket.create_server((host, port), family=family, backlog=4096, reuse_port=shared)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # Connections inherit it. Without it, a small write can wait 40 ms for the one before.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Or the kernel would keep megabytes for each client that does not read.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return made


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
            backlog=4096,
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
