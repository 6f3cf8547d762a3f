"""All the parts of a project's storage, over one connection."""

import os
from collections.abc import Sequence
from typing import Self

from callsheet.base.errors import Unavailable
from callsheet.base.values import shorten
from callsheet.roles.settings import Settings
from callsheet.store.alerts import Alerts
from callsheet.store.api_keys import ApiKeys
from callsheet.store.archive.archive import Archive
from callsheet.store.index.index import Index
from callsheet.store.index.removed import RemovedUsage
from callsheet.store.keys import Keys
from callsheet.store.maintenance import Maintenance
from callsheet.store.memory.conversations import Conversations
from callsheet.store.memory.facts import Facts
from callsheet.store.memory.knowledge import Knowledge
from callsheet.store.model_load import ModelLoad
from callsheet.store.outbox import Outbox
from callsheet.store.redis.connection import Address, Connection, counted
from callsheet.store.redis.memory import RedisMemory
from callsheet.store.redis.replicas import Replicas
from callsheet.store.redis.rewrite import DURABLE
from callsheet.store.redis.signals import Signals
from callsheet.store.runs.attachments import RunFiles
from callsheet.store.runs.attempts import Attempts
from callsheet.store.runs.catalog import Catalog
from callsheet.store.runs.chain import Chain
from callsheet.store.runs.journal import Journal
from callsheet.store.runs.outside_events import OutsideEvents
from callsheet.store.runs.queue import Queue
from callsheet.store.runs.secrets import RunSecrets
from callsheet.store.tools.business_keys import BusinessKeys
from callsheet.store.tools.cache import ResultCache
from callsheet.store.tools.health import ToolHealths
from callsheet.store.tools.intents import Intents
from callsheet.store.tools.keyed_tools import KeyedTools
from callsheet.store.tools.payments import Payments
from callsheet.store.versions import Versions


class Store:
    def __init__(self, address: Address, patience: float = 10) -> None:
        self.address = address
        self.connection = Connection(address.url, patience)
        self.keys = Keys(address.project)
        self.chain = Chain(address.chain_key)
        self.archive = Archive(address.archive, address.on_cluster) if address.archive else None
        replicas = Replicas(self.connection, self.keys)
        self.journal = Journal(self.connection, self.keys, self.chain, self.archive, replicas)
        self.queue = Queue(self.connection, self.keys, self.chain, self.archive, replicas)
        self.events = OutsideEvents(self.connection, self.keys, self.chain, replicas)
        self.files = RunFiles(self.connection, self.keys, self.archive)
        self.attempts = Attempts(self.connection, self.keys)
        self.intents = Intents(self.connection, self.keys, replicas)
        self.secrets = RunSecrets(self.connection, self.keys, self.chain)
        self.api_keys = ApiKeys(self.connection, self.keys, self.chain)
        self.maintenance = Maintenance(self.connection, self.keys)
        self.outbox = Outbox(self.connection, self.keys)
        self.memory = RedisMemory(self.connection, self.keys, self.archive is not None)
        self.catalog = Catalog(self.connection, self.keys)
        own_tables = self.chain.key_for(f"index:{address.project}").hex()[:12]
        self.index = Index(address.index, own_tables, self.connection, self.keys)
        self.removed_usage = RemovedUsage(self.connection, self.keys, self.archive)
        self.versions = Versions(self.connection, self.keys, self.chain)
        self.business_keys = BusinessKeys(self.connection, self.keys, self.archive, replicas)
        self.payments = Payments(self.connection, self.keys, replicas)
        self.keyed_tools = KeyedTools(self.connection, self.keys)
        self.facts = Facts(self.connection, self.keys)
        self.conversations = Conversations(self.connection, self.keys, self.chain, self.archive)
        self.knowledge = Knowledge(self.connection, self.keys)
        self.health = ToolHealths(self.connection, self.keys)
        self.model_load = ModelLoad(self.connection, self.keys)
        self.cache = ResultCache(self.connection, self.keys)
        self.alerts = Alerts(self.connection, self.keys)
        self.signals = Signals(self.connection.primary)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.index.close()
        await self.signals.close()
        await self.connection.close()

    async def start_afresh(self) -> None:
        """For a scratch store: forget all by which one run could affect the next."""
        start = self.keys.tagged().removesuffix("}")
        own = (":once:*", ":paid:*", ":payer:*", ":user:*", ":tool:*")
        for kind in (*own, ":?}:frozen", ":?}:streaks", ":?}:kept*"):
            if keys := await self.connection.command("KEYS", start + kind):
                await self.connection.command("DEL", *keys)

    async def require_durable(self) -> None:
        """Refuse a Redis that could forget a write's intent, since the write could be repeated."""
        values = await self.connection.info()
        if int(values.get("redis_version", "7").partition(".")[0]) < 7:
            raise Unavailable(f"Redis {values['redis_version']} is too old. Use 7.0 or later.")
        if values.get("maxmemory_policy", "noeviction") != "noeviction":
            raise Unavailable("Redis can evict keys. Set `maxmemory-policy noeviction`.")
        if not (os.environ.get("CALLSHEET_REDIS_REPLICAS") or "0").isdecimal():
            raise Unavailable("CALLSHEET_REDIS_REPLICAS must be a whole number.")
        if os.environ.get(DURABLE) == "1":
            return
        managed = f"If it is managed and makes every write durable another way, set {DURABLE}=1."
        if values.get("aof_enabled") != "1":
            raise Unavailable(f"Redis does not persist each write. Set `appendonly yes`. {managed}")
        try:
            fsync = (await self.connection.command("CONFIG", "GET", "appendfsync"))[1:]
        except Unavailable:
            raise Unavailable(f"Redis does not tell its `appendfsync` setting. {managed}") from None
        if fsync != [b"always"]:
            raise Unavailable(f"Redis can lose recent writes. Set `appendfsync always`. {managed}")

    async def require_own_key(self) -> None:
        """Refuse to go on with another chain key than the one that the stored journals have."""
        mine = self.chain.fingerprint
        stored = await self.connection.command("SET", self.keys.tagged("key"), mine, "NX", "GET")
        if stored not in (None, mine):
            raise Unavailable(
                f"The journals of the project '{self.keys.project}' in this Redis have another "
                "key. Set CALLSHEET_CHAIN_KEY to that key or, if this is another project, give "
                "it its own `name` in callsheet.yaml."
            )

    async def require_own_project(self, settings: Settings, crews: Sequence[str] = ()) -> None:
        """Projects without a `name` all have the same one, so their crews tell them apart."""
        key, ours = self.keys.tagged("crews"), [*settings.crews, *crews]
        if self.keys.project != Settings().name or not ours:
            return
        unlisted = not await self.connection.command("EXISTS", key)
        earlier = await self.catalog.crews() if unlisted else []
        named = int("name" in settings.model_fields_set)
        if others := await self.connection.script(
            "register_crews", key, named, *counted(earlier), *ours
        ):
            theirs = shorten(", ".join(sorted(each.decode() for each in others)))
            raise Unavailable(
                f"This Redis holds another project that has no `name`, with the crews {theirs}. "
                "Give this one its own `name` in callsheet.yaml or, if it is that project with "
                "its crews renamed, write `name: default`."
            )
