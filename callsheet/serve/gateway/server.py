"""The HTTP server in front of the gateway's routes."""

import asyncio
import socket

import uvicorn

from callsheet.base.errors import Unavailable
from callsheet.models.embedder import Embedder
from callsheet.roles.definition import CompiledProject
from callsheet.serve.gateway.app import create_app
from callsheet.store.store import Store

_DRAIN_SECONDS = 30


def listener(host: str, port: int, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        made = socket.create_server((host, port), family=family, backlog=4096, reuse_port=shared)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # Connections inherit it. Without it, a small write can wait 40 ms for the one before.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


class HttpServer:
    def __init__(
        self,
        store: Store,
        compiled: CompiledProject,
        embedder: Embedder | None,
        listening: socket.socket,
    ) -> None:
        self._closing = asyncio.Event()
        config = uvicorn.Config(
            create_app(store, compiled, self._closing, embedder),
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
        self.serving = asyncio.create_task(self._server.serve([listening]))

    async def close(self) -> None:
        self._server.should_exit = True
        self._closing.set()
        await self.serving
