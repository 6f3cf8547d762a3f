"""`/metrics`: the whole cluster's figures, which all actors keep in Redis."""

import asyncio
import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from callsheet.base.errors import CallsheetError
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.runs import ENDED, Alert, ServiceHealth
from callsheet.contracts.storage import StorageTrouble
from callsheet.serve.gateway.auth import RequestContext
from callsheet.serve.gateway.model_health import read_models, trouble_of
from callsheet.serve.release import STATUS, ServiceStatus
from callsheet.service import indexer
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.store import Store
from callsheet.telemetry import measures
from callsheet.telemetry.measures import BUCKETS, COUNTERS, HISTOGRAMS
from callsheet.telemetry.verdicts import decision_of
from callsheet.tools.workers.offences import OFFENCES, kept_apart

_LABELS = {name: labels for name, (_, labels) in (COUNTERS | HISTOGRAMS).items()}
_MODEL_GAUGES = {
    "up": "1 while a model answers.",
    "admitted": "Runs that have a place on a replica.",
    "queued": "Runs that wait for one.",
    "admitted_tokens": "The working set of those that have.",
    "queued_tokens": "The working set of those that wait.",
    "cache_tokens": "What the replicas say that their caches hold, while they are in use.",
}


async def read_status(store: Store) -> ServiceStatus:
    if stored := await store.maintenance.holder(STATUS):
        return ServiceStatus.model_validate_json(stored)
    return ServiceStatus(actors={}, replicas={}, trouble="No supervisor is active.")


async def read_health(context: RequestContext) -> ServiceHealth:
    """With the alerts of the runs that the key reaches. The operator has every tenant's."""
    store, key = context.backend.store, context.key
    alerts = [each for each in await store.alerts.latest() if key.has_crew(each.crew)]
    if not key.is_operator:
        reached = await asyncio.gather(*(_reaches(context, each.run_id) for each in alerts))
        alerts = list(itertools.compress(alerts, reached))
    return await _health(context, alerts)


async def _reaches(context: RequestContext, run_id: str) -> bool:
    if run := await context.backend.store.catalog.summary(run_id):
        return context.key.reaches(run.tenant, run.crew)
    with contextlib.suppress(CallsheetError):  # It may have been archived early.
        return bool(await context.backend.snapshot(run_id))
    return False


async def _health(context: RequestContext, alerts: list[Alert]) -> ServiceHealth:
    store, crews = context.backend.store, context.crews.values()
    named = {name for crew in crews for name in crew.tools}
    names, frozen = sorted(named.difference(BUILT_IN)), await store.alerts.frozen()
    status = dict(await read_status(store))
    if (cause := status.pop("cause")) and context.key.is_operator:
        status["trouble"] += f" {cause}"
    models = context.compiled.models
    if context.key.crews is not None:
        models = {n: each for n, each in models.items() if any(n in x.models for x in crews)}
    found = await read_models(store, models, status["replicas"])
    status["trouble"] = status["trouble"] or trouble_of(crews, models, found)
    key, offences = context.key, ExpiringSet(store, OFFENCES, context.compiled.version or "")
    apart = kept_apart(await offences.read())
    return ServiceHealth(
        models=found,
        redis=await store.memory.health(with_cause=context.key.is_operator),
        index=await indexer.health(store, context.key.is_operator),
        runs=await store.queue.depths(),
        tools=await asyncio.gather(
            *(store.health.of(x, key.tenant, key.is_operator) for x in names)
        ),
        quarantined=sorted(apart if key.crews is None else apart & named),
        frozen={crew: why for crew, why in frozen.items() if context.key.has_crew(crew)},
        alerts=alerts,
        **status,
    )


async def exposition(context: RequestContext) -> bytes:
    """A key that is limited to crews gets no series about another crew or its tools."""
    counts = _counts(await context.backend.store.maintenance.counts(), context.crews)
    if context.key.crews is not None:
        tools = {name for crew in context.crews.values() for name in crew.tools}
        tests = {"crew": context.key.has_crew, "tool": tools.__contains__}
        counts = {
            (name, *values): count
            for (name, *values), count in counts.items()
            for labels in [dict(zip(_LABELS.get(name, ()), values, strict=False))]
            if all(test(labels[label]) for label, test in tests.items() if label in labels)
        }
    return generate_latest(_Figures(counts, await _health(context, []), context.crews))


def _counts(stored: dict[bytes, float], crews: Iterable[str]) -> dict[tuple[Any, ...], float]:
    """Those that alerts rest on start at 0, since Prometheus sees no increase in a first value."""
    counts: dict[tuple[Any, ...], float] = defaultdict(float)
    for crew in crews:
        counts |= {("runs", crew, status): 0 for status in sorted(ENDED)}
        counts |= {("alerts", crew, reason): 0 for reason in ("failures", "fallbacks", "security")}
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
        self, counts: dict[tuple[Any, ...], float], health: ServiceHealth, crews: Iterable[str]
    ) -> None:
        self._series, self._ready = counts.items(), not health.trouble
        breakers = {each.name: int(each.breaker != "closed") for each in health.tools}
        frozen = {name: int(name in health.frozen) for name in crews}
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
        if redis := health.redis:
            sizes = {"used": redis.used_bytes, "limit": redis.limit_bytes or 0}
            troubles = {each: int(each in redis.troubles) for each in get_args(StorageTrouble)}
            self._gauges["redis_bytes"] = "Its memory. A limit of 0 is unknown.", "kind", sizes
            self._gauges["redis_trouble"] = "1 while Redis or the archive has it.", "kind", troubles
        if index := health.index:
            states = {each: int(each == index.state) for each in ("ok", "building", "down", "none")}
            self._gauges["index_state"] = "1 for that of the index of runs.", "state", states
        for field, meaning in _MODEL_GAUGES.items():
            values = {each.name: getattr(each, field) or 0 for each in health.models}
            self._gauges[f"model_{field}"] = meaning, "model", values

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
