"""One run's loop: record what is decided, carry out the commands, append what comes back."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from callsheet.actors import reservations
from callsheet.actors.mailbox import ActorFailed, Pool
from callsheet.contracts import events as e, messages as m
from callsheet.contracts.errors import Problem
from callsheet.engine import budget, commands as c
from callsheet.engine.fold import apply, fold, legal
from callsheet.engine.requests import request_for
from callsheet.engine.state import State
from callsheet.engine.steps import next_step
from callsheet.store.business_keys import Holder
from callsheet.store.journal import Inbox, LeaseLost, result_letter
from callsheet.store.queue import Lease
from callsheet.store.store import Store

_POOL_FOR: dict[type, str] = {
    m.Plan: "planner",
    m.WaitForModel: "planner",
    m.Execute: "executor",
    m.Audit: "auditor",
    m.Recall: "governor",
    m.Remember: "governor",
}


async def load_state(store: Store, run_id: str, entries: list[e.Entry] | None = None) -> State:
    entries = entries or await store.journal.read(run_id)
    first = entries[0].event
    name = first.definition if isinstance(first, e.RunAccepted) else ""
    return fold(await store.catalog.definition(name), entries)


@dataclass
class Driver:
    store: Store
    pools: Mapping[str, Pool]
    lease: Lease
    _state: State = field(init=False)
    _unsaved: list[e.Entry] = field(default_factory=list)
    _read: list[str] = field(default_factory=list)
    _under_way: dict[c.Command, asyncio.Task[e.Event]] = field(default_factory=dict)
    _news: asyncio.Event = field(default_factory=asyncio.Event)
    _has_mail: bool = False
    _lost: bool = False

    async def drive(self) -> State:
        """Until the run ends or waits. Raises LeaseLost if another runner takes it."""
        pen, entries, inbox = await self.store.journal.open(self.lease)
        state = self._state = await load_state(self.store, self.lease.run_id, entries)
        self._record(e.RunClaimed(epoch=self.lease.epoch))
        self._take_in(inbox)
        try:
            while True:
                while not isinstance(step := next_step(state), list):
                    self._record(step)
                for command in self._under_way.keys() - step:
                    self._under_way.pop(command).cancel()
                if self._unsaved or self._read:  # Durable before anything acts on it.
                    await self.store.journal.append(pen, self._unsaved, self._read)
                    self._unsaved, self._read = [], []
                if state.phase != "running":
                    return state
                for command in step:
                    self._start(command)
                await self._collect()
        finally:
            for work in self._under_way.values():
                work.cancel()

    def ring(self, lost: bool = False) -> None:
        """There is mail, or the lease is gone. A run that has just ended never hears it."""
        self._has_mail, self._lost = True, self._lost or lost
        self._news.set()

    def _record(self, event: e.Event) -> None:
        entry = e.Entry(seq=self._state.length, at=time.time(), event=event)
        apply(self._state, entry)
        self._unsaved.append(entry)

    def _take_in(self, inbox: Inbox) -> None:
        for name, event in inbox.items():
            self._read.append(name)
            if event and legal(self._state, event):  # If not, it is a duplicate or came too late.
                self._record(event)

    def _start(self, command: c.Command) -> None:
        if command not in self._under_way:
            work = self._under_way[command] = asyncio.create_task(self._carry_out(command))
            work.add_done_callback(lambda _: self._news.set())

    async def _collect(self) -> None:
        await self._news.wait()
        self._news.clear()
        if self._lost:
            raise LeaseLost(self.lease.run_id)
        for command in [each for each, work in self._under_way.items() if work.done()]:
            event = self._under_way.pop(command).result()
            if legal(self._state, event):
                self._record(event)
            if isinstance(event, e.WriteInDoubt):
                self._has_mail = True  # The result may be there, from an executor we lost.
            elif isinstance(command, c.RunTool) and self._state.call(command.call).writes:
                self._read.append(result_letter(command.call))
        if self._has_mail:
            self._has_mail = False
            self._take_in(await self.store.journal.inbox(self.lease.run_id))

    async def _carry_out(self, command: c.Command) -> e.Event:
        state = self._state
        match command:
            case c.Expire():
                await asyncio.sleep(command.at - time.time())
                return budget.out_of_time(state)
            case c.ReserveKey(call, wait):
                key = state.call(call).once_key or ""
                return await reservations.reserve(self.store, state.caller, call, key, wait)
            case c.SettleKey(call, done):
                key, holder = state.call(call).once_key or "", Holder(self.lease.run_id, call)
                await self.store.business_keys.settle(key, holder, done)
                return e.KeySettled(call=call, done=done)
            case c.AskModel() if command.after:
                await asyncio.sleep(command.after)
        return await self._ask(request_for(state, command))

    async def _ask(self, request: m.Request) -> e.Event:
        kind = _POOL_FOR[type(request)]
        try:
            reply: e.Event = await self.pools[kind].ask(request)
        except ActorFailed as error:
            problem = Problem(code="internal_error", message=f"The {kind} failed: {error}.")
            if isinstance(request, m.Execute) and request.write:
                return e.WriteInDoubt(call=request.call, problem=problem)
            if isinstance(request, m.Execute | m.Remember):
                return e.ToolFailed(call=request.call, problem=problem)
            return e.StopRequested(reason=problem)
        return reply
