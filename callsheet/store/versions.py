"""A project's versions: which there are, which one should serve, and which is on its way."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from callsheet.base.errors import Conflict, NotFound, Unavailable
from callsheet.contracts.versions import Rollback, Version
from callsheet.store.keys import Keys
from callsheet.store.maintenance import GENERATION, Maintenance
from callsheet.store.redis.connection import Connection
from callsheet.store.runs.chain import Chain

KEPT, _FAILURES_KEPT = 10, 5
_HEARTBEAT_SECONDS = 60
CLEANUP_LOCK = "clearing"
ABANDONED = "Whatever had begun its rollout stopped before it took over."
_HANDING_OVER = "It has taken over, and the version before it is stopping."
Manager = Literal["callsheet", "inline", "config"]
_NO_ROLLBACK = {
    "inline": "A service that runs inline cannot roll back. Start it on the older files.",
    "config": "This service is built from a Serve config, which would undo a rollback. "
    "Apply the earlier RayService or config.",
}


class _Stored(BaseModel):
    model_config = ConfigDict(extra="allow")  # A newer Callsheet may share the store.


class Record(_Stored):
    """`needs` names its parts, as "bundle:D". `follows` is where a rollback goes."""

    id: str = ""
    release: str
    needs: list[str]
    crews: list[str]
    models: dict[str, str]
    by: str
    created: float = 0
    activated: float | None = None
    follows: str | None = None
    rollouts: list[str] = []  # The last that have succeeded.
    error: str | None = None


class Rollout(_Stored):
    """One attempt to have a version serve. Once it is `ready`, the queue is its to take.

    It is `alone` once the gateways and actors of the versions before it have gone.
    """

    id: str
    version: str
    began: float
    manager: Manager = "callsheet"
    rollback: bool = False
    force: bool = False
    cluster: str = ""
    models: list[str] = []  # Their applications in that cluster's Serve.
    waiting_for: str | None = None
    ready: bool = False
    alone: bool = False
    error: str | None = None


class History(_Stored):
    """`latest` is under way, unless it has an `error`. When it succeeds, it becomes `active`."""

    count: int = 0
    records: dict[str, Record] = {}
    active: Rollout | None = None
    latest: Rollout | None = None

    @property
    def pending(self) -> Rollout | None:
        return self.latest if self.latest and not self.latest.error else None

    @property
    def leader(self) -> str | None:
        """The rollout whose actors should work the queue."""
        first = self.pending if self.pending and self.pending.ready else self.active
        return first.id if first else None

    @property
    def kept(self) -> dict[str, Record]:
        """Those that serve, may come to, or can be rolled back to."""
        coming = self.pending and self.pending.version
        return {n: each for n, each in self.records.items() if each.activated or n == coming}

    @property
    def needs(self) -> set[str]:
        return {name for each in self.kept.values() for name in each.needs}

    def has_succeeded(self, rollout: str) -> bool:
        return any(rollout in each.rollouts for each in self.records.values())

    def why_not(self, version: str) -> str:
        record = self.records.get(version)
        return (record and record.error) or "A later rollout began before it had taken over."

    def note(self, rollout: str, **facts: object) -> None:
        for each in (self.under_way(rollout), self.active):
            if each and each.id == rollout:
                vars(each).update(facts)

    def under_way(self, rollout: str) -> Rollout | None:
        return self.pending if self.pending and self.pending.id == rollout else None

    def begin(self, version: str, token: str, **how: object) -> Self:
        """The later of two rollouts wins, so that none can block the one that would mend it."""
        if self.pending:
            self.fail(self.pending.id, f"A rollout of {version} began before it had taken over.")
        self.records[version].error = None
        fields = {"id": f"{version}-{token}", "version": version, "began": time.time()}
        self.latest = Rollout.model_validate(fields | how)
        return self._pruned()

    def fail(self, rollout: str, why: str) -> None:
        if failed := self.under_way(rollout):
            failed.error = self.records[failed.version].error = why

    def complete(self, rollout: str) -> None:
        if done := self.under_way(rollout):
            record = self.records[done.version]
            if self.active and self.active.version != done.version and not done.rollback:
                record.follows = self.active.version
            record.rollouts = [*record.rollouts, done.id][-KEPT:]
            record.activated, self.active, self.latest = time.time(), done, None
            self._pruned()

    def _pruned(self) -> Self:
        records = sorted(self.records.values(), key=lambda each: -(each.activated or each.created))
        kept = [each.id for each in records if each.activated][:KEPT]
        kept += [each.id for each in records if not each.activated][:_FAILURES_KEPT]
        kept += [self.latest.version] if self.latest else []
        self.records = {name: each for name, each in self.records.items() if name in kept}
        return self

    def shown(self, version: str, serving: str) -> Version:
        record, coming = self.records[version], self.pending
        fields = record.model_dump(include=set(Version.model_fields))
        if coming and coming.version == version != (self.active and self.active.version):
            return Version(status="starting", reason=coming.waiting_for, **fields)
        if self.active and self.active.version == version == serving and not self.active.alone:
            return Version(status="starting", reason=_HANDING_OVER, **fields)
        if version == serving:
            return Version(status="active", reason=record.error, **fields)
        return Version(
            status="inactive" if record.activated else "failed", reason=record.error, **fields
        )


def new_generation(version: str) -> str:
    return f"{version}-{secrets.token_hex(4)}"


def version_of(generation: str) -> str:
    """Empty for one of format 1, which had no versions."""
    return generation.rpartition("-")[0]


class Versions:
    def __init__(self, connection: Connection, keys: Keys, chain: Chain) -> None:
        self._redis, self._keys, self._chain = connection, keys, chain
        self._name, self._locks = keys.tagged("versions"), Maintenance(connection, keys)

    async def _stored(self) -> bytes:
        return await self._redis.command("HGET", self._name, "history") or b""

    async def history(self) -> History:
        return History.model_validate_json(await self._stored() or "{}")

    async def change(self, edit: Callable[[History], object]) -> History:
        while True:
            history = History.model_validate_json((seen := await self._stored()) or "{}")
            edit(history)
            new = history.model_dump_json()
            if await self._redis.script("swap", self._name, "history", seen, new, 1) == b"set":
                return history

    async def _serving(self) -> str:
        return version_of(await self._locks.holder(GENERATION) or "")

    async def listed(self) -> list[Version]:
        """The newest first. None is active while no service is running."""
        history, serving = await self.history(), await self._serving()
        if history.pending and not await self.has_heartbeat():
            history.fail(history.pending.id, ABANDONED)
        return [history.shown(each, serving) for each in reversed(history.records)]

    def name_of(self, release: bytes) -> str:
        """Keyed, because a rollback runs the code that a stored release names."""
        return hmac.digest(self._chain.key_for("releases"), release, "sha256").hex()[:32]

    async def put_release(self, release: bytes) -> None:
        key = self._keys.tagged("release", self.name_of(release))
        await self._redis.command("SET", key, release)

    async def release(self, record: Record) -> bytes:
        stored: bytes = await self._redis.command(
            "GET", self._keys.tagged("release", record.release)
        )
        if not stored or self.name_of(stored) != record.release:
            raise Unavailable(f"What Redis held of {record.id} is missing or changed.")
        return stored

    async def begin(self, new: Record, manager: Manager, force: bool) -> Rollout:
        """A release that has been deployed before keeps its number."""
        token = secrets.token_hex(4)

        def edit(history: History) -> None:
            known = (each.id for each in history.records.values() if each.release == new.release)
            if not (version := next(known, None)):
                history.count += 1
                version = f"v{history.count}"
                facts = {"id": version, "created": time.time()}
                history.records[version] = new.model_copy(update=facts)
            history.begin(version, token, manager=manager, force=force)

        await self.heartbeat()
        begun = (await self.change(edit)).latest
        assert begun
        await self.wait_for_cleanup()
        return begun

    async def roll_back(self, wanted: Rollback) -> Version:
        """Ask the service to go back. A deploy that is under way is called off."""
        if not (serving := await self._serving()):
            raise Conflict("No service of this project is running. Deploy or serve it.")
        token, target = secrets.token_hex(4), ""

        def edit(history: History) -> None:
            nonlocal target
            target, coming = _target(history, wanted.version), history.pending
            if history.active and target == history.active.version:
                history.fail(coming.id if coming else "", "A rollback called it off.")
            elif not (coming and (coming.version, coming.force) == (target, wanted.force)):
                history.begin(target, token, rollback=True, force=wanted.force)

        await self.heartbeat()
        history = await self.change(edit)
        return history.shown(target, serving if history.pending else target)

    async def wait_for_cleanup(self) -> None:
        """Between saying that parts are needed and storing them, or they could still be deleted."""
        while await self._locks.holder(CLEANUP_LOCK):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def heartbeat(self) -> None:
        """Whoever works on the pending rollout says so. One that nobody works on is given up."""
        await self._locks.hold("rollout", "here", _HEARTBEAT_SECONDS)

    async def has_heartbeat(self) -> bool:
        return bool(await self._locks.holder("rollout"))


def _target(history: History, named: str | None) -> str:
    if not (active := history.active):
        raise Conflict("No version has taken over yet, so there is none to go back to.")
    if active.manager in _NO_ROLLBACK:
        raise Conflict(_NO_ROLLBACK[active.manager])
    if named:
        target: str | None = f"v{named.removeprefix('v')}"
    elif coming := history.pending:
        target = coming.version if coming.rollback else active.version
    else:
        target = history.records[active.version].follows
    kept = [each.id for each in history.records.values() if each.activated]
    if target and target in kept:
        return target
    if not named:
        raise Conflict(f"No version from before {active.version} is kept.")
    if target in history.records:
        raise Conflict(f"{target} has never served. Deploy it again.", "version")
    raise NotFound(f"There is no version {target}. Choose from: {', '.join(kept)}.", "version")
