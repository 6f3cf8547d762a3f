"""A run as its caller sees it."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from callsheet.base.errors import Conflict, InvalidInput, Problem
from callsheet.base.moments import Since, Until
from callsheet.base.values import Frozen, Json, JsonObject, dumps
from callsheet.contracts.chat.conversations import MAX_HISTORY, ChatMessage
from callsheet.contracts.memory import Citation
from callsheet.contracts.storage import RedisHealth

Ending = Literal["completed", "degraded", "failed", "cancelled"]
Status = Literal["queued", "running", "waiting", Ending]
ACTIVE = frozenset({"queued", "running"})
ENDED = frozenset({"completed", "degraded", "failed", "cancelled"})
DEFAULT_TENANT = "default"
M = TypeVar("M", bound=BaseModel)
Secrets = Annotated[
    dict[
        Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")],
        Annotated[str, Field(min_length=1, max_length=16_384)],
    ],
    Field(max_length=32),
]


Source = Literal["tool", "reconcile", "person", "delegate", "runtime", "cache", "backup", "fixed"]


class Evidence(Frozen):
    """The call that a field's value, or an outcome's refusal, was read from.

    With a `run_id`, it is a call of that earlier turn. With `by_person`, the call was in doubt,
    and a person gave its result.
    """

    tool: str
    calls: list[int]
    path: str
    value: Json
    fallback: str | None = None
    run_id: str | None = None
    by_person: bool = Field(default=False, exclude_if=lambda value: not value)


class TaskResult(Frozen):
    name: str
    status: Literal["pending", "skipped", "undone", Status]
    outcome: str | None = None
    output: Json = None
    evidence: dict[str, Evidence] = {}
    dropped: list[str] = []
    sources: list[Citation] = []


class Effect(Frozen):
    """With `by_person`, the write was in doubt, and its result is a person's word."""

    tool: str
    args: JsonObject
    result: Json
    by_person: bool = Field(default=False, exclude_if=lambda value: not value)


class NotDone(Frozen):
    """A write that was proposed, and then refused, rejected, failed or left unknown.

    With `by_person`, it was in doubt, and that it did not happen is a person's word.
    """

    tool: str
    args: JsonObject
    reason: Problem
    by_person: bool = Field(default=False, exclude_if=lambda value: not value)


ChangeState = Literal[
    "unknown", "under_way", "done", "waiting", "undone", "not_done", "not_reached"
]


class Change(Frozen):
    """A write in brief, with the start of a few of its arguments."""

    tool: str
    state: ChangeState
    args: dict[str, str]
    by_person: bool = False


class HandledFailure(Frozen):
    """One that a task's `on_error` has skipped, or given to the task `handled_by`."""

    task: str
    reason: Problem
    handled_by: str | None = None


class Undone(Frozen):
    """A task whose work was undone. With `by`, a person did that, and no `tool` was run."""

    task: str
    tool: str
    args: JsonObject | None
    by: str | None = None


Verdict = Literal["approve", "reject", "answer", "happened", "not_happened", "retry"]


class ShownCall(Frozen):
    """A call that a user is asked to confirm, by its number, and the words for it."""

    call: int
    tool: str
    args: JsonObject
    text: str


class Waiting(Frozen):
    """What a run waits for, and the `decisions` that a person can choose from."""

    id: str
    kind: Literal["approval", "question", "confirmation", "review", "in_doubt", "timer", "event"]
    message: str
    decisions: list[Verdict]
    task: str | None = None
    tool: str | None = None
    args: JsonObject | None = None
    output: Json = None
    choices: list[str] = []
    calls: list[ShownCall] = []
    approved_by: list[str] = []
    expires: float | None = None
    event: str | None = None
    key: str | None = None

    @property
    def for_the_user(self) -> bool:
        return self.kind in ("question", "confirmation")

    @property
    def for_a_person(self) -> bool:
        return self.kind not in ("timer", "event")


class Decision(Frozen):
    """A person's word on a waiting run. `retry`, with no `waiting_id`, resumes a stopped one."""

    waiting_id: str | None = None
    decision: Verdict
    text: str | None = None
    result: Json = None
    secrets: Secrets | None = Field(default=None, repr=False)  # They replace those so named.


class Usage(Frozen):
    """`cost` is None unless each of its model calls has a known price."""

    model_calls: int = 0
    tool_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None


class Feedback(Frozen):
    rating: Literal["up", "down"]
    comment: Annotated[str, Field(max_length=2000)] | None = None


class Run(Frozen):
    id: str
    crew: str
    status: Status
    reason: Problem | None
    output: Json
    tasks: list[TaskResult]
    effects: list[Effect]
    unknown_effects: list[Effect] = []
    not_done: list[NotDone] = []
    failures: list[HandledFailure] = []
    undone: list[Undone] = []
    unverified: list[str] = []
    files: dict[str, str] = {}
    waiting: Waiting | None
    waits: list[Waiting] = []
    usage: Usage
    feedback: Feedback | None = None
    version: str | None = None  # The one that accepted it, if a service did.

    def parsed(self, model: type[M]) -> M:
        """The output as a pydantic model."""
        if self.output is None:
            why = self.reason or self.waiting
            told = f"The run is {self.status}, and has no output."
            raise Conflict(f"{told} {why.message}" if why else told)
        text = self.output if isinstance(self.output, str) else dumps(self.output)
        try:
            return model.model_validate_json(text)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            place = ".".join(["output", *map(str, first["loc"])])
            told = f"The output is no {model.__name__}. {place}: {first['msg']}."
            raise InvalidInput(told, place) from invalid


class RunSummary(Frozen):
    """`asked` is how its request begins, and `result` its output, its reason or what it waits for.

    `outcome` is its reason's code, or else its last named outcome. Without the index of runs, only
    the fields up to `inbox` are known.
    """

    id: str
    crew: str
    status: Status
    tenant: str
    user: str | None
    conversation: str | None = None
    created: float
    inbox: bool = False
    version: str | None = None
    ended: float | None = None
    asked: str = ""
    result: str = ""
    outcome: str | None = None
    changes: list[Change] | None = None
    more_changes: int = 0
    rejections: int = 0  # Of its calls, by approvers.
    tokens: int = 0
    cost: float | None = None


class RunPage(Frozen):
    """`next` is the following page's cursor. A page can be short, or empty, before the last.

    `partial` says why some runs may be missing.
    """

    runs: list[RunSummary]
    next: str | None
    partial: str | None = None


class RunFilter(Frozen):
    """With `inbox`, only runs that a person can decide on, whether they wait or still work.

    `q` is words or ids in a run's input, output and writes, and parts of its user's name. `since`
    and `until` are of when it began. Only the operator has another `tenant`, or `all_tenants`.
    """

    q: Annotated[str, Field(max_length=256)] | None = None
    since: Since | None = None
    until: Until | None = None
    tenant: Annotated[str, Field(min_length=1)] | None = None
    all_tenants: bool = False
    version: str | None = None
    inbox: bool | None = None
    crew: str | None = None
    status: Status | None = None
    user: str | None = None
    conversation: str | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 20
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}-[0-9a-f]{21}$")] | None = None


Label = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f]*$")]


class Submission(Frozen):
    """A request for a run. A `message` is free text, from which a crew and its input are found.

    `scopes` leaves the run with only these of its caller's. With `stream`, its text is released
    as it is written. `history` is what was said before, and is not on record. `replaces` names a
    message of the user's that this one edits or sends again.
    """

    crew: str | None = None
    input: JsonObject = {}
    message: str | None = None
    user: Label | None = None
    conversation: Label | None = None
    history: Annotated[list[ChatMessage], Field(max_length=MAX_HISTORY)] = []
    replaces: Label | None = None
    scopes: Annotated[list[Label], Field(max_length=100)] | None = None
    priority: Literal["low", "normal", "high"] = "normal"
    secrets: Secrets = Field(default={}, repr=False)
    stream: bool = False


class ChatTurn(Submission):
    """One that has come by a chat route. It `follows` the last reply that is on record."""

    follows: bool = False


class CrewInfo(Frozen):
    """With `any_input`, the crew's own code prepares its input, and is given whatever is sent."""

    name: str
    description: str = ""
    tasks: list[str]
    inputs: dict[str, JsonObject]
    any_input: bool = False


class ToolHealth(Frozen):
    """The tries of the last minute. Only the operator is told which tenants it is `open_for`."""

    name: str
    breaker: Literal["closed", "open", "probing"]
    ok: int
    refused: int
    failed: int
    mean_seconds: float | None
    open_for: list[str] = []


class ModelHealth(Frozen):
    """`cache_tokens` is what its replicas say that they hold. The last two are of the last minute.

    `hit_rate` is the part of its prompts that was cached, and `queue_seconds` a mean wait.
    `trouble` is why it is not `up`, or that some of its servers are down.
    """

    name: str
    up: bool = True
    trouble: str | None = None
    failures: int = 0  # Its last calls, of the last minute, that failed.
    admitted: int
    queued: int
    admitted_tokens: int
    queued_tokens: int
    cache_tokens: int | None
    hit_rate: float | None
    queue_seconds: float | None


class Alert(Frozen):
    at: float
    crew: str
    reason: Literal["failures", "fallbacks", "security"]
    run_id: str


class IndexHealth(Frozen):
    """`backlog` counts the runs that have ended or wait, and are not yet in the index."""

    state: Literal["ok", "building", "down", "none"]
    backlog: int
    trouble: str | None = None


class ServiceHealth(Frozen):
    """`trouble` is why no run could be served now. `frozen` has the reason for each crew."""

    trouble: str | None
    runs: dict[str, int]
    actors: dict[str, int]
    coroutines: dict[str, int]
    replicas: dict[str, int]
    models: list[ModelHealth] = []
    redis: RedisHealth | None = None
    index: IndexHealth | None = None
    tools: list[ToolHealth]
    quarantined: list[str] = []  # Tools that have offended, or are suspected of it.
    frozen: dict[str, str]
    alerts: list[Alert]


class Erased(Frozen):
    runs: int
