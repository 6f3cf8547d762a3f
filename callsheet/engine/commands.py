"""What the engine asks the runner to do. Each one ends in one event.

A command is a value. While the engine keeps returning an equal one, the runner leaves it to
run, and as soon as the engine no longer does, the runner cancels it.
"""

from dataclasses import dataclass, field

from callsheet.base.values import JsonObject
from callsheet.contracts.events import CrewEntered, RequestsCancelled, Routed, Spellings, UndoEnded


@dataclass(frozen=True, slots=True)
class AskModel:
    task: str
    step: int
    attempt: int
    after: float = field(compare=False)


@dataclass(frozen=True, slots=True)
class ReleaseText:
    task: str
    reply: int
    after: int  # Characters that have been released.


@dataclass(frozen=True, slots=True)
class AwaitModel:
    task: str


@dataclass(frozen=True, slots=True)
class AwaitPlace:
    task: str


@dataclass(frozen=True, slots=True)
class AuditAnswer:
    task: str
    step: int


@dataclass(frozen=True, slots=True)
class RunTool:
    call: int


@dataclass(frozen=True, slots=True)
class ReconcileWrite:
    call: int
    ended: bool


@dataclass(frozen=True, slots=True)
class RecallFacts:
    pass


@dataclass(frozen=True, slots=True)
class MatchMessage:
    """The user's latest, with the crews' examples."""


@dataclass(frozen=True, slots=True)
class BriefTask:
    task: str


@dataclass(frozen=True, slots=True)
class CheckKey:
    call: int
    args: JsonObject = field(compare=False)


@dataclass(frozen=True, slots=True)
class ReserveKey:
    call: int
    key: str
    wait: bool
    spellings: Spellings | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class SettleKey:
    call: int
    key: str
    done: bool
    spellings: Spellings | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class EnterCrew:
    """Unless it is frozen. Without a `task`, the whole run goes to it."""

    then: Routed | CrewEntered = field(compare=False)
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Expire:
    at: float
    task: str | None = None


@dataclass(frozen=True, slots=True)
class Wake:
    """At a time on the wall's clock, where `Expire` is on the budget's."""

    at: float


@dataclass(frozen=True, slots=True)
class Listen:
    task: str
    topic: str
    until: float  # An event that is sent later is not this wait's.


@dataclass(frozen=True, slots=True)
class StopListening:
    task: str
    topic: str
    until: float


@dataclass(frozen=True, slots=True)
class FreeKeys:
    """The `once_per` keys and daily totals of undone writes, each behind its call's number."""

    keys: tuple[tuple[int, str], ...]
    then: UndoEnded = field(compare=False)


@dataclass(frozen=True, slots=True)
class CancelRuns:
    """Earlier turns of the conversation, which wait."""

    runs: tuple[str, ...]
    then: RequestsCancelled = field(compare=False)


@dataclass(frozen=True, slots=True)
class Await:
    """A node says that it only waits. No runner is given this."""


ActorCommand = (
    AskModel
    | AwaitModel
    | AuditAnswer
    | RunTool
    | ReconcileWrite
    | RecallFacts
    | MatchMessage
    | BriefTask
)
Command = (
    Wake
    | Await
    | Listen
    | StopListening
    | FreeKeys
    | CancelRuns
    | ActorCommand
    | ReleaseText
    | AwaitPlace
    | CheckKey
    | ReserveKey
    | SettleKey
    | EnterCrew
    | Expire
)
