"""What the runner asks of the other actors. All but three of the answers are events."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from callsheet.base.errors import Problem
from callsheet.base.excerpts import page, readable
from callsheet.base.tracing import span_id
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts.chat.conversations import ThreadView
from callsheet.contracts.events import ContextCut, ProposedCall, Thought
from callsheet.contracts.history import CallRecord, History
from callsheet.contracts.memory import Exchange, KnownFact, Origin, Passage
from callsheet.contracts.scheduling import ListReplicas
from callsheet.contracts.tasks import Assignment
from callsheet.contracts.tools import ToolSpec


class Caller(Frozen):
    """Whose run it is. Taken from the journal's first event, never from a model."""

    run_id: str
    tenant: str
    user: str | None
    trace_id: str

    def traceparent(self, span: str) -> str:
        return f"00-{self.trace_id}-{span_id(self.run_id, span)}-01"


class Reasoned(Frozen):
    thought: Thought | None = Field(default=None, exclude_if=lambda thought: thought is None)


class Called(Reasoned):
    turn: Literal["called"] = "called"
    calls: dict[int, ProposedCall]


class Responded(Frozen):
    turn: Literal["responded"] = "responded"
    call: int
    tool: str
    response: Json
    paged: bool = False

    def within(self, chars: int) -> "Responded":
        """A page is cut only if it is far too long, as when the limit has since been lowered."""
        if len(readable(self.response)) <= (2 * chars if self.paged else chars):
            return self
        first = page(self.response, self.call, chars)
        return self.model_copy(update={"response": first, "paged": True})


class Answered(Reasoned):
    turn: Literal["answered"] = "answered"
    answer: Json


class Garbled(Frozen):
    turn: Literal["garbled"] = "garbled"
    text: str


class Corrected(Frozen):
    turn: Literal["corrected"] = "corrected"
    problems: list[Problem]


Turn = Annotated[Called | Responded | Answered | Garbled | Corrected, Field(discriminator="turn")]


class Offer(Frozen):
    """What a model can usefully say next: argument schemas by tool, and answer schemas."""

    tools: dict[str, JsonObject]
    answers: list[JsonObject]


class Records(Frozen):
    """All that a task's rules and evidence may see. `said` is None if some of it is lost."""

    input: JsonObject
    user: str | None
    now: float
    context: JsonObject
    calls: list[CallRecord]
    said: list[str] | None = []
    scheduled_at: str | None = None

    @cached_property
    def history(self) -> History:
        return History(self.calls)

    def add(self, call: CallRecord) -> None:
        self.history.add(call)
        self.calls.append(call)


class Unmade(Frozen):
    """A write that is not done. `refused` says that someone said no, so that nothing broke."""

    call: CallRecord
    refused: bool


class GroundingContext(Frozen):
    """What an answer's free text is checked against, beside the records."""

    said: list[str]
    texts: list[Json]
    earlier: list[CallRecord]  # The writes of the conversation's other turns, and of outer crews.
    known: list[CallRecord] = []  # Their other calls.
    unmade: list[Unmade]
    tried: list[CallRecord] = []  # Writes that were not made, in this turn or lately.
    replaced: bool = False  # The answer is a guardrail's or a tool's, whose figures are its own.
    withdrawable: bool = False  # An earlier turn's request waits for staff.
    outer_tools: dict[str, ToolSpec] = {}  # Those of the tasks that came before its child crew.
    outer_evidence: bool = False  # Whether one of those ties a field to a tool.


class Recalled(Frozen):
    facts: list[KnownFact] = []
    passages: list[Passage] = []
    summary: str = ""
    turns: list[Exchange] = []
    notes: list[str] = []  # What staff wrote with their decisions on the tasks in its context.


class Kept(Frozen):
    """How many first turns a plan leaves out, since a planner keeps them under this name."""

    name: str
    turns: int = 0


class Forgotten(Frozen):
    """A planner's answer when it needs the turns that were left out."""

    type: Literal["forgotten"]


class Plan(Frozen):
    """`brief` is what a subtask was told. It comes from a model, so it is never a template."""

    type: Literal["plan"] = "plan"
    caller: Caller
    definition: str
    task: str
    assignment: Assignment
    brief: JsonObject
    model: str
    events: int  # How many of the run's it was made from.
    step: int
    attempt: int
    tokens_left: int
    input: JsonObject
    context: JsonObject
    turns: list[Turn]
    kept: Kept | None = None
    replica: str = ""  # The scheduler's choice, where its model has several.
    draft: str | None = None  # The name under which its reply can be read as it is written.
    offer: Offer | None = None
    recalled: Recalled | None = None
    thread: ThreadView | None = None
    cut: ContextCut | None = None
    tools: list[str] | None = None  # Those to list, if not all of the role's.
    down: list[str] = []
    found: list[str]  # Those that `find_tools` has added since.


class ReadDraft(Frozen):
    """Answered once the reply to the plan with this `draft` holds more whole sentences."""

    type: Literal["read_draft"] = "read_draft"
    name: str
    longer_than: int


class Draft(Frozen):
    type: Literal["draft"]
    text: str


class WaitForModel(Frozen):
    type: Literal["wait_for_model"] = "wait_for_model"
    task: str
    model: str
    definition: str
    assignment: Assignment


class ToolRequest(Frozen):
    caller: Caller
    call: int
    tool: str
    args: JsonObject
    idempotency_key: str
    role: str = ""
    function: str = ""  # Its name as written, if it is one of the project's. `tool` is its key.

    @property
    def name(self) -> str:
        return self.function or self.tool


class Execute(ToolRequest):
    type: Literal["execute"] = "execute"
    epoch: int
    signature: str
    guards: list[str]  # Those of the tool's versions that the call has passed.
    write: bool
    timeout: float
    step: bool = False  # A `python` task's own call, which has failed once it has raised.


class Reconcile(ToolRequest):
    type: Literal["reconcile"] = "reconcile"
    ended: bool


class Audit(Frozen):
    type: Literal["audit"] = "audit"
    definition: str
    task: str
    assignment: Assignment
    answer: Json
    records: Records
    grounding: GroundingContext | None = None


class Recall(Frozen):
    type: Literal["recall"] = "recall"
    caller: Caller
    definition: str
    about: str


class Remember(Frozen):
    type: Literal["remember"] = "remember"
    caller: Caller
    call: int
    key: str
    value: str
    at: float
    origins: list[Origin]


class Search(Frozen):
    """Among `tools` and a role's knowledge. It answers a `call` or, with none, briefs the task."""

    type: Literal["search"] = "search"
    definition: str
    task: str
    role: str | None
    tools: list[str]
    query: str
    call: int | None = None


class MatchExamples(Frozen):
    type: Literal["match_examples"] = "match_examples"
    definition: str
    text: str


class Drive(Frozen):
    """Asks a runner to take one run and answer when the run has ended or is waiting."""

    type: Literal["drive"] = "drive"
    run_id: str


Request = Annotated[
    Plan
    | ReadDraft
    | WaitForModel
    | ListReplicas
    | Execute
    | Reconcile
    | Audit
    | Recall
    | Remember
    | Search
    | MatchExamples
    | Drive,
    Field(discriminator="type"),
]
