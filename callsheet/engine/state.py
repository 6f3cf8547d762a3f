"""What a journal amounts to. Only `fold` changes it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from callsheet.contracts.errors import Problem
from callsheet.contracts.events import AnswerAccepted, ModelFailed, RunEnded, StopRequested
from callsheet.contracts.messages import Caller, Turn
from callsheet.contracts.runs import Fact, Waiting
from callsheet.contracts.tools import ToolSpec
from callsheet.contracts.values import Json, JsonObject
from callsheet.roles.definition import Definition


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
    once_key: str | None = None
    key: Literal["none", "wanted", "busy", "reserved", "settled"] = "none"
    fingerprint: str = ""  # Of the tool, arguments and response, once it is closed.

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
    name: str
    model: str
    tools: dict[str, ToolSpec]
    phase: str = "pending"
    steps: int = 0
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    open: deque[Call] = field(default_factory=deque)  # Proposed, and not closed and settled.
    answer: Json = None
    accepted: AnswerAccepted | None = None
    failures: list[ModelFailed] = field(default_factory=list)  # Since the last reply.
    rejections: list[list[Problem]] = field(default_factory=list)  # Since a tool last ran.
    withdrawn: set[str] = field(default_factory=set)
    warned: dict[str, int] = field(default_factory=dict)  # A warning's code: calls made by then.


@dataclass(slots=True, eq=False)
class State:
    definition: Definition
    caller: Caller
    input: JsonObject
    now: float
    seconds_left: float
    tasks: dict[str, Task]
    phase: str = "queued"
    length: int = 1
    epoch: int = 0
    deadline: float | None = None  # None while the clock stands still.
    calls: list[Call] = field(default_factory=list)
    writes: list[Call] = field(default_factory=list)  # The ones that happened, in order.
    facts: list[Fact] | None = None
    fallbacks: list[str] = field(default_factory=list)
    stop: StopRequested | None = None
    waiting: Waiting | None = None
    end: RunEnded | None = None
    model_calls: int = 0
    tool_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def call(self, number: int) -> Call:
        return self.calls[number - 1]

    @property
    def tokens_left(self) -> int:
        return self.definition.crew.budget.tokens - self.prompt_tokens - self.completion_tokens
