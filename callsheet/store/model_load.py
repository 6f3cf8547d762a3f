"""What each runner holds of a model's replicas, as it last reported. Reports run out."""

from collections import Counter
from typing import Any

from callsheet.contracts.runs import ModelHealth
from callsheet.contracts.scheduling import Report
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired

REPORT_SECONDS = 4
_NOW = ("admitted", "queued", "admitted_tokens", "queued_tokens")


class ModelLoad:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys = connection, keys

    async def exchange(
        self, servers: str, runner: str = "", report: Report | None = None
    ) -> dict[str, Report]:
        """The other runners' reports, by runner."""
        told = report.model_dump_json(exclude_defaults=True) if report else ""
        key = self._keys.tagged("places", servers)
        others = paired(
            await self._redis.script("report", key, runner, told, REPORT_SECONDS * 1000)
        )
        return {name.decode(): Report.model_validate_json(each) for name, each in others.items()}

    async def health(self, name: str, servers: str) -> ModelHealth:
        reports, total = (await self.exchange(servers)).values(), Counter[str]()
        for each in reports:
            total.update(dict(each.traffic))
        caches = (sum(replica.tokens or 0 for replica in each.replicas) for each in reports)
        prompts, waits = total["prompt_tokens"], total["waits"]
        answered = any(x.traffic.prompt_tokens and not x.traffic.failures for x in reports)
        now: dict[str, Any] = {each: total[each] for each in _NOW}
        return ModelHealth(
            name=name,
            failures=0 if answered else total["failures"],
            cache_tokens=max(caches, default=0) or None,
            hit_rate=total["cached_tokens"] / prompts if prompts else None,
            queue_seconds=total["waited_ms"] / waits / 1000 if waits else None,
            **now,
        )
