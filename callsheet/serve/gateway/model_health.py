"""Whether models answer: by their last calls and, for a `url`, by connecting to its servers.

No request is sent, since that would keep awake a server that scales to zero.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache

from yarl import URL

from callsheet.base.net import proxy_for
from callsheet.contracts.runs import ModelHealth
from callsheet.roles.definition import Definition, fallbacks
from callsheet.roles.settings import ModelSpec
from callsheet.store.store import Store

PROBE_SECONDS = 2
_DOWN_FROM = 3  # Failed calls in a row.


async def _connects(url: str) -> bool:
    if proxy_for(url):  # Then only calls can tell.
        return True
    address = URL(url)
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            _, writer = await asyncio.open_connection(address.raw_host, address.port)
    except OSError:
        return False
    writer.close()
    return True


@lru_cache(1024)
def _probe(url: str, loop: asyncio.AbstractEventLoop, period: float) -> asyncio.Task[bool]:
    """One in each period, however many ask: `/healthz` takes no key."""
    return loop.create_task(_connects(url))


async def read_models(
    store: Store, models: Mapping[str, ModelSpec], replicas: Mapping[str, int]
) -> list[ModelHealth]:
    return await asyncio.gather(*(_read(store, x, models[x], replicas) for x in sorted(models)))


async def _read(
    store: Store, name: str, model: ModelSpec, replicas: Mapping[str, int]
) -> ModelHealth:
    loop, period = asyncio.get_running_loop(), time.monotonic() // PROBE_SECONDS
    probes = [_probe(url, loop, period) for url in model.urls if model.url]
    health = await store.model_load.health(name, model.servers)
    lost = [await asyncio.shield(each) for each in probes].count(False)
    if probes and lost == len(probes):
        up, trouble = False, "Its server cannot be reached."
    elif health.failures >= _DOWN_FROM:
        up, trouble = False, f"Its last {health.failures} calls failed."
    elif replicas.get(name) == 0 and model.replicas.min:
        up, trouble = False, "No replica is running."
    elif lost:
        up, trouble = True, f"{lost} of its {len(probes)} servers cannot be reached."
    else:
        return health
    return health.model_copy(update={"up": up, "trouble": trouble})


def trouble_of(
    crews: Iterable[Definition], models: dict[str, ModelSpec], health: Iterable[ModelHealth]
) -> str | None:
    """Why no run can be served, if each crew needs a model that is down with all its fallbacks."""
    down = {each.name for each in health if not each.up}

    def is_stopped(crew: Definition) -> bool:
        spares = {each.fallback for each in crew.models.values()}
        chains = (fallbacks(models, name) for name in crew.models if name not in spares)
        return any(chain and chain.keys() <= down for chain in chains)

    stopped = down and all(map(is_stopped, crews))
    return "A model that every crew needs is down." if stopped else None
