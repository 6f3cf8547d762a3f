"""`/metrics`: the whole cluster's figures, which all actors keep in Redis."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.runs import ENDED, ServiceHealth
from callsheet.engine import measures
from callsheet.engine.measures import BUCKETS, COUNTERS, HISTOGRAMS
from callsheet.engine.verdicts import decision_of
from callsheet.roles.definition import Blueprint
from callsheet.serve.release import ROSTER, Roster
from callsheet.store.store import Store


async def read_roster(store: Store) -> Roster:
    if stored := await store.duties.holder(ROSTER):
        return Roster.model_validate_json(stored)
    return Roster(actors={}, replicas={}, trouble="No supervisor is on duty.")


async def read_health(store: Store, blueprint: Blueprint) -> ServiceHealth:
    crews = blueprint.crews.values()
    named = {name for crew in crews for name, each in crew.tools.items() if each.parameters}
    names = sorted(named.difference(BUILT_IN))
    return ServiceHealth(
        runs=await store.queue.depths(),
        tools=await asyncio.gather(*map(store.health.of, names)),
        frozen=await store.alerts.frozen(),
        alerts=await store.alerts.latest(),
        **dict(await read_roster(store)),
    )


async def exposition(store: Store, blueprint: Blueprint) -> bytes:
    stored, health = await store.duties.counts(), await read_health(store, blueprint)
    return generate_latest(_Figures(_counts(stored, blueprint), health, blueprint))


def _counts(stored: dict[bytes, float], blueprint: Blueprint) -> dict[tuple[Any, ...], float]:
    """Those that alerts rest on start at 0, since Prometheus sees no increase in a first value."""
    counts: dict[tuple[Any, ...], float] = defaultdict(float)
    for crew in blueprint.crews:
        counts |= {("runs", crew, status): 0 for status in sorted(ENDED)}
        counts |= {("alerts", crew, reason): 0 for reason in ("fallbacks", "security")}
        counts["waits", crew, "in_doubt"] = 0
    for name, value in stored.items():
        match parts := tuple(json.loads(name)):
            case (measures.EVENTS, event, verdict):
                counts["transitions", event] += value
                if decision := decision_of(event, verdict):
                    counts["decisions", *decision] += value
            case _:
                counts[parts] += value
    return counts


class _Figures(Collector):
    def __init__(
        self, counts: dict[tuple[Any, ...], float], health: ServiceHealth, blueprint: Blueprint
    ) -> None:
        self._series, self._ready = counts.items(), not health.trouble
        breakers = {each.name: int(each.breaker != "closed") for each in health.tools}
        frozen = {name: int(name in health.frozen) for name in blueprint.crews}
        self._gauges = {
            "unfinished_runs": (
                "Runs by state. `queued` is the queue's depth.",
                "status",
                health.runs,
            ),
            "actors": ("Actors that are up.", "pool", health.actors),
            "actor_coroutines": ("Coroutines in those actors.", "pool", health.coroutines),
            "model_replicas": ("Replicas that are running.", "model", health.replicas),
            "breaker_open": ("1 while a tool is not being called.", "tool", breakers),
            "crew_frozen": ("1 while a crew takes no new runs.", "crew", frozen),
        }

    def _of(self, name: str) -> list[tuple[tuple[Any, ...], float]]:
        return [(parts[1:], value) for parts, value in self._series if parts[0] == name]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("callsheet_ready", "1 while a run can be served.", self._ready)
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
