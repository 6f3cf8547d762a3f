"""Starting a rollback, and waiting until it has taken over."""

import asyncio
from typing import Protocol

from callsheet.base.errors import Unavailable
from callsheet.contracts.versions import Rollback, Version


class Versioned(Protocol):
    async def versions(self) -> list[Version]: ...
    async def start_rollback(self, wanted: Rollback) -> Version: ...


async def roll_back(backend: Versioned, wanted: Rollback) -> Version:
    """Returns once the version serves alone. Raises Unavailable if it has not taken over."""
    version = await backend.start_rollback(wanted)
    while version.status == "starting":
        await asyncio.sleep(0.3)
        version = {each.id: each for each in await backend.versions()}[version.id]
    if version.status != "active":
        why = version.reason or "Another version was deployed meanwhile."
        raise Unavailable(f"{version.id} did not take over. {why}")
    return version
