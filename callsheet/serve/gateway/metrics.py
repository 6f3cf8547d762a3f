"""`/metrics`: the whole cluster's figures, which all actors keep in Redis."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from callsheet.contracts.runs import ServiceHealth
from callsheet.engine.measures import BUCKETS, COUNTERS, HISTOGRAMS
from callsheet.roles.definition import Blueprint
from callsheet.serve.release import ROSTER, Roster
from callsheet.store.store import Store


async def read_roster(store: Store) -> Roster:
    if stored := await store.duties.holder(ROSTER):
        return Roster.model_validate_json(stored)
    return Roster(actors={}, replicas={}, trouble="No supervisor is on duty.")


async def read_health(store: Store, blueprint: Blueprint) -> ServiceHealth:
    crews = blueprint.crews.values()
    names = sorted({name for crew in crews for name, each in crew.tools.items() if each.parameters})
    return ServiceHealth(
        runs=await store.queue.depths(),
        tools=await asyncio.gather(*map(store.health.of, names)),
        frozen=await store.alerts.frozen(),
        alerts=await store.alerts.latest(),
        **dict(await read_roster(store)),
    )


async def exposition(store: Store) -> bytes:
    figures = _Figures(
        await store.duties.counts(), await store.queue.depths(), await read_roster(store)
    )
    return generate_latest(figures)


class _Figures(Collector):
    def __init__(self, counts: dict[bytes, float], depths: dict[str, int], roster: Roster) -> None:
        self._series = [(json.loads(name), value) for name, value in counts.items()]
        self._gauges = {
            "unfinished_runs": ("Runs by state. `queued` is the queue's depth.", "status", depths),
            "actors": ("Actors that are up.", "pool", roster.actors),
            "actor_coroutines": ("Coroutines in those actors.", "pool", roster.coroutines),
            "model_replicas": ("Replicas that are running.", "model", roster.replicas),
        }

    def _of(self, name: str) -> list[tuple[list[str], float]]:
        return [(parts[1:], value) for parts, value in self._series if parts[0] == name]

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, label, values) in self._gauges.items():
            gauge = GaugeMetricFamily(f"callsheet_{name}", meaning, labels=[label])
            for key, count in values.items():
                gauge.add_metric([key], count)
            yield gauge
        for name, (meaning, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"callsheet_{name}", meaning, labels=labels)
            for keys, value in self._of(name):
                counter.add_metric(keys, value)
            yield counter
        for name, (meaning, labels) in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"callsheet_{name}", meaning, labels=labels)
            grouped: dict[tuple[str, ...], dict[str | int, float]] = defaultdict(dict)
            for keys, value in self._of(name):
                grouped[tuple(keys[:-1])][keys[-1]] = value
            for group, parts in grouped.items():
                totals = itertools.accumulate(parts.get(i, 0) for i in range(len(BUCKETS) + 1))
                bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
                histogram.add_metric(group, list(zip(bounds, totals, strict=True)), parts["sum"])
            yield histogram
