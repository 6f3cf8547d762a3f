"""What a journal amounts to: a tree of nodes, and what they share. Only `fold` changes it.

A conversation's thread is put beside it by whoever asks for the next step. No fold needs that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from typing import TYPE_CHECKING, cast

from callsheet.base.errors import Problem
from callsheet.base.tracing import trace_id
from callsheet.base.values import JsonObject, texts_in
from callsheet.contracts import events as e, rules
from callsheet.contracts.chat.conversations import Cut
from callsheet.contracts.chat.threads import Thread, View
from callsheet.contracts.flows import SCHEDULED_AT
from callsheet.contracts.history import CallRecord
from callsheet.contracts.index import COST_UNITS, ModelUse
from callsheet.contracts.memory import KnownFact
from callsheet.contracts.messages import Caller
from callsheet.contracts.renames import Renames
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.open_waits import Waits
from callsheet.roles.definition import Definition

if TYPE_CHECKING:
    from callsheet.engine.node import Node
    from callsheet.engine.nodes.function import FunctionCall
    from callsheet.engine.nodes.invocation import Invocation
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call
    from callsheet.engine.nodes.undo import Unwinding
    from callsheet.engine.policy.conversation.streaming import StreamState

_UNUSED = ModelUse()


@dataclass(slots=True, eq=False)
class Lifecycle:
    """Where the run stands. A field that ends in `_at` holds the number of an event."""

    phase: str = "queued"
    length: int = 1
    epoch: int = 0
    stop: e.StopRequested | None = None
    stop_at: int = 0
    held: Problem | None = None
    held_at: int = 0
    end: e.RunEnded | None = None


@dataclass(slots=True, eq=False)
class Scope:
    """One crew at work: the run's own, or one that does a task, with its own `input`."""

    definition: Definition
    prefix: str = ""  # Of its tasks' names.
    input: JsonObject | None = None
    tasks: list[Task] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Undos:
    """The undos of a run that has stopped, and of tasks that have failed."""

    run: Unwinding | None = None  # Since the run was last stopped.
    begun: bool = False  # Whether the run as a whole is being undone.
    final: bool = False  # Whether that has undone anything, so that it cannot be resumed.
    started: dict[str, e.UndoStarted] = field(default_factory=dict)  # By the subtask that undoes.
    ended: dict[str, e.UndoEnded] = field(default_factory=dict)
    tried: set[int] = field(default_factory=set)  # The calls that those stand for.
    calls: set[int] = field(default_factory=set)  # Those that no longer stand.
    keys: dict[int, list[str]] = field(default_factory=dict)  # By call, what an undo would free.


@dataclass(slots=True, eq=False)
class Nodes:
    """The run's tree, and indexes into it."""

    root: Node = field(init=False)
    scope: Scope = field(init=False)
    failures: list[e.TaskFailed] = field(default_factory=list)  # Those that `on_error` took.
    undos: Undos = field(default_factory=Undos)
    tasks: dict[str, Task] = field(default_factory=dict)  # With their subtasks.
    declined: bool = False  # Whether any task has stopped without acting.
    owners: dict[type, Node] = field(default_factory=dict)  # Of events that name no task or call.

    @property
    def crew_tasks(self) -> list[Task]:
        return self.scope.tasks

    def __del__(self) -> None:
        """Tasks and their nodes point at each other, and collecting such cycles would take a tenth
        of a runner's CPU. So they are broken here, and a task is of no use without its state."""
        for node in [each for task in self.tasks.values() for each in (task, task.body)]:
            vars(node).clear()


@dataclass(slots=True, eq=False)
class Calls:
    """Tools and functions share one numbering. Iterating gives the calls of tools."""

    numbered: list[Invocation] = field(default_factory=list)
    tools: list[Call] = field(default_factory=list)
    closed: list[Call] = field(default_factory=list)  # Of those, in the order that they ended.
    functions: dict[tuple[str, str], FunctionCall] = field(default_factory=dict)  # By task, slot.
    open: dict[int, Invocation] = field(default_factory=dict)  # Apart from delegations.
    recalled: dict[int, Call] = field(default_factory=dict)  # Of earlier turns, numbered below 0.
    allowed: Counter[str] = field(default_factory=Counter)
    returned: Counter[str] = field(default_factory=Counter)
    newer: dict[str, list[ToolSpec]] = field(default_factory=dict)  # As executors have had tools.

    def __iter__(self) -> Iterator[Call]:
        return iter(self.tools)

    @property
    def next_id(self) -> int:
        return len(self.numbered) + 1


@dataclass(slots=True, eq=False)
class Writes:
    """The ledger. `earlier` and `later` are the conversation's other turns' writes."""

    changes: list[Call] = field(default_factory=list)  # Those that happened or may have, in order.
    alike: dict[Hashable, list[Call]] = field(default_factory=dict)  # Those, by tool and subject.
    unknown: list[Call] = field(default_factory=list)
    earlier: list[Call] = field(default_factory=list)  # All of the other turns'.
    later: list[Call] = field(default_factory=list)  # Of those, the ones made since this run began.
    replaced: list[Call] = field(default_factory=list)  # Or in turns that this one replaces.
    recalled: e.LedgerRecalled | None = None  # None until it is read, and again after each wait.
    changed_at: int = 0  # Reads begun before this event may be out of date.
    rejected: dict[str, list[Call]] = field(default_factory=dict)  # Calls not approved, by tool.
    under_way: Call | None = None  # A run makes one write at a time, whatever runs side by side.
    aside: dict[Hashable, Call] = field(default_factory=dict)  # See `writes/ordering.py`.

    def add(self, call: Call, spec: ToolSpec, at: int, by_model: bool) -> None:
        self.changes.append(call)
        subject = call.subject(spec)
        for key in (
            subject.key,
            subject.first_id,
            (subject.key, None) if by_model else subject.exact,
        ):
            self.alike.setdefault((call.tool, key), []).append(call)
        if call.phase == "unknown":
            self.unknown.append(call)
        self.changed_at = at


@dataclass(slots=True, eq=False)
class Clock:
    """The budget's clock runs while a runner has the run and it is not waiting for a model."""

    began: float
    now: float
    seconds_left: float = 0
    deadline: float | None = None  # None while it stands still.
    loading: set[str] = field(default_factory=set)
    replies_at: list[float] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Usage:
    model_calls: int = 0
    tool_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = 0  # None once a call has had no price.
    tokens_before: int = 0  # Those that an earlier budget paid for.
    models: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Each is a `ModelUse`.

    def count(self, reply: e.Billed) -> None:
        self.model_calls += 1
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.cached_tokens += reply.cached_tokens
        so_far, cost, model = self.cost, reply.cost, reply.real_name or reply.model
        self.cost = None if so_far is None or cost is None else round(so_far + cost, 12)
        tokens = reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens
        more = (1, *tokens, round(min(10**6, cost or 0) * COST_UNITS), int(cost is None))
        self.models[model] = tuple(map(add, self.models.get(model, _UNUSED), more))


@dataclass(slots=True, eq=False)
class Memory:
    """What the user has said, and what has been recalled for the run."""

    answers: dict[int, str] = field(default_factory=dict)  # By their event.
    screened: int = 0  # How many of the user's messages have passed.
    retry_text: str | None = None  # What came with a retry, until it has passed too.
    conversation: e.ConversationRecalled | None = None
    facts: list[KnownFact] = field(default_factory=list)
    thread: Thread = field(default_factory=Thread)
    renames: Renames | None = None  # It comes with a thread that has writes.
    view: View | None = None  # A cache: the thread as this run sees it.
    cuts: list[Cut] = field(default_factory=list)  # The one that it found, and its own.
    reads: list[tuple[int, int]] = field(default_factory=list)  # Of the ledger: event and position.
    calls: dict[int, CallRecord] = field(default_factory=dict)  # As in `Calls.recalled`.
    dialogue: list[tuple[float, e.Event]] = field(default_factory=list)  # With the user.


@dataclass(eq=False)
class State:
    definition: Definition
    accepted: e.RunAccepted
    input: JsonObject
    clock: Clock
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    nodes: Nodes = field(default_factory=Nodes)
    calls: Calls = field(default_factory=Calls)
    writes: Writes = field(default_factory=Writes)
    usage: Usage = field(default_factory=Usage)
    memory: Memory = field(default_factory=Memory)
    waits: Waits = field(default_factory=Waits)
    fallbacks: list[str] = field(default_factory=list)
    stream: StreamState | None = None  # Only if its caller asked for a stream.

    @cached_property
    def caller(self) -> Caller:
        run = self.accepted
        trace = trace_id(run.run_id, run.traceparent)
        return Caller(run_id=run.run_id, tenant=run.tenant, user=run.user, trace_id=trace)

    @property
    def phase(self) -> str:
        return self.lifecycle.phase

    @property
    def end(self) -> e.RunEnded | None:
        return self.lifecycle.end

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def tasks(self) -> dict[str, Task]:
        return self.nodes.tasks

    def invocation(self, number: int) -> Invocation:
        return self.calls.numbered[number - 1]

    def call(self, number: int) -> Call:
        """For a number that is known to be a tool's."""
        if number < 0:
            return self.calls.recalled[number]
        return cast("Call", self.calls.numbered[number - 1])

    def specs_of(self, spec: ToolSpec) -> list[ToolSpec]:
        """The tool as the run began with it, and as executors have had it since."""
        return [spec, *self.calls.newer.get(spec.name, ())]

    @cached_property
    def _request(self) -> str:
        return "\n".join(texts_in(self.accepted.input))

    @property
    def said(self) -> list[str]:
        """The user's messages in this run: the request, and then their answers."""
        return [self._request, *self.memory.answers.values()]

    @property
    def has_screen(self) -> bool:
        screen = self.definition.screen
        return bool(screen.deny or screen.classifier)

    @property
    def all_screened(self) -> bool:
        return self.memory.screened > len(self.memory.answers) or not self.has_screen

    def summary_of(self, task: Task, slot: str) -> str | None:
        writer = task.subtask(self, slot)
        return writer.accepted.output if writer and writer.accepted else None

    @property
    def tokens_left(self) -> int:
        usage = self.usage
        used = usage.prompt_tokens + usage.completion_tokens - usage.tokens_before
        return self.definition.crew.budget.tokens - used

    def input_of(self, task: Task) -> JsonObject:
        given = self.input if task.scope.input is None else task.scope.input
        return given | task.given.item if task.given.item else given

    def with_schedule(self, crew: Definition, given: JsonObject) -> JsonObject:
        """A run that no schedule has started counts as scheduled for when it began."""
        if not crew.crew.schedule or SCHEDULED_AT in given:
            return given
        return given | {SCHEDULED_AT: rules.evaluate("now", {"now": int(self.clock.began)})}
