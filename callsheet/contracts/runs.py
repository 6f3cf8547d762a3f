"""A run as its caller sees it."""

from typing import Literal

from callsheet.contracts.errors import Problem
from callsheet.contracts.values import Frozen, Json, JsonObject

Ending = Literal["completed", "degraded", "failed", "cancelled"]
Status = Literal["queued", "running", "waiting", Ending]
ENDED = frozenset({"completed", "degraded", "failed", "cancelled"})
DEFAULT_TENANT = "default"


class Evidence(Frozen):
    """The call that a field's value, or an outcome's refusal, was read from."""

    tool: str
    calls: list[int]
    path: str
    value: Json


class TaskResult(Frozen):
    name: str
    status: Literal["pending", "running", "waiting", "completed", "failed", "cancelled"]
    outcome: str | None = None
    output: Json = None
    evidence: dict[str, Evidence] = {}
    dropped: list[str] = []


class Effect(Frozen):
    tool: str
    args: JsonObject
    result: Json


class Waiting(Frozen):
    id: str
    kind: Literal["approval", "question", "review", "in_doubt"]
    message: str
    task: str
    tool: str | None = None
    args: JsonObject | None = None


class Usage(Frozen):
    model_calls: int = 0
    tool_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Run(Frozen):
    id: str
    crew: str
    status: Status
    reason: Problem | None
    output: Json
    tasks: list[TaskResult]
    effects: list[Effect]
    waiting: Waiting | None
    usage: Usage


class RunSummary(Frozen):
    id: str
    crew: str
    status: Status
    tenant: str
    user: str | None
    created: float


class Fact(Frozen):
    """Something known about a user, and the call that stored it."""

    key: str
    value: str
    source: Literal["user", "tool"]
    confidence: float
    at: float
    expires: float | None = None
    run_id: str
    call: int
