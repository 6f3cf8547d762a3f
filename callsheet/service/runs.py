"""Everything that can be done with runs from outside, given only the store."""

import asyncio
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from callsheet.actors.state import run_of, state_of
from callsheet.base.errors import (
    Conflict,
    CrewFrozen,
    InvalidInput,
    NotFound,
    Overloaded,
    PermissionDenied,
    Problem,
)
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.tracing import accepted_parent
from callsheet.contracts import events as e
from callsheet.contracts.access import Grant, holds, status_only
from callsheet.contracts.runs import (
    ACTIVE,
    DEFAULT_TENANT,
    ENDED,
    Decision,
    Feedback,
    Run,
    RunFilter,
    RunPage,
    Submission,
)
from callsheet.engine import decisions
from callsheet.engine.policy import conversation
from callsheet.engine.state import State
from callsheet.project.passages import read_document
from callsheet.roles.admission import admit
from callsheet.roles.definition import CompiledProject
from callsheet.store.alerts import is_frozen
from callsheet.store.keys import new_run_id
from callsheet.store.signals import rung
from callsheet.store.snapshot import Snapshot
from callsheet.store.store import Store
from callsheet.telemetry.measures import series

_LIMITS = {
    "service": "The service has as many unfinished runs as it takes.",
    "tenant": "The tenant has as many unfinished runs as it may.",
    "rate": "The tenant has submitted as many runs in this second as it may.",
}


async def prepare(store: Store, compiled: CompiledProject) -> None:
    await store.require_own_key()
    await store.require_own_project(compiled.settings)
    tools = [spec for crew in compiled.crews.values() for spec in crew.tools.values()]
    await store.keyed_tools.register(tools, compiled.functions)
    for definition in compiled.crews.values():
        await store.catalog.publish(definition)
        for name, label in definition.documents.items():
            if not await store.library.has(name):
                note, home = definition.notes.get(name), compiled.root or Path()
                await store.library.put(
                    name, await asyncio.to_thread(read_document, home, label, note)
                )


def _usable_scopes(state: State) -> list[str]:
    """Those of a run's scopes that a tool asks for, in its crew or any that it may be routed to."""
    crews = [state.definition, *state.definition.destinations.values()]
    asked = {tool.scope for crew in crews for tool in crew.tools.values() if tool.scope}
    return sorted(each for each in asked if holds(state.accepted.scopes, each))


def _without_turns(event: e.Event) -> e.Event:
    if isinstance(event, e.ConversationRecalled | e.LedgerRecalled):
        return type(event)()
    subtask = f"{getattr(event, 'task', '')}/{getattr(event, 'slot', '')}".rstrip("/")
    if subtask.endswith(f"/{conversation.SLOT}"):
        texts = type(event).model_fields.keys() & {"text", "answer", "output"}
        return event.model_copy(update=dict.fromkeys(texts, ""))
    return event


class RunService:
    """With a `grant`, another tenant's runs do not exist. Without one, it is the operator's."""

    def __init__(self, store: Store, grant: Grant | None = None, person: str = "") -> None:
        self.store, self._grant = store, grant
        self._person = grant.name if grant else person

    async def submit(
        self,
        compiled: CompiledProject,
        wanted: Submission,
        key: str | None = None,
        hold: bool = False,
        traceparent: str | None = None,
    ) -> str:
        """Admit a run and return its id, or that of the run which the `key` has already made."""
        try:
            admission = admit(compiled, wanted, self._grant)
        except (InvalidInput, PermissionDenied) as error:
            await self.store.maintenance.count(series("refused_runs", error.code))
            raise
        if (definition := admission.definition).routes and not self.store.catalog.knows(definition):
            await self.store.catalog.publish(definition)
        accepted = e.RunAccepted(
            run_id=new_run_id(),
            crew=definition.name,
            definition=definition.digest,
            tenant=self._grant.tenant if self._grant else DEFAULT_TENANT,
            user=wanted.user,
            conversation=wanted.conversation,
            input=admission.input,
            scopes=admission.scopes,
            crews=self._grant.crews if self._grant else None,
            stripped=admission.stripped,
            traceparent=accepted_parent(traceparent),
        )
        service = None if hold else compiled.settings.service
        while True:
            verdict, run_id = await self.store.queue.submit(
                accepted, service, wanted.priority, key, hold
            )
            if verdict != "busy":
                break
            await asyncio.sleep(0.05)
        if verdict == "conflict":
            raise Conflict("That key was used for another request.", "Idempotency-Key")
        if verdict == "newer":
            raise Conflict("A newer Callsheet has this conversation. Upgrade.", "conversation")
        if verdict not in ("accepted", "repeated"):
            await self.store.maintenance.count(series("refused_runs", verdict))
            if verdict == "frozen":
                raise CrewFrozen(is_frozen(definition.name), "crew")
            raise Overloaded(_LIMITS[verdict])
        return run_id

    async def own(self, run_id: str) -> None:
        """Record this key as the one that started a run. An idempotency key can find another's."""
        shard = self.store.keys.shard(run_id)
        first = await self.store.connection.script("starter", shard, run_id, self._person)
        first = first.decode() if first else (await self.snapshot(run_id)).fields.get("started_by")
        if self._grant and not self._grant.sees_content(first):
            message = f"Another key has started this request as run {run_id}."
            raise Conflict(f"{message} This one lacks the right 'read'.", "Idempotency-Key")

    async def snapshot(self, run_id: str) -> Snapshot:
        found = await self.store.journal.snapshot(run_id)
        if self._grant and not self._grant.reaches(found.fields["tenant"], found.fields["crew"]):
            raise NotFound(f"There is no run {run_id!r}.")
        return found

    def report(self, snapshot: Snapshot, state: State) -> Run:
        run = run_of(self.store, snapshot, state)
        if self._grant and not self._grant.sees_content(snapshot.fields.get("started_by")):
            return status_only(run)
        return run

    async def get(self, run_id: str, wait: float = 0) -> Run:
        """The run, once it has ended or waits, or as it is after `wait` seconds."""
        if not wait:
            snapshot = await self.snapshot(run_id)
            return self.report(snapshot, await state_of(self.store, snapshot))
        bell, deadline = asyncio.Event(), time.monotonic() + wait
        settled = f"{self.store.keys.shard()}settled"
        async with self.store.signals.listen(settled, lambda _: bell.set(), about=run_id):
            while (left := deadline - time.monotonic()) > 0:
                summary = await self.store.catalog.summary(run_id)
                mine = summary and (
                    not self._grant or self._grant.reaches(summary.tenant, summary.crew)
                )
                if not (summary and mine and summary.status in ACTIVE):
                    break
                await rung(bell, at_most=min(left, 5))
        return await self.get(run_id)

    async def page(self, wanted: RunFilter) -> RunPage:
        return await self.store.catalog.page(wanted, self._grant)

    async def trace(self, run_id: str) -> list[e.Entry]:
        snapshot = await self.snapshot(run_id)
        return self.shown(snapshot, snapshot.entries)

    async def events(
        self, run_id: str, start: int = 0, closing: asyncio.Event | None = None
    ) -> AsyncGenerator[e.Entry, None]:
        """A run's events from `start` on, as they happen, until it ends."""
        first = await self.snapshot(run_id)
        bell = asyncio.Event()
        async with self.store.signals.listen(self.store.keys.run(run_id), lambda _: bell.set()):
            while True:
                snapshot = await self.store.journal.snapshot(run_id, start)
                for entry in self.shown(first, snapshot.entries):
                    yield entry
                if snapshot.status in ENDED or (closing and closing.is_set()):
                    return
                start += len(snapshot.records)
                await rung(bell, at_most=2)

    def sees_earlier_turns(self, run: Snapshot) -> bool:
        """A run that a key with more crews started may have recalled those crews' turns."""
        if not self._grant or self._grant.crews is None:
            return True
        return not run.accepted.conversation or self._grant.has_crews(run.accepted.crews)

    def shown(self, run: Snapshot, entries: list[e.Entry]) -> list[e.Entry]:
        """Without secrets and, for any but the operator, without details."""
        if not self.sees_earlier_turns(run):
            entries = [x.model_copy(update={"event": _without_turns(x.event)}) for x in entries]
        mask, operator, shown = masker(), not self._grant or self._grant.is_operator, []
        for entry in entries:
            told = without_secrets(whole := entry.event.model_dump(), mask)
            told |= {"detail": ""} if "detail" in told and not operator else {}
            event = entry.event if told == whole else type(entry.event).model_validate(told)
            shown.append(entry if told == whole else entry.model_copy(update={"event": event}))
        return shown

    async def cancel(self, run_id: str) -> Run:
        await self.snapshot(run_id)
        reason = Problem(code="cancelled", message=f"The run was cancelled by {self._person}.")
        stop = e.StopRequested(status="cancelled", reason=reason)
        await self.store.journal.post(run_id, "cancel", stop)
        return await self.get(run_id)

    async def rate(self, run_id: str, feedback: Feedback) -> None:
        counted = series("feedback", (await self.snapshot(run_id)).fields["crew"], feedback.rating)
        if not await self.store.journal.rate(run_id, feedback, counted):
            raise Conflict("Only a run that has ended, and is not yet archived, can be rated.")

    async def freeze(self, crew: str) -> None:
        await self.store.alerts.freeze(crew, f"by {self._person}")

    async def release(self, crew: str) -> None:
        await self.store.alerts.release(crew)

    async def decide(self, run_id: str, decision: Decision) -> Run:
        """The same decision twice is harmless. Of two different ones, the second fails."""
        while True:
            seen = await self.snapshot(run_id)
            seen.verify(self.store.chain)
            state = await state_of(self.store, seen)
            letters = self.store.journal.letters(run_id, seen.inbox.items()).values()
            decisions.look_ahead(state, [each for each in letters if each], time.time())
            if self._grant:
                asked = state.waits.asked.get(decision.waiting_id or "")
                self._grant.require_to_decide(decision, asked, _usable_scopes(state))
            if not (letter := decisions.letter_for(state, decision, self._person)):
                break
            if seen.definition:
                raise Conflict("The run is in the archive, so it cannot be resumed.")
            if decision.decision == "not_happened":
                await self._require_attempt_over(state)
            name = f"decision:{len(seen.records):09}:{len(seen.inbox):03}"
            if await self.store.journal.post(run_id, name, letter, seen=seen):
                break
        return await self.get(run_id)

    async def _require_attempt_over(self, state: State) -> None:
        in_doubt = (call for call in state.calls.open.values() if call.phase == "in_doubt")
        for call in (each for each in in_doubt if not each.attempt.ended):
            if not await self.store.intents.is_over(state.caller.run_id, call.id):
                message = f"{call.tool} is still running, so it may yet happen. Wait for it to end."
                raise Conflict(message, "decision")
