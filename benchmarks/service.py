"""A `callsheet serve` of the benchmarks' own."""

import contextlib
import secrets
import sys

from tests.cluster import free_port, healthy
from tests.commands import Command
from tests.model_server import eventually


@contextlib.contextmanager
def served(folder, *options, python=sys.executable):
    port, key = free_port(), secrets.token_hex(16)
    command = Command(
        "serve", folder, "--port", port, *options, env={"CALLSHEET_API_KEY": key}, python=python
    )
    command.url, command.key = f"http://127.0.0.1:{port}", key
    try:
        eventually(lambda: command.process.poll() is not None or healthy(command.url), seconds=120)
        assert command.process.poll() is None, command.finish().err
        yield command
    finally:
        command.process.terminate()
        command.finish()
