"""One call of a tool: from a model's proposal, through its guards, to the release of its keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from callsheet.base.values import JsonObject, digest
from callsheet.contracts import events as e
from callsheet.contracts.built_in import (
    ASK_USER,
    BUILT_IN,
    CANCEL_WAITING,
    DELEGATION,
    HAND_OFF,
    READ_RESULT,
    REMEMBER,
    STOP,
)
from callsheet.contracts.history import CallRecord
from callsheet.contracts.payments import Paid
from callsheet.contracts.subjects import Subject
from callsheet.contracts.tools import ToolSpec
from callsheet.engine import codes, commands as c, waits
from callsheet.engine.node import Moves, Step
from callsheet.engine.nodes.invocation import ATTEMPT, CLOSED, Invocation
from callsheet.engine.policy import budget
from callsheet.engine.policy.answers import questions
from callsheet.engine.policy.calls import confirmation, delegation, permission
from callsheet.engine.policy.conversation import withdrawal
from callsheet.engine.policy.model import context
from callsheet.engine.policy.writes import ordering
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task

_WHILE_ALLOWED = (
    *(e.CallApproved, e.CallConfirmed, e.WordsChecked, e.ReadsRepeated, e.CallRechecked),
    *(e.KeyBusy, e.KeyAlike, e.KeyUnused, e.KeyReserved, e.RequestsCancelled),
)


@dataclass(slots=True, eq=False)
class Key:
    """A key in the store that a call must reserve before it starts."""

    name: str
    # A lock is released after its write. A daily total is shared, so it is never busy.
    kind: Literal["total", "lock", "once"]
    state: Literal["wanted", "busy", "reserved"] = "wanted"
    spellings: e.Spellings | None = None
    implicit: bool = False  # A lock that no `lock_on` asks for.
    alike: bool = False  # One in another letter case has been used, and a person is asked.
    holder: str = ""  # While it is busy, who has it, in words.


@dataclass(slots=True, eq=False)
class Permit:
    """What a call still needs before it may start, and when it was last judged."""

    approvals: int = 0  # Still needed.
    approved: int = 0
    escalated: str | None = None
    again: bool = False  # It was made before the user's latest message, so they are asked.
    consent: confirmation.Consent = field(default_factory=confirmation.Consent)
    checkers: list[Task] | None = None  # Of its text, if that is for the user.
    keys: list[Key] = field(default_factory=list)  # Unsettled, in the order to take them.
    key_checked: bool = False  # Its `once_per` key was found unused, so a person can be asked.
    totals: tuple[str, ...] = ()  # The keys of the daily totals that it adds to, settled or not.
    paid: Paid | None = None  # By other calls, in its daily total.
    stale: bool = False  # Its rules were checked before a wait, so they must be again.
    rereads: list[Call] = field(default_factory=list)
    allowed_at: int = 0
    judged_at: int = 0
    waited_at: int = 0


@dataclass(eq=False)
class Call(Invocation):
    MOVES: ClassVar[Moves] = ATTEMPT | {
        "proposed": {
            e.ReadsRepeated: "proposed",
            e.KeyUnused: "proposed",
            e.CallAllowed: "allowed",
            e.CallRepeated: "repeated",
            e.CallRefused: "refused",
        },
        "allowed": ATTEMPT["allowed"]
        | dict.fromkeys(_WHILE_ALLOWED, "allowed")
        | {e.RulesChanged: "proposed", e.CallDelegated: "delegated"},
        "intended": ATTEMPT["intended"] | {e.RulesChanged: "proposed"},
        "delegated": {e.ToolReturned: "returned"},
        **{phase: {e.KeySettled: phase} for phase in CLOSED},
    }

    permit: Permit = field(default_factory=Permit)
    first: int | None = None  # The call whose result this one was given.
    renews: int | None = None  # The earlier read that the runtime repeats with this one.
    lacks: str | None = None
    fallback: str | None = None  # What stood in for the tool.
    delegate: Task | None = None
    record: CallRecord | None = field(default=None, init=False)  # A cache, once it is closed.
    _subject: Subject | None = field(default=None, init=False)  # Another.

    @classmethod
    def propose(
        cls, state: State, task: Task, tool: str, args: JsonObject, spec: ToolSpec | None = None
    ) -> Call:
        call = cls(state.calls.next_id, task.name, tool, args, spec or task.tools.get(tool))
        call.enter(state)
        state.calls.tools.append(call)
        task.calls.own.append(call)
        for each in task.lineage():
            each.calls.below.append(call)
        return call

    def subject(self, spec: ToolSpec) -> Subject:
        """Only for a call whose arguments are final."""
        if self._subject is None:
            self._subject = spec.profile.subject(self.args)
        return self._subject

    @cached_property
    def fingerprint(self) -> str:
        """Of the tool, arguments and response. Only for a call that is closed."""
        return digest(self.tool, self.args, self.result, self.problem and dict(self.problem))

    @property
    def acts(self) -> bool:
        """Whether it changes something outside the runtime."""
        return self.changes_things and self.spec is not REMEMBER

    @property
    def only_looks(self) -> bool:
        """By its name, though it was never marked as a read."""
        return self.spec is not None and self.spec.profile.action == "read"

    @property
    def is_rejected(self) -> bool:
        """By an approver."""
        return bool(self.permit.approvals and self.problem and self.problem.code == codes.REJECTED)

    @property
    def exclusive(self) -> bool:
        """Whether it has to be the run's only change under way."""
        return self.writes or bool(self.changes_things and self.spec and self.spec.rules)

    @property
    def may_have_begun(self) -> bool:
        permit = self.permit
        cleared = self.phase == "allowed" and not (
            permit.approvals or permit.stale or permit.consent.is_due
        )
        return cleared and self.changes_things and not self.writes

    def side_by_side(self, state: State) -> bool:
        """Whether it neither changes anything nor depends on the calls before it in its reply."""
        if not (spec := self.spec):
            return True
        if spec.name in DELEGATION:
            return delegation.only_reads(state, state.tasks[self.task], self)
        gated = any(each.rules or each.confirm for each in state.specs_of(spec))
        alone = spec is ASK_USER or spec is STOP or spec is CANCEL_WAITING
        return not (self.changes_things or gated or alone)

    def step(self, state: State) -> Step:
        task = state.tasks[self.task]
        if self.phase == "proposed":
            if ordering.must_wait(state, self):
                return []
            if not task.body.agent:
                return permission.decide(state, task, self)
            if task.agent.stopping:
                return self.refuse("stopped", "You have chosen to stop without acting.")
            if refused := confirmation.refusal(state, self):
                return refused
            # A tool whose result no model would get to see is not started.
            return budget.spent(state, task.agent) or permission.decide(state, task, self)
        if self.phase in CLOSED:
            # Locks are let go last.
            key = max(self.permit.keys[::-1], key=lambda each: each.kind != "lock")
            done = key.kind != "lock" and self.phase in ("returned", "unknown")
            return [c.SettleKey(self.id, key.name, done, key.spellings)]
        if self.delegate:
            if not (answer := self.delegate.accepted):
                return self.delegate.step(state)
            return e.ToolReturned(call=self.id, result=answer.output, source="delegate")
        needed = self._needed(state, task) if self.phase == "allowed" else None
        if state.writes.under_way and ordering.is_aside(state, self):
            idle = isinstance(needed, list | e.WaitOpened | e.Decided | e.CallRefused)
            return needed if needed and idle else []
        return needed or super().step(state)

    def must_check_key(self, state: State) -> bool:
        """Nobody is to be asked about a write that `once_per` will refuse."""
        asked = self.permit.consent.shown or f"approval-{self.id}" in state.waits.asked
        keyed = self.spec and any(each.once_per for each in state.specs_of(self.spec))
        return bool(keyed) and not (asked or self.permit.key_checked)

    def _needed(self, state: State, task: Task) -> Step | None:
        """None once nothing stands between an allowed call and its start."""
        permit = self.permit
        if (permit.consent.is_due or permit.approvals) and self.must_check_key(state):
            return [c.CheckKey(self.id, self.args)]
        if permit.consent.is_due:
            return confirmation.refusal(state, self) or confirmation.step(state, task, self)
        if permit.consent.agreed and (step := withdrawal.supersede(state, task, self)):
            return step
        if permit.approvals:
            return waits.approval(state, self)
        if self.tool in BUILT_IN and (step := self._built_in(state, task)):
            return step
        for key in permit.keys:
            if permit.stale and key.state == "wanted" and (permit.paid or key.implicit):
                break  # Judging it again can call for a person, and no lock is held for that long.
            if key.alike:
                return waits.letter_case(state, self)
            if key.state != "reserved":
                return [c.ReserveKey(self.id, key.name, key.state == "busy", key.spellings)]
        return permission.recheck(state, task, self, self.spec) if self.spec else None

    def _built_in(self, state: State, task: Task) -> Step | None:
        """For those that need no actor."""
        if self.spec is ASK_USER:
            return questions.check(state, task, self) or waits.question(state, self)
        if self.tool == HAND_OFF:
            told = f"The conversation is now with {self.args['to']}, who you are from here on."
            return e.ToolReturned(call=self.id, result=told, source="runtime")
        if self.spec is CANCEL_WAITING:
            return withdrawal.cancel(state, task, self)
        if self.spec is READ_RESULT:
            return context.read_result(task.agent, self)
        if self.spec is STOP and task.has_acted:
            return self.refuse("already_acted", "You have already acted. Report it in your answer.")
        if self.spec is STOP:
            checking = questions.check(state, task, self) if state.accepted.conversation else None
            return checking or e.ToolReturned(call=self.id, result="Stopped.", source="runtime")
        return delegation.delegate(state, task, self) if self.tool in DELEGATION else None

    def accepts(self, event: e.Event) -> bool:
        told_twice = type(event) is e.RulesChanged and event.spec.guards in self.attempt.checked
        return not told_twice and super().accepts(event)

    def apply(self, state: State, event: e.Event) -> None:
        ran = self.phase not in ("in_doubt", "delegated") and isinstance(event, e.ToolEnded)
        state.usage.tool_calls += ran
        was_open, aside = self.phase not in CLOSED, ordering.is_aside(state, self)
        super().apply(state, event)
        if aside:
            ordering.step_in(state, self, self.phase not in CLOSED)
        if was_open and self.phase in CLOSED:
            state.calls.closed.append(self)
        self._note_outcome(state, event)
        self._note_permit(state, event)
        if self.phase in CLOSED and not self.permit.keys:
            state.calls.open.pop(self.id, None)
            if state.writes.under_way is self:
                state.writes.under_way = None
            state.tasks[self.task].caller.on_closed(state, self)

    def _note_outcome(self, state: State, event: e.Event) -> None:
        match event:
            case e.ToolReturned() | e.WriteUnknown():
                if isinstance(event, e.ToolReturned):
                    self.lacks, self.fallback = event.lacks, event.label or None
                    state.fallbacks += filter(None, [event.label])
                if self.acts and self.spec:
                    by_model = bool(state.tasks[self.task].body.agent)
                    state.writes.add(self, self.spec, state.lifecycle.length, by_model)
                    for task in state.tasks[self.task].lineage():
                        task.calls.changes.append(self)
            case e.ToolFailed() if self.acts and not event.refusal:  # It may have got part way.
                state.writes.changed_at = state.lifecycle.length
            case e.CallRepeated():
                first = state.call(event.first)
                self.first, self.args, self.result = first.id, first.args, first.result
            case e.CallDelegated():
                task = state.tasks[self.task]
                assigned: JsonObject = {"role": event.role, "depth": task.assignment.depth + 1}
                self.delegate = task.add_subtask(
                    state, f"/{self.id}", self.args, kind="delegate", **assigned
                )
                del state.calls.open[self.id]  # A stopped run can end here, and be resumed here.

    def _note_permit(self, state: State, event: e.Event) -> None:
        permit, now = self.permit, state.lifecycle.length
        match event:
            case e.CallAllowed():
                self._allow(state, event)
            case e.ToolReturned() | e.WriteIntended():
                pass
            case e.CallApproved():
                permit.approvals, permit.approved, permit.allowed_at = 0, len(event.by), now
                self._note_wait(state)
            case e.RequestsCancelled():
                withdrawal.apply(state, self, event)
            case e.WordsChecked():
                questions.apply(state, self, event)
            case e.CallConfirmed(text=str()):
                permit.consent.agreed = event.text
                self._note_wait(state)
            case e.CallConfirmed():
                for key in permit.keys:
                    key.alike = False
            case e.RulesChanged():
                known = state.calls.newer.setdefault(self.tool, [])
                if all(each.guards != event.spec.guards for each in known):
                    known.append(event.spec)
            case e.ReadsRepeated():
                permit.rereads = [state.call(each).reread(state, self) for each in event.reads]
                permit.stale = True
                state.writes.under_way = self if self.exclusive else state.writes.under_way
            case e.CallRechecked():
                permit.stale, permit.judged_at, permit.approvals = False, now, event.approvals
                permit.consent.text, permit.escalated = event.confirm, event.escalated
            case e.CallRefused():
                if event.problem.code == codes.ALREADY_DONE:
                    permit.keys = [
                        k for k in permit.keys if k.kind != "once" or k.state == "reserved"
                    ]
                if permit.approvals and event.problem.code in codes.NOT_APPROVED:
                    state.writes.rejected.setdefault(self.tool, []).append(self)
            case e.KeyBusy() | e.KeyReserved() | e.KeyAlike():
                key = next(each for each in permit.keys if each.name == event.key)
                unused = isinstance(event, e.KeyReserved) and event.unused
                if key.state == "busy" or (key.kind == "lock" and not unused):
                    self._note_wait(state)  # Another run's write may have come between.
                if isinstance(event, e.KeyReserved) and event.paid and not permit.approved:
                    permit.paid, permit.stale = event.paid, True
                key.state = "busy" if isinstance(event, e.KeyBusy) else "reserved"
                key.alike = isinstance(event, e.KeyAlike)
                key.holder = event.detail if isinstance(event, e.KeyBusy) else ""
            case e.KeyUnused():
                permit.key_checked = True
            case e.KeySettled():
                for key in (each for each in permit.keys if each.name == event.key and event.done):
                    names = (key.name, key.spellings and key.spellings.folded)
                    state.nodes.undos.keys.setdefault(self.id, []).extend(n for n in names if n)
                permit.keys = [key for key in permit.keys if key.name != event.key]
            case e.CallReleased():
                permit.rereads = []
                self._note_wait(state)

    def _allow(self, state: State, event: e.CallAllowed) -> None:
        """A call is allowed a second time if its tool's guards have changed. It keeps its keys."""
        permit, attempt = self.permit, self.attempt
        if not attempt.checked:
            state.calls.allowed[self.tool] += 1
            attempt.nth = state.calls.returned[self.tool]
        attempt.checked = [each.guards for each in state.specs_of(self.spec)] if self.spec else []
        self.args, permit.escalated, permit.again = event.args, event.escalated, event.again
        permit.approvals = event.approvals if event.approvals > permit.approved else 0
        permit.stale, permit.consent.text = False, event.confirm
        permit.allowed_at = permit.judged_at = state.lifecycle.length
        permit.totals += (event.total_key,) if event.total_key else ()
        for key in (
            Key(event.total_key or "", "total"),
            Key(event.lock_key or "", "lock"),
            Key(event.once_key or "", "once", spellings=event.spellings),
            *(Key(each, "lock", implicit=True) for each in event.record_locks),
        ):
            if key.name and all(key.name != each.name for each in permit.keys):
                permit.keys.append(key)
        state.writes.under_way = self if self.exclusive else state.writes.under_way

    def _note_wait(self, state: State) -> None:
        self.permit.waited_at = state.lifecycle.length
        self.permit.stale = bool(self.spec and any(s.rules for s in state.specs_of(self.spec)))

    def reread(self, state: State, needing: Call) -> Call:
        """This read again, for the rules of another call. No model is told of it."""
        task = state.tasks[needing.task]
        call = Call.propose(state, task, self.tool, self.args, self.spec)
        call.phase, call.renews = "allowed", self.renews or self.id
        call.permit.allowed_at, call.attempt.checked = (
            state.lifecycle.length,
            list(self.attempt.checked),
        )
        task.caller.open.appendleft(call)
        return call
