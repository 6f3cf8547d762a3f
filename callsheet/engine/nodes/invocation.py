"""What a call of a tool and a call of a function share: one attempt, and what became of it.

- A write starts only in `intended`, which only `WriteIntended` leads to.
- It leaves `intended` or `in_doubt` only when it is known what became of it, or as `unknown`.
  `CallHeld` and `RulesChanged` both say that it was not started.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.tools import ToolSpec
from callsheet.engine import codes, commands as c, waits
from callsheet.engine.node import Moves, Step
from callsheet.engine.state import State

CLOSED = frozenset({"returned", "failed", "refused", "repeated", "unknown"})
_ENDS: dict[type, str] = {
    e.ToolReturned: "returned",
    e.ToolFailed: "failed",
    e.WriteInDoubt: "in_doubt",
}
ATTEMPT: Moves = {
    "allowed": _ENDS | {e.WriteIntended: "intended", e.CallHeld: "held", e.CallRefused: "refused"},
    "intended": _ENDS | {e.CallHeld: "held"},
    "in_doubt": _ENDS | {e.ReconcileUnsure: "in_doubt", e.WriteUnknown: "unknown"},
    "held": {e.CallReleased: "allowed", e.CallRefused: "refused"},
}


@dataclass(slots=True, eq=False)
class Attempt:
    """Bookkeeping for one call. A field that ends in `_at` is an event's number, or a time."""

    nth: int = 0  # How often its tool had succeeded when it was allowed.
    checked: list[str] = field(default_factory=list)  # The guards that it has passed.
    ended: bool = False  # Whether an attempt in doubt is over.
    given_up: bool = False  # Whether its executor has stopped expecting it to return.
    unsure: int = 0  # How often reconcile could not tell.
    unsure_at: float = 0
    reconciled: bool = False  # Whether it has been asked since anything last changed.
    by_person: bool = False  # Whether what became of it is a person's word.
    held_at: int = 0
    closed_at: int = 0  # When it returned, or was left unknown.


@dataclass(eq=False)
class Invocation:
    MOVES: ClassVar[Moves] = ATTEMPT
    topic = ""  # Calls on one topic go to one executor.

    id: int
    task: str
    tool: str
    args: JsonObject
    spec: ToolSpec | None  # None if the role has no tool of that name.
    phase: str = "proposed"
    result: Json = None
    problem: Problem | None = None
    refusal: bool = False  # Whether its problem is one that an outcome can rest on.
    attempt: Attempt = field(default_factory=Attempt)

    @property
    def writes(self) -> bool:
        return self.spec is not None and self.spec.effect == "write"

    @property
    def changes_things(self) -> bool:
        return self.spec is not None and self.spec.effect != "read"

    @property
    def succeeded(self) -> bool:
        return self.phase in ("returned", "repeated")

    def enter(self, state: State) -> None:
        state.calls.numbered.append(self)
        state.calls.open[self.id] = self
        state.tasks[self.task].calls.invoked.append(self)

    def refuse(self, code: str, message: str, advice: str = "") -> e.CallRefused:
        problem = Problem(code=code, message=message, advice=advice)
        return e.CallRefused(call=self.id, problem=problem)

    def step(self, state: State) -> Step:
        if self.phase == "in_doubt":
            return waits.doubt(state, self)
        if self.phase == "held":
            return waits.held_call(state, self)
        starts = self.phase == "intended" or not self.writes
        return [c.RunTool(self.id)] if starts else e.WriteIntended(call=self.id)

    def wind_down(self, state: State) -> Step:
        """See through what may be changing things, and refuse what has not begun."""
        if self.phase in ("proposed", "allowed", "held") and not self.may_have_begun:
            return self.refuse("stopped", "The run was stopped before this call was made.")
        return self.step(state)

    @property
    def may_have_begun(self) -> bool:
        """Only of a change that needs no intent."""
        return False

    def accepts(self, event: e.Event) -> bool:
        return type(event) in self.MOVES.get(self.phase, ())

    def apply(self, state: State, event: e.Event) -> None:
        was_in_doubt = self.phase == "in_doubt"
        self.phase, attempt = self.MOVES[self.phase][type(event)], self.attempt
        match event:
            case e.ToolReturned():
                self.result, self.problem, attempt.closed_at = (
                    event.result,
                    None,
                    state.lifecycle.length,
                )
                attempt.by_person = was_in_doubt and event.source == "person"
                state.calls.returned[self.tool] += 1
            case e.ToolFailed():
                self.problem, self.refusal = event.problem, event.refusal
                attempt.by_person = was_in_doubt and waits.is_denied(state, self)
            case e.CallRefused():
                self.problem, self.refusal = event.problem, event.problem.code in codes.EVIDENCE
            case e.CallHeld():
                self.problem, attempt.held_at = event.problem, state.lifecycle.length
            case e.CallReleased():
                self.problem = None
            case e.WriteInDoubt():
                self.problem, attempt.reconciled = event.problem, False
                attempt.ended = event.ended or (was_in_doubt and attempt.ended)
                attempt.given_up |= event.problem.code == codes.NEVER_RETURNED
            case e.ReconcileUnsure():
                attempt.unsure, attempt.reconciled = attempt.unsure + 1, True
                attempt.unsure_at = state.now
            case e.WriteUnknown():
                cause = self.problem.message if self.problem else ""
                message, advice = f"{cause} Its outcome is unknown.", "Do not repeat it."
                self.problem = Problem(code=codes.OUTCOME_UNKNOWN, message=message, advice=advice)
                attempt.closed_at = state.lifecycle.length
