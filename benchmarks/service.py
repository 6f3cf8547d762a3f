"""A `callsheet serve` of the benchmarks' own, and what its processes use."""

import contextlib
import secrets

import psutil

from tests.cluster import free_port, healthy
from tests.commands import Command
from tests.model_server import eventually


@contextlib.contextmanager
def served(folder):
    port, key = free_port(), secrets.token_hex(16)
    command = Command("serve", folder, "--port", port, env={"CALLSHEET_API_KEY": key})
    command.url, command.key = f"http://127.0.0.1:{port}", key
    try:
        eventually(lambda: healthy(command.url), seconds=120)
        yield command
    finally:
        command.process.terminate()
        command.finish()


def megabytes(command):
    """The private memory of the gateway, the role actors and Redis, by name."""
    found = {}
    for process in command.processes():
        with contextlib.suppress(psutil.Error):
            title = process.cmdline()[0]
            for name in ("Gateway", "Runner", "Planner", "Executor", "Auditor", "valkey", "redis"):
                if name in title:
                    found[name] = found.get(name, 0) + round(process.memory_full_info().uss / 1e6)
    return dict(sorted(found.items()))
