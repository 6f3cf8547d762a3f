"""Events about a run as a whole."""

from operator import not_
from typing import Literal

from pydantic import Field

from callsheet.base.errors import Problem
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts.chat.conversations import ChatMessage, Cut, Language, Span
from callsheet.contracts.history import CallRecord
from callsheet.contracts.memory import Exchange, KnownFact
from callsheet.contracts.runs import Ending, Verdict, Waiting

FORMAT = 2


class RunAccepted(Frozen):
    """`stripped` counts the hidden characters that were taken out of the input.

    `crews` are those that the caller's key is limited to. Only a conversation's run has `message`.
    """

    type: Literal["run_accepted"] = "run_accepted"
    format: int = FORMAT
    run_id: str
    crew: str
    definition: str
    version: str | None = Field(default=None, exclude_if=not_)
    tenant: str
    user: str | None
    conversation: str | None = None
    message: str | None = Field(default=None, exclude_if=not_)
    history: list[ChatMessage] = Field(default=[], exclude_if=not_)
    replaces: str | None = Field(default=None, exclude_if=not_)
    input: JsonObject
    scopes: list[str] = []
    crews: list[str] | None = None
    stripped: int = 0
    traceparent: str | None = None
    priority: Literal["low", "normal", "high"] = "normal"
    chat: bool = False
    stream: bool = False

    @property
    def is_chat(self) -> bool:
        """Whether someone is likely to be waiting for its reply."""
        return (self.chat or self.conversation is not None) and self.priority != "low"


class RunClaimed(Frozen):
    type: Literal["run_claimed"] = "run_claimed"
    epoch: int


class FactsRecalled(Frozen):
    type: Literal["facts_recalled"] = "facts_recalled"
    facts: list[KnownFact] = []
    problem: Problem | None = None


class ConversationRecalled(Frozen):
    """The run's place in its thread. In format 1 it held a copy: `turns`, `summary` and `covers`.

    `said` is for rules: all of the user's earlier messages, unless some are `lost`.
    `language` is that of their last ones, and `named` has digests of the ids in those.
    """

    type: Literal["conversation_recalled"] = "conversation_recalled"
    span: Span = Span()
    cut: Cut = Cut()
    said: list[str] | None = None
    lost: bool = False
    language: Language | None = Field(default=None, exclude_if=not_)
    named: list[str] = Field(default=[], exclude_if=not_)
    turns: list[Exchange] = []
    summary: str = ""
    covers: float | None = None


class LedgerRecalled(Frozen):
    """After a wait or a takeover, the ledger has the other turns' writes up to this position."""

    type: Literal["ledger_recalled"] = "ledger_recalled"
    until: int = 0


class CallsRecalled(Frozen):
    """Calls of earlier turns that a rule or a contract is about to read."""

    type: Literal["calls_recalled"] = "calls_recalled"
    calls: list[CallRecord] = []


class Screened(Frozen):
    """The next of the user's messages, or else a retry's text, has passed the project's screen."""

    type: Literal["screened"] = "screened"


class ExamplesMatched(Frozen):
    """For the user's latest message. `crew` is the `nearest`, unless the examples leave it open."""

    type: Literal["examples_matched"] = "examples_matched"
    crew: str | None = None
    nearest: str | None = None
    similarity: float | None = None
    problem: Problem | None = None


class RouteAsked(Frozen):
    """Makes the subtask `task`, in which a model reads `text`. It chooses unless given a `crew`."""

    type: Literal["route_asked"] = "route_asked"
    task: str
    crew: str | None
    text: str


class RouteUnclear(Frozen):
    """The user is asked for a `missing` input, or else for what they want."""

    type: Literal["route_unclear"] = "route_unclear"
    question: str
    crew: str | None = None
    input: JsonObject = {}
    missing: str | None = None
    choices: list[str] = []


class Routed(Frozen):
    """From here on, the run is this crew's."""

    type: Literal["routed"] = "routed"
    crew: str
    input: JsonObject
    by: Literal["pattern", "examples", "model", "user", "conversation"]


class InputReplaced(Frozen):
    """By one of the crew's `before_kickoff` functions."""

    type: Literal["input_replaced"] = "input_replaced"
    input: JsonObject


class StopRequested(Frozen):
    """The run takes no new step. It ends once its writes are settled. `task` is one that failed."""

    type: Literal["stop_requested"] = "stop_requested"
    status: Literal["failed", "cancelled"] = "failed"
    reason: Problem
    task: str | None = None
    detail: str = ""


class RunHeld(Frozen):
    """The run cannot go on by itself, and is set aside for a person."""

    type: Literal["run_held"] = "run_held"
    problem: Problem


class WaitOpened(Frozen):
    """It stays open until its `owner` moves on: a call, a task or, with none, the run."""

    type: Literal["wait_opened"] = "wait_opened"
    waiting: Waiting
    owner: int | str | None = None
    wake_at: float | None = None


class TimeReached(Frozen):
    """A wait has fallen due while the run was at work."""

    type: Literal["time_reached"] = "time_reached"


class RunWaiting(Frozen):
    """Nothing is left but waits, of which this is the first. In format 1 it also opened it."""

    type: Literal["run_waiting"] = "run_waiting"
    waiting: Waiting
    wake_at: float | None = None


class Decided(Frozen):
    """`by` is the person. It is None when the wait expired.

    With `staff`, it was for the user to decide, and someone else did so in their place. An
    `implicit` one is the conversation's next message, with no sign that its sender saw the wait.
    """

    type: Literal["decided"] = "decided"
    waiting_id: str
    decision: Verdict | Literal["expired"]
    by: str | None
    text: str | None = None
    result: Json = None
    staff: bool = Field(default=False, exclude_if=not_)
    implicit: bool = Field(default=False, exclude_if=not_)


class RunResumed(Frozen):
    """A held or stopped run goes on from where it was, with a new budget."""

    type: Literal["run_resumed"] = "run_resumed"
    by: str | None
    text: str | None = None


class RunEnded(Frozen):
    """`masked` says that personal data in the output was hidden."""

    type: Literal["run_ended"] = "run_ended"
    status: Ending
    reason: Problem | None = None
    output: Json = None
    masked: bool = False


AnyRunEvent = (
    RunAccepted
    | RunClaimed
    | FactsRecalled
    | ConversationRecalled
    | LedgerRecalled
    | CallsRecalled
    | Screened
    | ExamplesMatched
    | RouteAsked
    | RouteUnclear
    | Routed
    | InputReplaced
    | StopRequested
    | RunHeld
    | WaitOpened
    | TimeReached
    | RunWaiting
    | Decided
    | RunResumed
    | RunEnded
)
