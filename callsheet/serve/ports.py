"""A gateway's port. Processes that only look at it need not import the routes."""

import contextlib
import socket
from collections.abc import Iterator

from callsheet.base.errors import Unavailable

BACKLOG = 4096
_UNSENT_BYTES = 256 * 1024


@contextlib.contextmanager
def _binding(host: str, port: int) -> Iterator[socket.AddressFamily]:
    try:
        yield socket.AF_INET6 if ":" in host else socket.AF_INET
    except OSError as error:
        raise Unavailable(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def listener(host: str, port: int, shared: bool) -> socket.socket:
    with _binding(host, port) as family:
        made = socket.create_server((host, port), family=family, backlog=BACKLOG, reuse_port=shared)
    # Connections inherit it. Without it, a small write can wait 40 ms for the one before.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Or the kernel would keep megabytes for each client that does not read.
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return made


def require_port(host: str, port: int) -> None:
    """That gateways could share it. The probe does not listen, or it would take their callers."""
    with _binding(host, port) as family, socket.socket(family) as probe:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            probe.setsockopt(socket.SOL_SOCKET, option, 1)
        probe.bind((host, port))
