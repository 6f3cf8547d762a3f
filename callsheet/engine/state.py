"""What a journal amounts to. Only `fold` changes it."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from callsheet.contracts.built_in import READ_RESULT
from callsheet.contracts.errors import Problem
from callsheet.contracts.events import (
    AnswerAccepted,
    ContextCut,
    ConversationRecalled,
    Decided,
    ModelFailed,
    RouteUnclear,
    RunAccepted,
    RunEnded,
    StopRequested,
    TaskBriefed,
    Verified,
)
from callsheet.contracts.memory import KnownFact
from callsheet.contracts.messages import Caller, Turn
from callsheet.contracts.runs import Waiting
from callsheet.contracts.tasks import Assignment
from callsheet.contracts.tools import ToolSpec
from callsheet.contracts.values import Json, JsonObject, digest, texts_in
from callsheet.roles.definition import Definition
from callsheet.roles.terms import Terms


@dataclass(slots=True, eq=False)
class Key:
    name: str
    once: bool  # A `once_per` key stays taken after a write. A lock is released.
    state: Literal["wanted", "busy", "reserved"] = "wanted"


@dataclass(slots=True, eq=False)
class Call:
    id: int
    task: str
    tool: str
    args: JsonObject
    spec: ToolSpec | None  # None if the role has no tool of that name.
    phase: str = "proposed"
    result: Json = None
    problem: Problem | None = None
    refusal: bool = False
    first: int | None = None  # The call whose result this one was given.
    approvals: int = 0  # Still needed.
    keys: list[Key] = field(default_factory=list)  # Unsettled, in the order to take them.
    stale: bool = False  # Its rules were checked before a wait, so they must be again.
    rereads: list["Call"] | None = None
    renews: int | None = None  # The earlier read that the runtime repeats with this one.
    ended: bool = False  # Whether an attempt in doubt is over.
    unsure: int = 0  # How often reconcile could not tell.
    reconciled: bool = False  # Whether it has been asked since anything last changed.
    held_at: int = 0
    returned_at: int = 0
    hook: bool = False  # The runtime made it, of one of the project's own functions.
    lacks: str | None = None
    fallback: str | None = None  # What stood in for the tool.
    delegate: "Task | None" = None
    _fingerprint: str = ""

    @property
    def fingerprint(self) -> str:
        """Of the tool, arguments and response. Only for a call that is closed."""
        if not self._fingerprint:
            problem = self.problem and dict(self.problem)
            self._fingerprint = digest(self.tool, self.args, self.result, problem)
        return self._fingerprint

    @property
    def writes(self) -> bool:
        return self.spec is not None and self.spec.effect == "write"

    @property
    def changes_things(self) -> bool:
        return self.spec is not None and self.spec.effect != "read"

    @property
    def succeeded(self) -> bool:
        return self.phase in ("returned", "repeated")


@dataclass(slots=True, eq=False)
class Task:
    """One of the crew's tasks, or a subtask that serves one."""

    name: str
    number: int
    assignment: Assignment
    terms: Terms
    model: str
    parent: "Task | None" = None
    brief: JsonObject = field(default_factory=dict)
    item: JsonObject = field(default_factory=dict)  # What a mapped task adds to the input.
    after: list["Task"] = field(default_factory=list)  # The steps that this step builds on.
    parts: list["Task"] | None = None  # Its items or steps, once it has them.
    unfinished: dict[str, "Task"] = field(default_factory=dict)  # Of its parts.
    phase: str = "pending"
    steps: int = 0
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    rereads: list[Call] = field(default_factory=list)  # The model is not told of these.
    open: deque[Call] = field(default_factory=deque)  # Proposed, and not closed and settled.
    below: list[Call] = field(default_factory=list)  # Its own calls, and all its subtasks'.
    hooks: dict[str, Call] = field(default_factory=dict)
    briefing: TaskBriefed | None = None
    found: list[str] = field(default_factory=list)  # By `find_tools`.
    cut: ContextCut | None = None
    answer: Json = None
    answering: Call | None = None  # A call whose result is to be the answer.
    passed: int = 0  # Guardrails, by the current answer.
    guardrail_failures: int = 0
    verified: Verified | None = None
    accepted: AnswerAccepted | None = None
    steps_before: int = 0  # Those that an earlier budget paid for.
    spent: int = 0  # Steps under the current budget, with those of the subtasks that share it.
    seconds_at_start: float = 0  # What was left of the run's.
    failures: list[ModelFailed] = field(default_factory=list)  # Since the last reply.
    rejections: list[list[Problem]] = field(default_factory=list)  # Since a tool last ran.
    withdrawn: set[str] = field(default_factory=set)
    warned: dict[str, int] = field(default_factory=dict)  # A warning's code: calls made by then.

    @property
    def tools(self) -> dict[str, ToolSpec]:
        return self.terms.tools | {READ_RESULT.name: READ_RESULT} if self.cut else self.terms.tools

    @property
    def finished(self) -> bool:
        return self.phase in ("completed", "skipped")

    @property
    def payer(self) -> "Task":
        """Whose steps this one's count as. Each item has its own, and so does a judge."""
        shares = self.assignment.kind in ("delegate", "plan", "step")
        return self.parent.payer if shares and self.parent else self

    def lineage(self) -> Iterator["Task"]:
        task: Task | None = self
        while task:
            yield task
            task = task.parent

    def withdraws(self, tool: str) -> bool:
        return any(tool in each.withdrawn for each in self.lineage())


@dataclass(slots=True, eq=False)
class State:
    definition: Definition
    caller: Caller
    accepted: RunAccepted
    input: JsonObject
    began: float
    now: float
    seconds_left: float
    tasks: dict[str, Task] = field(default_factory=dict)
    crew_tasks: list[Task] = field(default_factory=list)
    phase: str = "queued"
    length: int = 1
    epoch: int = 0
    deadline: float | None = None  # None while the clock stands still.
    calls: list[Call] = field(default_factory=list)
    writes: list[Call] = field(default_factory=list)  # The ones that happened, in order.
    unknown: list[Call] = field(default_factory=list)  # The ones that may have.
    writing: Call | None = None  # A run makes one write at a time, whatever runs side by side.
    open: dict[int, Call] = field(default_factory=dict)  # Every task's, apart from delegations.
    allowed: Counter[str] = field(default_factory=Counter)  # Calls, by tool.
    returned: Counter[str] = field(default_factory=Counter)
    loading: set[str] = field(default_factory=set)
    replies_at: list[float] = field(default_factory=list)
    answers: dict[int, str] = field(default_factory=dict)  # The user's, by their event.
    screened: int = 0  # How many of the user's messages have passed.
    unclear: list[RouteUnclear] = field(default_factory=list)
    prepared: int = 0  # How many `before_kickoff` functions have had their say.
    facts: list[KnownFact] | None = None
    conversation: ConversationRecalled | None = None
    fallbacks: list[str] = field(default_factory=list)
    stop: StopRequested | None = None
    stop_at: int = 0
    held: Problem | None = None
    held_at: int = 0
    waiting: Waiting | None = None  # Stays while the run is woken, until the matter is settled.
    decisions: dict[str, list[Decided]] = field(default_factory=dict)
    tokens_before: int = 0
    end: RunEnded | None = None
    model_calls: int = 0
    tool_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def call(self, number: int) -> Call:
        return self.calls[number - 1]

    @property
    def said(self) -> list[str]:
        """The user's messages in this run: the request, and then their answers."""
        return ["\n".join(texts_in(self.accepted.input)), *self.answers.values()]

    @property
    def all_screened(self) -> bool:
        screen = self.definition.screen
        return not (screen.deny or screen.classifier) or self.screened > len(self.answers)

    @property
    def first_task(self) -> Task:
        return next(iter(self.tasks.values()))

    def summary_of(self, task: Task, slot: str) -> str | None:
        writer = self.tasks.get(f"{task.name}/{slot}")
        return writer.accepted.output if writer and writer.accepted else None

    @property
    def tokens_left(self) -> int:
        used = self.prompt_tokens + self.completion_tokens - self.tokens_before
        return self.definition.crew.budget.tokens - used

    def input_of(self, task: Task) -> JsonObject:
        return self.input | task.item if task.item else self.input
