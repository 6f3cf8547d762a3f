"""The queue and the models' traffic over the last hours, in a ring of fixed size."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from callsheet.base.errors import Unavailable
from callsheet.base.values import Frozen
from callsheet.store.store import Store

EVERY_SECONDS, KEPT_SECONDS = 10, 6 * 3600
_SLOTS = KEPT_SECONDS // EVERY_SECONDS


class ModelSample(Frozen):
    admitted: int = 0
    queued: int = 0
    hit_rate: float | None = None
    queue_seconds: float | None = None


class Sample(Frozen):
    at: int
    queued: int = 0
    running: int = 0
    models: dict[str, ModelSample] = {}


async def take_sample(store: Store, servers: Mapping[str, str]) -> None:
    """`servers` are by model. Of samples from one moment, the last is kept."""
    depths, tick = await store.queue.depths(), int(time.time() // EVERY_SECONDS)
    models = await asyncio.gather(*(store.model_load.health(*each) for each in servers.items()))
    fields = set(ModelSample.model_fields)
    sample = Sample(
        at=tick * EVERY_SECONDS,
        queued=depths["queued"],
        running=depths["running"],
        models={each.name: ModelSample(**each.model_dump(include=fields)) for each in models},
    )
    text = sample.model_dump_json(exclude_defaults=True)
    await store.connection.command("HSET", store.keys.tagged("samples"), tick % _SLOTS, text)


async def keep_sampling(servers: Mapping[str, str], store: Store) -> None:
    while True:
        await asyncio.sleep(EVERY_SECONDS - time.time() % EVERY_SECONDS)
        with contextlib.suppress(Unavailable):
            await take_sample(store, servers)


async def read_samples(store: Store, seconds: int) -> list[Sample]:
    """The oldest first. There are none for the times when no service ran."""
    now = int(time.time() // EVERY_SECONDS)
    ticks = range(now - min(seconds // EVERY_SECONDS, _SLOTS - 1), now + 1)
    key = store.keys.tagged("samples")
    stored = await store.connection.command("HMGET", key, *(each % _SLOTS for each in ticks))
    samples = (Sample.model_validate_json(each) for each in stored if each)
    return [each for each in samples if each.at >= ticks[0] * EVERY_SECONDS]
