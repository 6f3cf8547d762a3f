"""Events from outside: who waits for them, those that are kept, and their delivery."""

import secrets
from collections.abc import Iterable
from functools import partial

from callsheet.base.errors import Conflict, Overloaded
from callsheet.base.values import digest
from callsheet.contracts import events as e
from callsheet.contracts.flows import NewEvent, SentEvent, topic_of
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, counted
from callsheet.store.redis.memory import FULL
from callsheet.store.redis.replicas import Replicas
from callsheet.store.runs.chain import Chain
from callsheet.store.runs.queue import Lease

KEPT_SECONDS = 7 * 86_400
MAX_KEPT = 100_000
BATCH_WAITS, _BATCH_BYTES = 250, 4_000_000  # For one script, during which Redis does nothing else.
_RESEND_SECONDS = 3600


def event_message(task: str) -> str:
    return f"event:{task}"


class OutsideEvents:
    def __init__(self, connection: Connection, keys: Keys, chain: Chain, replicas: Replicas):
        self._redis, self._keys, self._chain, self._replicas = connection, keys, chain, replicas

    async def send(self, tenant: str, event: NewEvent, key: str | None) -> SentEvent:
        """To every wait that is open for it, or else kept. A `key` counts once in seven days."""
        topic = topic_of(tenant, event.name, event.key)
        message = self._chain.sign_for_any(e.EventReceived(task="", topic=topic, data=event.data))
        batch = max(1, min(BATCH_WAITS, _BATCH_BYTES // len(message)))
        send = partial(
            self._redis.script,
            "send_event",
            self._keys.shard(),
            *(topic, message, secrets.token_hex(12), digest(tenant)),
            "" if event.user is None else digest(tenant, event.user),
            digest(tenant, key or secrets.token_hex(16)),
            digest(event.model_dump()),
            *(1000 * (KEPT_SECONDS if key else _RESEND_SECONDS), 1000 * KEPT_SECONDS, MAX_KEPT),
            batch,
        )
        verdict, count, *run_ids = await self._replicas.durably(send)
        if verdict == b"conflict":
            raise Conflict("That key was used for another event.", "Idempotency-Key")
        if verdict == b"full":
            raise Overloaded(f"The tenant has {MAX_KEPT:,} events that no run has waited for.")
        if verdict == b"memory":
            raise Overloaded(FULL)
        if int(count) > 1:
            await self._deliver_rest()
        runs = list(dict.fromkeys(each.decode() for each in run_ids))
        return SentEvent(waits=int(count), kept=not int(count), runs=runs)

    async def _deliver_rest(self) -> None:
        while await self._redis.script("deliver", self._keys.shard()):
            pass

    async def listen(self, lease: Lease, task: str, topic: str, until: float, on: bool) -> e.Event:
        """List a task's wait, or take it off the list. Either way, an event that is there wins."""
        arguments = (lease.run_id, lease.epoch, task, topic, int(until * 1000), int(on))
        found = await self._redis.script("listen", self._keys.shard(lease.run_id), *arguments)
        if found and (event := self._chain.open_message(lease.run_id, found)):
            return event
        return e.Listening(task=task) if on else e.EventMissed(task=task)

    async def forget(self, tenant: str, user: str, topics: Iterable[str]) -> int:
        """The kept events that name the user, and those on these topics that name nobody."""
        arguments = (digest(tenant, user), *counted(topics))
        return int(await self._redis.script("forget_events", self._keys.shard(), *arguments))
