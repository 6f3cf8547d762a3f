"""What a runner knows of open breakers. While none is open, it asks Redis nothing."""

import asyncio
import contextlib

from callsheet.base.errors import Unavailable
from callsheet.contracts import events as e
from callsheet.engine.nodes.task import Task
from callsheet.engine.policy.outages import sources
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.store import Store


async def news(
    store: Store, tripped: ExpiringSet, task: Task, tenant: str
) -> e.ToolsWithheld | None:
    """If other tools are down for the tenant than the task's model has been told."""
    if not ((suspects := set(tripped.current())) or task.agent.view.down):
        return None
    asked = {name: each for name, each in sources(task).items() if suspects.issuperset(each)}
    names = list({name for each in asked.values() for name in each})
    with contextlib.suppress(Unavailable):
        found = await asyncio.gather(*(store.health.is_open(name, tenant) for name in names))
        is_open = dict(zip(names, found, strict=True))
        down = [name for name, each in asked.items() if all(map(is_open.get, each))]
        if down != task.agent.view.down:
            return e.ToolsWithheld(task=task.name, tools=down)
    return None
