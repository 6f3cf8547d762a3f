"""What a journal amounts to. Only `fold` changes it."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject, digest, texts_in
from callsheet.contracts.built_in import REMEMBER
from callsheet.contracts.events import (
    AnswerAccepted,
    AnswerHeld,
    ContextCut,
    ConversationRecalled,
    Decided,
    LedgerRecalled,
    ModelFailed,
    RouteUnclear,
    RunAccepted,
    RunEnded,
    Spellings,
    StopRequested,
    TaskBriefed,
)
from callsheet.contracts.memory import KnownFact
from callsheet.contracts.messages import Caller, Turn
from callsheet.contracts.runs import Waiting
from callsheet.contracts.subjects import Subject
from callsheet.contracts.tasks import Assignment
from callsheet.contracts.tools import ToolSpec
from callsheet.roles.agents import Agent
from callsheet.roles.definition import Definition


@dataclass(slots=True, eq=False)
class Key:
    name: str
    once: bool  # A `once_per` key stays taken after a write. A lock is released.
    state: Literal["wanted", "busy", "reserved"] = "wanted"
    spellings: Spellings | None = None
    alike: bool = False  # One in another letter case has been used, and a person is asked.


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
    approved: int = 0
    escalated: str | None = None
    again: bool = False  # It was made before the user's latest message, so they are asked.
    confirmed: bool = False
    checked: list[str] = field(default_factory=list)  # The guards that it has passed.
    later: bool = False  # Of another turn of the conversation, begun after this run.
    nth: int = 0  # How often its tool had succeeded when it was allowed.
    keys: list[Key] = field(default_factory=list)  # Unsettled, in the order to take them.
    stale: bool = False  # Its rules were checked before a wait, so they must be again.
    rereads: list["Call"] = field(default_factory=list)
    renews: int | None = None  # The earlier read that the runtime repeats with this one.
    ended: bool = False  # Whether an attempt in doubt is over.
    unsure: int = 0  # How often reconcile could not tell.
    reconciled: bool = False  # Whether it has been asked since anything last changed.
    allowed_at: int = 0
    judged_at: int = 0
    waited_at: int = 0
    held_at: int = 0
    returned_at: int = 0
    hook: bool = False  # The runtime made it, of one of the project's own functions.
    lacks: str | None = None
    fallback: str | None = None  # What stood in for the tool.
    delegate: "Task | None" = None
    _fingerprint: str = ""
    _subject: Subject | None = None

    def subject(self, spec: ToolSpec) -> Subject:
        """Only for a call whose arguments are final."""
        self._subject = self._subject or spec.profile.subject(self.args)
        return self._subject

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
    def acts(self) -> bool:
        """Whether it is a model's call that changes something outside the runtime."""
        return self.changes_things and not self.hook and self.spec is not REMEMBER

    @property
    def only_looks(self) -> bool:
        """By its name, though it was never marked as a read."""
        return self.spec is not None and self.spec.profile.action == "read"

    @property
    def exclusive(self) -> bool:
        """Whether it has to be the run's only change under way."""
        return self.writes or bool(self.changes_things and self.spec and self.spec.rules)

    @property
    def succeeded(self) -> bool:
        return self.phase in ("returned", "repeated")


@dataclass(slots=True, eq=False)
class Task:
    """One of the crew's tasks, or a subtask that serves one."""

    name: str
    number: int
    assignment: Assignment
    terms: Agent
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
    stopping: Call | None = None  # Its model's call of `stop_without_acting`.
    blocked: bool = False  # It has stopped without acting, or was skipped for one that has.
    unchecked: bool = False  # No verdict could be had on the current answer's claims.
    passed: int = 0  # Guardrails, by the current answer.
    guardrail_failures: int = 0
    verified: AnswerHeld | None = None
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
        return self.terms.tools_after(self.cut)

    @property
    def searchable(self) -> list[str]:
        return self.terms.spare if self.cut and self.cut.max_tools else self.terms.searchable

    @property
    def finished(self) -> bool:
        return self.phase in ("completed", "skipped", "declined")

    @property
    def has_acted(self) -> bool:
        made = (call for call in self.below if call.phase in ("returned", "unknown"))
        return any(call.acts and not call.only_looks for call in made)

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
    changes: list[Call] = field(default_factory=list)  # Those that happened or may have, in order.
    earlier: list[Call] = field(default_factory=list)  # Those of the conversation's other turns.
    ledger: LedgerRecalled | None = None  # None until it is read, and again after each wait.
    changed_at: int = 0  # Reads begun before this event may be out of date.
    rejected: set[str] = field(default_factory=set)  # Tools of which a call was not approved.
    current: dict[str, list[ToolSpec]] = field(default_factory=dict)  # Tools' newer guards.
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

    def specs_of(self, spec: ToolSpec) -> list[ToolSpec]:
        """The tool as the run began with it, and as executors have had it since."""
        return [spec, *self.current.get(spec.name, ())]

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
