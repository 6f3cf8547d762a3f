"""One run's loop: record what is decided, carry out the commands, append what comes back."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from callsheet.actors import drafts, outages, reservations
from callsheet.actors.access import StateAccess
from callsheet.actors.kept import KeptStates
from callsheet.actors.mailbox import ActorFailed, Pool
from callsheet.actors.pacing import RequestRate, Sleep
from callsheet.actors.places import Places
from callsheet.actors.scheduler import Scheduler
from callsheet.actors.state import read_thread, state_of
from callsheet.actors.transcripts import TurnSender
from callsheet.base.errors import Problem, Unavailable
from callsheet.base.sharing import TENANT, Shares, Window
from callsheet.contracts import events as e, messages as m
from callsheet.contracts.chat.segments import Mark
from callsheet.engine import commands as c
from callsheet.engine.decisions import on_claim
from callsheet.engine.fold import apply, legal
from callsheet.engine.policy.conversation import segments
from callsheet.engine.policy.conversation.streaming import is_streamed
from callsheet.engine.policy.freeze import freeze_signal
from callsheet.engine.requests import plan_for, request_for
from callsheet.engine.state import State
from callsheet.engine.steps import on_expiry
from callsheet.engine.summary import quick_record
from callsheet.store.alerts import is_frozen
from callsheet.store.memory.conversations import stored_form
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.runs.journal import Append, JournalWriter, LeaseLost, Notice, result_message
from callsheet.store.runs.outside_events import event_message
from callsheet.store.runs.queue import METERED, Lease
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store
from callsheet.telemetry.measures import measures

MAX_LOSSES = 5
RECALL_SECONDS = 5
_HEAD_START_SECONDS = 10  # Of a chat, or a run of high priority, among its tenant's appends.
_WITHDRAWN = Problem(code="cancelled", message="The user has withdrawn or replaced this request.")
_POOL_FOR: dict[type, str] = {
    m.Plan: "planner",
    m.WaitForModel: "planner",
    m.Execute: "executor",
    m.Reconcile: "executor",
    m.Audit: "auditor",
    m.Remember: "governor",
    m.Search: "governor",
    m.MatchExamples: "governor",
}


@dataclass
class Driver:
    store: Store
    pools: Mapping[str, Pool]
    lease: Lease
    webhook: Collection[str] = ()  # What it hears of.
    schedulers: Mapping[str, Scheduler] = field(default_factory=dict)
    kept: KeptStates = field(default_factory=KeptStates)
    window: Window = field(default_factory=Window)
    tripped: ExpiringSet | None = None
    shares: Shares = field(default_factory=Shares)
    in_service: bool = True  # If not, a script or a command is blocked until the run ends or waits.
    _access: StateAccess = field(init=False)
    _places: Places = field(init=False)
    _state: State = field(init=False)
    _rate: RequestRate = field(init=False)
    _sleep: Sleep = field(init=False)
    _append: Append = field(default_factory=Append)
    _under_way: dict[c.Command, tuple[asyncio.Task[e.Event], float]] = field(default_factory=dict)
    _news: asyncio.Event = field(default_factory=asyncio.Event)
    _turns: TurnSender = field(default_factory=TurnSender)
    _mark: Mark | None = None  # How much of the run its conversation's thread holds.
    _has_messages: bool = False
    _lost: bool = False
    _metered: bool = False
    _waits_stored: int = 0
    _worth_waiting_for: tuple[type, ...] | None = None  # Set once the run is to be handed over.

    async def drive(self) -> State:
        """Until the run ends, waits or is handed over. Raises LeaseLost if it is taken from us."""
        writer, snapshot = await self._open()
        TENANT.set(tenant := self._state.accepted.tenant)
        with self.shares.holding(tenant):
            return await self._drive(writer, snapshot)

    async def _drive(self, writer: JournalWriter, snapshot: Snapshot) -> State:
        state, self._metered = self._state, METERED in snapshot.fields
        self._access = StateAccess(state, sum(map(len, snapshot.values.values())))
        if state.definition.crew.personal_data:  # One planner keeps what it has scanned.
            self._turns.topic = self.lease.run_id
        await self.window.take()
        await read_thread(self.store, state)
        self._mark = state.memory.thread.marks.get(self.lease.run_id)
        self._rate, self._sleep = RequestRate(state.clock.replies_at), Sleep()
        places = self._places = Places(self.schedulers, state)
        inbox = self.store.journal.open_messages(self.lease.run_id, snapshot.inbox.items())
        self._append.read += inbox
        for event in on_claim(state, self.lease.epoch, filter(None, inbox.values())):
            self._record(event)
        if self.lease.losses >= MAX_LOSSES:
            message = (
                f"The run was set aside: {self.lease.losses} runners in a row were lost on it."
            )
            self._record(e.RunHeld(problem=Problem(code="keeps_crashing", message=message)))
        try:
            while True:
                step = await self._decide()
                if places.unused:
                    places.keep_for(step)
                if state.phase != "running" and (record := quick_record(state)):
                    self._append.for_index = record.model_dump_json(exclude_defaults=True)
                if self._must_append(step):
                    await self._flush(writer)
                if state.phase != "running":
                    if state.phase == "waiting":
                        self.kept.keep(writer, state)
                    return state
                if self._worth_waiting_for is None:
                    for command in step:
                        self._start(command)
                elif not any(isinstance(each, self._worth_waiting_for) for each in self._under_way):
                    await self.store.queue.release(self.lease)
                    return state
                await self._collect()
        finally:
            for work, _ in self._under_way.values():
                work.cancel()
            places.close()

    def _must_append(self, step: list[c.Command]) -> bool:
        """Events are durable before anything acts on them.

        An audit changes nothing, so an answer that only awaits one is stored with its verdict.
        """
        match self._append:
            case Append(entries=[e.Entry(event=e.AnswerProposed())], read=[]):
                starting = {type(each) for each in step if each not in self._under_way}
                return starting != {c.AuditAnswer} or self._worth_waiting_for is not None
        return bool(self._append.entries or self._append.read)

    async def _flush(self, writer: JournalWriter) -> None:
        batch, run = (writer, self._append, bool(self.webhook)), self._state.accepted
        if self.shares.is_urgent():  # Other tenants have made the trips slow, so it does not queue.
            await self.store.journal.append(*batch)
        else:
            ahead = _HEAD_START_SECONDS if run.is_chat or run.priority == "high" else 0
            await self.window.send(self.store.journal.append, *batch, head_start=ahead)
        self._append = Append()

    async def _decide(self) -> list[c.Command]:
        async with self._access.lock:
            while not isinstance(step := await self._access.next_step(self._under_way), list):
                self._record(step)
            for command in [each for each in self._under_way if each not in step]:
                self._under_way.pop(command)[0].cancel()
        return step

    async def _open(self) -> tuple[JournalWriter, Snapshot]:
        journal, kept = self.store.journal, self.kept.take(self.lease.run_id)
        if kept and (found := await journal.reopen(self.lease, kept.writer)):
            self._state = kept.state
            for entry in found[1].entries:
                apply(kept.state, entry)
        else:
            found = await journal.open(self.lease)
            self._state = await state_of(self.store, found[1])
        return found

    def wake(self, lost: bool = False) -> None:
        """There is a message, or the lease is gone. A run that has just ended never hears it."""
        self._has_messages, self._lost = True, self._lost or lost
        self._news.set()

    def hand_over(self, urgent: bool) -> None:
        """Start nothing more, and queue the run again once what is under way has come back."""
        self._worth_waiting_for = (c.RunTool,) if urgent else (c.RunTool, c.AskModel)
        self._news.set()

    def _record(self, event: e.Event, took: float | None = None) -> None:
        state, append = self._state, self._append
        took, slept = took and round(took, 4), self._sleep.take()
        entry = e.Entry(
            seq=state.lifecycle.length, at=time.time(), took=took, slept=slept, event=event
        )
        for series, amount in measures(state, entry):
            append.measures[series] = append.measures.get(series, 0) + amount
        if isinstance(event, e.WaitOpened) and self.webhook and event.waiting.for_a_person:
            earlier = state.waits.open.get(event.waiting.id)
            if not earlier or earlier.waiting != event.waiting:
                append.notices.append(Notice(run_id=self.lease.run_id, wait=event.waiting.id))
        if isinstance(event, e.RunEnded) and "run.ended" in self.webhook:
            append.notices.append(Notice(run_id=self.lease.run_id, ended=entry.seq))
        if isinstance(event, e.EventReceived):
            append.read.append(event_message(event.task))
        if self._metered:
            append.tokens += sum(x.prompt_tokens + x.completion_tokens for x in e.replies_in(event))
        if isinstance(event, e.Routed):
            append.routed = event.crew
        if told := freeze_signal(state, event):
            append.signs.append(told)
        self._access.note(event)
        apply(state, entry)
        append.entries.append(entry)
        if state.waits.version != self._waits_stored:
            append.asks, self._waits_stored = +state.waits.kinds, state.waits.version
        if state.memory.conversation and isinstance(event, segments.TurnEvent):
            self._add_to_thread(event)

    def _add_to_thread(self, event: segments.TurnEvent) -> None:
        state, append = self._state, self._append
        told = segments.messages(state)
        segment = segments.segment(state, event, self._mark or Mark(), told)
        if segment.mark != self._mark or not isinstance(event, e.RunWaiting):
            append.segments.append(stored_form(self.store.chain, state.memory.thread.key, segment))
            append.messages, self._mark = told.model_dump_json(), segment.mark

    def _start(self, command: c.Command) -> None:
        if command not in self._under_way:
            work = asyncio.create_task(self._carry_out(command))
            work.add_done_callback(lambda _: self._news.set())
            self._under_way[command] = work, time.monotonic()

    async def _collect(self) -> None:
        await self._news.wait()
        await self.window.take()
        async with self._access.lock:
            await self._record_news()

    async def _record_news(self) -> None:
        self._news.clear()
        if self._lost:
            raise LeaseLost(self.lease.run_id)
        for command, (work, began) in list(self._under_way.items()):
            if work.done():
                del self._under_way[command]
                if legal(self._state, event := work.result()):
                    self._record(event, time.monotonic() - began)
                # The executor has also posted a write's result, in case we were gone.
                if (
                    isinstance(command, c.RunTool)
                    and self._state.invocation(command.call).writes
                    and (not isinstance(event, e.WriteInDoubt) or event.ended)
                ):
                    self._append.read.append(result_message(command.call))
        if self._has_messages:
            self._has_messages = False
            for name, message in (await self.store.journal.inbox(self.lease.run_id)).items():
                if message and name not in self._append.read and legal(self._state, message):
                    self._record(message)
                self._append.read.append(name)

    async def _carry_out(self, command: c.Command) -> e.Event:
        state = self._state
        match command:
            case c.Expire():
                await self._sleep.until(command.at)
                return on_expiry(state, command)
            case c.Wake():
                while (left := command.at - time.time()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(left)
                return e.TimeReached()
            case c.Await():
                raise AssertionError("A node waits, and no wait is open.")
            case c.Listen() | c.StopListening():
                wait = command.task, command.topic, command.until
                on = isinstance(command, c.Listen)
                return await self.store.events.listen(self.lease, *wait, on)
            case c.FreeKeys():
                return await reservations.free(self.store, state, command)
            case c.CancelRuns():
                return await self._cancel(command)
            case c.CheckKey():
                return await reservations.check(self.store, state, command)
            case c.ReserveKey():
                return await reservations.reserve(self.store, state, command, self.in_service)
            case c.SettleKey():
                return await reservations.settle(self.store, state, command)
            case c.AskModel():
                return await self._ask_model(command)
            case c.AwaitPlace():
                return await self._places.wait(command)
            case c.ReleaseText():
                return await drafts.release(state, self.pools, command)
            case c.EnterCrew(then, task):
                if then.crew not in await self.store.alerts.frozen():
                    return then
                why = Problem(code="frozen", message=is_frozen(then.crew))
                return (
                    e.CrewRefused(task=task, problem=why) if task else e.StopRequested(reason=why)
                )
            case c.RecallFacts():
                return await self._recall(request_for(state, command))
        return await self._ask(await self._access.read(request_for, command))

    async def _cancel(self, command: c.CancelRuns) -> e.Event:
        """They are in line behind this run, so no runner would end them before it does."""
        stop = e.StopRequested(status="cancelled", reason=_WITHDRAWN)
        for run_id in command.runs:
            await self.store.journal.post(run_id, "cancel", stop)
            while await self.store.queue.is_leased(run_id):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            with contextlib.suppress(LeaseLost):
                await wind_down(self.store, run_id, self.webhook)
        await read_thread(self.store, self._state)
        return command.then

    async def _ask_model(self, command: c.AskModel) -> e.Event:
        if command.after:
            await asyncio.sleep(command.after)
        task, tenant = self._state.tasks[command.task], self._state.accepted.tenant
        if self.tripped and (news := await outages.news(self.store, self.tripped, task, tenant)):
            return news
        turn = await self._rate.take_turn(task.spec.role.max_rpm)
        reply = await self._places.call(await self._access.read(plan_for, command), self._ask)
        held_back = isinstance(reply, e.ModelQueued) and not reply.refused
        if held_back or isinstance(reply, e.ContextCut | e.ThreadCut | e.ModelLoading):
            self._rate.give_back(turn)
        return reply

    async def _recall(self, request: m.Request) -> e.Event:
        with contextlib.suppress(TimeoutError, ActorFailed, Unavailable):
            async with asyncio.timeout(RECALL_SECONDS):
                facts: e.Event = await self.pools["governor"].ask(request)
                return facts
        message = "Memory did not answer, so the run goes on without it."
        return e.FactsRecalled(problem=Problem(code="memory_unavailable", message=message))

    async def _ask(self, request: m.Request) -> e.Event:
        state, pool = self._state, self.pools[kind := _POOL_FOR[type(request)]]
        reply: e.Event
        try:
            if isinstance(request, m.Execute):
                reply = await pool.ask(request, state.invocation(request.call).topic)
            elif not isinstance(request, m.Plan):
                reply = await pool.ask(request)
            elif is_streamed(state, state.tasks[request.task]):
                reply = await drafts.ask_streamed(state, pool, request, self._turns.ask)
            else:
                reply = await self._turns.ask(pool, request)
        except ActorFailed as error:
            problem = Problem(code="internal_error", message=f"The {kind} failed: {error}.")
            return _after_failure(state, request, problem)
        return reply


def _after_failure(state: State, request: m.Request, problem: Problem) -> e.Event:
    """What it means for the run that an actor has raised on this request."""
    match request:
        case m.Execute(write=True):
            return e.WriteInDoubt(call=request.call, problem=problem)
        case m.Execute() if state.invocation(request.call).changes_things:
            return e.WriteInDoubt(call=request.call, problem=problem, ended=True)
        case m.Execute() | m.Remember():
            return e.ToolFailed(call=request.call, problem=problem)
        case m.Reconcile():
            return e.ReconcileUnsure(call=request.call, detail=problem.message)
    return e.StopRequested(reason=problem)


async def wind_down(store: Store, run_id: str, webhook: Collection[str]) -> None:
    """End a cancelled run without any actors. No tool can run, so it takes no `deps`."""
    if lease := await store.queue.take(run_id, deps=True):
        nobody = defaultdict[str, Pool](lambda: Pool([], patience=0))
        try:
            await Driver(store, nobody, lease, webhook).drive()
        except Unavailable:  # A write has to be looked into first, and that takes an executor.
            await store.queue.release(lease)
