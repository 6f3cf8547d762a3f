"""The backend that works on a project's store itself."""

import asyncio
import getpass
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from callsheet.actors.archiver import restore
from callsheet.actors.driver import wind_down
from callsheet.actors.mailbox import Pool
from callsheet.actors.state import run_of, state_of
from callsheet.base.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    Problem,
    parsed,
    suggest,
)
from callsheet.base.heavy import off_loop
from callsheet.contracts import events as e
from callsheet.contracts.access import ApiKey, Grant, NewKey, status_only
from callsheet.contracts.chat.conversations import Conversation, ConversationSummary
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.flows import NewEvent, ScheduleInfo, SentEvent
from callsheet.contracts.memory import KnownFact
from callsheet.contracts.messages import Drive
from callsheet.contracts.runs import (
    ACTIVE,
    DEFAULT_TENANT,
    ENDED,
    Decision,
    Erased,
    Feedback,
    Run,
    RunFilter,
    RunPage,
    Submission,
)
from callsheet.contracts.usage import UsageFilter, UsageReport
from callsheet.contracts.versions import Rollback, Version
from callsheet.engine import decisions
from callsheet.engine.state import State
from callsheet.roles.definition import CompiledProject
from callsheet.service import flows, search
from callsheet.service.chat import conversations
from callsheet.service.erasure import erase_user, forget_user
from callsheet.service.pieces import follow, follow_events
from callsheet.service.redaction import redacted
from callsheet.service.submission import lacks_deps, submit, usable_scopes
from callsheet.store.redis.signals import wait_for_hint
from callsheet.store.runs.journal import LeaseLost
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store
from callsheet.telemetry.measures import series

if TYPE_CHECKING:
    from callsheet.models.embedder import Embedder
    from callsheet.service.facts import UserFacts


def local_person() -> str:
    try:
        return f"local:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return "local"


@dataclass
class LocalBackend:
    """With a `grant`, another tenant's runs do not exist. Without one, it is the operator's.

    With `all_tenants`, only the grant's crews limit which runs it finds.
    With `runners`, its runs stay out of the queue, and `wait` has those runners drive them.
    """

    store: Store
    compiled: CompiledProject | None = None
    _: KW_ONLY
    grant: Grant | None = None
    person: str = ""
    tenant: str = DEFAULT_TENANT
    all_tenants: bool = False
    runners: Pool | None = None
    on_settled: Callable[[Run], Awaitable[None]] | None = None
    embedder: "Embedder | None" = None

    def __post_init__(self) -> None:
        if self.grant:
            self.person, self.tenant = self.grant.name, self.grant.tenant

    @cached_property
    def _conversations(self) -> WeakValueDictionary[object, asyncio.Lock]:
        return WeakValueDictionary()

    async def start(
        self, wanted: Submission, key: str | None = None, traceparent: str | None = None
    ) -> str:
        if not (self.runners and wanted.conversation):
            return await submit(self, wanted, key, traceparent, True)
        # A conversation's runs have no queue to wait in here, and none may overtake another.
        turn = self._conversations.setdefault((wanted.user, wanted.conversation), asyncio.Lock())
        in_turn = not turn.locked()
        async with turn:
            return await submit(self, wanted, key, traceparent, in_turn)

    def reaches(self, tenant: str, crew: str) -> bool:
        grant = self.grant
        return not grant or grant.reaches(grant.tenant if self.all_tenants else tenant, crew)

    async def snapshot(self, run_id: str) -> Snapshot:
        return self._visible(await self.store.journal.snapshot(run_id))

    async def head(self, run_id: str) -> Snapshot:
        """With only its first event."""
        async with self.store.journal.page_readers.one():
            return self._visible((await self.store.journal.page(run_id, 0, most=1))[0])

    def _visible(self, found: Snapshot) -> Snapshot:
        if not self.reaches(found.fields["tenant"], found.fields["crew"]):
            raise NotFound(f"There is no run {found.run_id!r}.")
        return found

    def report(self, snapshot: Snapshot, state: State) -> Run:
        run = run_of(self.store, snapshot, state)
        if self.grant and not self.grant.sees_content(snapshot.fields.get("started_by")):
            return status_only(run)
        return run

    async def read_report(self, snapshot: Snapshot) -> Run:
        state = await state_of(self.store, snapshot)
        return await off_loop(snapshot.size, self.report, snapshot, state)

    async def get(self, run_id: str, wait: float = 0) -> Run:
        """The run, once it has ended or waits, or as it is after `wait` seconds."""
        if not wait:
            snapshot = await self.snapshot(run_id)
            run = await self.read_report(snapshot)
            return await conversations.with_later_words(self, snapshot, run) if run.waits else run
        changed, deadline = asyncio.Event(), time.monotonic() + wait
        settled = f"{self.store.keys.shard()}settled"
        async with self.store.signals.listen(settled, lambda _: changed.set(), about=run_id):
            while (left := deadline - time.monotonic()) > 0:
                summary = await self.store.catalog.summary(run_id)
                mine = summary and self.reaches(summary.tenant, summary.crew)
                if not (summary and mine and summary.status in ACTIVE):
                    break
                if await wait_for_hint(changed, at_most=min(left, 5)):
                    run = await self.get(run_id)
                    if run.status not in ACTIVE:
                        return run
        return await self.get(run_id)

    async def wait(self, run_id: str) -> Run:
        if not self.runners:
            while (run := await self.get(run_id, wait=60)).status in ACTIVE:
                pass
            return run
        began, earlier = time.time(), None
        while True:
            run = await self._drive(self.runners, run_id)
            if self.on_settled and run.waits != earlier:
                await self.on_settled(run)  # Which may end one of its waits.
                if earlier := run.waits:
                    continue
            crew = self.compiled and self.compiled.crews.get(run.crew)
            latest = began + (crew.crew.budget.seconds if crew else 0)
            if not await flows.slept_through(self.store, run, latest):
                return run

    async def _drive(self, runners: Pool, run_id: str) -> Run:
        run: Run = await runners.ask(Drive(run_id=run_id))
        if run.status in ACTIVE:  # They did not take it.
            _require_deps(await self.snapshot(run_id))
        return run

    async def page(self, wanted: RunFilter) -> RunPage:
        return await search.page(self.store, wanted, self.grant)

    async def totals(self, wanted: UsageFilter) -> UsageReport:
        return await search.usage(self.store, wanted, self.grant)

    async def reindex(self) -> None:
        await search.reindex(self.store, self.grant)

    async def trace(self, run_id: str) -> list[e.Entry]:
        snapshot = await self.snapshot(run_id)
        return await off_loop(snapshot.size, redacted, self.grant, snapshot, snapshot.entries)

    def events(
        self, run_id: str, start: int = 0, closing: asyncio.Event | None = None
    ) -> AsyncGenerator[e.Entry, None]:
        """A run's events from `start` on, as they happen, until it ends."""
        return follow_events(self, run_id, start, closing)

    def pieces(
        self, run_id: str, after: int | None = None, closing: asyncio.Event | None = None
    ) -> AsyncGenerator[Piece, None]:
        """If the gateway is `closing`, it stops short."""
        return follow(self, run_id, after, closing)

    async def cancel(self, run_id: str, why: str = "") -> Run:
        found = await self.snapshot(run_id)
        reason = Problem(code="cancelled", message=f"The run was cancelled by {self.person}{why}.")
        stop = e.StopRequested(status="cancelled", reason=reason)
        await self.store.journal.post(run_id, "cancel", stop)
        if lacks_deps(found) and not await self.store.queue.is_leased(run_id):
            return await self._wind_down(run_id)  # No runner will come for it.
        return await self.get(run_id)

    async def stop(self, run_id: str, why: str = "") -> Run:
        await self.cancel(run_id, why)
        if self.runners and not lacks_deps(await self.snapshot(run_id)):
            return await self.wait(run_id)
        run = await self.get(run_id, wait=1)
        if run.status == "running" and await self.store.queue.is_leased(run_id):
            return await self.get(run_id, wait=60)
        return await self._wind_down(run_id)

    async def _wind_down(self, run_id: str) -> Run:
        webhook = self.compiled and self.compiled.settings.webhook
        try:
            await wind_down(self.store, run_id, webhook.hears if webhook else ())
        except LeaseLost:
            return await self.get(run_id, wait=60)
        return await self.get(run_id)

    async def decide(self, run_id: str, decision: Decision) -> Run:
        """The same decision twice is harmless. Of two different ones, the second fails."""
        while True:
            seen = await self.snapshot(run_id)
            if self.runners:  # They could not go on with it afterwards.
                _require_deps(seen)
            # A user speaks through whatever started their run. Format 1 did not record that.
            starter = seen.fields.get("started_by")
            staff = seen.accepted.format > 1 and starter != (self.grant and self.grant.name)
            state = await state_of(self.store, seen)
            if await self.post_decision(seen, state, decision, staff=staff):
                return await self.get(run_id)

    async def post_decision(
        self,
        seen: Snapshot,
        state: State,
        decision: Decision,
        request: tuple[str, str] = ("", ""),
        staff: bool = False,
        implicit: bool = False,
    ) -> bool:
        """False if the run is no longer as it was `seen`. `request` is a submission that it is."""
        seen.verify(self.store.chain)
        posted = self.store.journal.open_messages(seen.run_id, seen.inbox.items()).values()
        can_decide = decisions.look_ahead(state, [each for each in posted if each], time.time())
        if self.grant:
            asked = state.waits.asked.get(decision.waiting_id or "")
            self.grant.require_to_decide(decision, asked, usable_scopes(state))
        if not (event := decisions.event_for(state, can_decide, decision, self.person, staff)):
            return True
        event = event.model_copy(update={"implicit": True}) if implicit else event
        if seen.definition:
            await restore(self.store, seen.run_id)
            return False
        if decision.decision == "not_happened":
            await self._require_attempt_over(state, decision.waiting_id or "")
        # Two senders who saw the same waits and decisions get the same name, so one loses.
        unread = sum(isinstance(each, e.Decided | e.RunResumed) for each in posted)
        name = f"decision:{int(seen.fields.get('asked_at', 0)):09}:{unread:06}"
        fields = self.store.secrets.renewed(seen, decision.secrets) | seen.answering(request[0])
        return await self.store.journal.post(
            seen.run_id, name, event, seen=seen, request=request, fields=fields
        )

    async def _require_attempt_over(self, state: State, wait_id: str) -> None:
        owner = state.waits.open[wait_id].owner
        if not isinstance(owner, int) or (call := state.invocation(owner)).attempt.ended:
            return
        if not await self.store.intents.is_over(state.caller.run_id, call.id):
            message = f"{call.tool} is still running, so it may yet happen. Wait for it to end."
            raise Conflict(message, "decision")

    async def rate(self, run_id: str, feedback: Feedback) -> None:
        while (run := await self.snapshot(run_id)).status in ENDED:
            if run.definition:
                await restore(self.store, run_id)
            counted = series("feedback", run.fields["crew"], feedback.rating)
            if await self.store.journal.rate(run_id, feedback, counted):
                return
            if not run.definition and await self.store.catalog.summary(run_id):
                break
        raise Conflict("Only a run that has ended can be rated.")

    async def publish(self, event: NewEvent, key: str | None = None) -> SentEvent:
        if self.grant and self.compiled:
            flows.require_own_event(self.grant, self.compiled, event.name)
        sent = await flows.send_event(self.store, self.tenant, event, key)
        hidden = self.grant and "read" not in self.grant.rights
        return sent.model_copy(update={"runs": []}) if hidden else sent

    async def schedules(self) -> list[ScheduleInfo]:
        from callsheet.service.schedules import info_of

        return [
            await info_of(self.store, name, schedule)
            for name, each in (self.compiled.crews if self.compiled else {}).items()
            if (schedule := each.crew.schedule)
            if self.reaches(schedule.tenant, name)
        ]

    async def freeze(self, crew: str) -> None:
        await self.store.alerts.freeze(crew, f"by {self.person}")

    async def release(self, crew: str) -> None:
        await self.store.alerts.release(crew)

    async def versions(self) -> list[Version]:
        found = await self.store.versions.listed()
        return [self.grant.shown_version(each) for each in found] if self.grant else found

    async def start_rollback(self, wanted: Rollback) -> Version:
        return await self.store.versions.roll_back(wanted)

    async def conversations(self, user: str, limit: int = 50) -> list[ConversationSummary]:
        return await conversations.listed(self, user, limit)

    async def conversation(
        self, user: str | None, name: str, runs: int | None = None
    ) -> Conversation:
        return await conversations.read(self, user, name, runs)

    def _facts(self, user: str) -> "UserFacts":
        from callsheet.service.facts import UserFacts  # It needs NumPy.

        parsed(Submission, user=user)
        return UserFacts(self.store, self.tenant, user, self.embedder)

    async def facts(
        self, user: str, query: str | None = None, entity: str | None = None
    ) -> list[KnownFact]:
        return await self._facts(user).find(query, entity)

    async def fact(self, user: str, key: str) -> KnownFact:
        return await self._facts(user).read(key)

    async def remember(
        self, user: str, key: str, value: str, entities: list[str] | None = None
    ) -> KnownFact:
        await self.store.memory.require_room()
        return await self._facts(user).write(key, value, entities)

    async def forget(self, user: str, key: str | None = None) -> bool:
        if key is None:
            return await forget_user(self.store, self.tenant, user)
        return await self.store.facts.remove(self.tenant, user, self._facts(user).key(key))

    async def erase(self, user: str) -> Erased:
        parsed(Submission, user=user)
        stop = partial(self.stop, why=", to erase its user")
        return await erase_user(self.store, self.tenant, user, stop)

    async def list_keys(self) -> list[ApiKey]:
        keys = await self.store.api_keys.list_keys()
        return list(filter(self.grant.manages, keys)) if self.grant else keys

    async def create_key(self, grant: Grant) -> NewKey:
        if "tenant" not in grant.model_fields_set:
            grant = grant.model_copy(update={"tenant": self.tenant})
        if self.grant:
            self.grant.require_to_create(grant)
        for name in grant.crews or ():
            if self.compiled and name not in self.compiled.crews:
                hint = suggest(name, self.compiled.crews)
                raise InvalidInput(f"There is no crew {name!r}. {hint}", "crews")
        return await self.store.api_keys.create_key(grant)

    async def revoke_key(self, key_id: str) -> None:
        if key_id not in [each.id for each in await self.list_keys()]:
            raise NotFound(f"There is no key {key_id[:40]!r}.")
        await self.store.api_keys.revoke_key(key_id)


def _require_deps(run: Snapshot) -> None:
    if lacks_deps(run):
        how = "Go on with it in Python: project.resume(run_id, deps=...)."
        raise InvalidInput(f"Run {run.run_id} was begun with `deps`. {how}", "deps")
