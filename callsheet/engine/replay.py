"""Replay: what a crew's current rules would have said to calls and answers that were recorded.

Each is judged on what had really happened before it, even where that would now be blocked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from callsheet.base.errors import Problem
from callsheet.base.values import Frozen, JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.history import CallRecord
from callsheet.contracts.messages import Audit, Records
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import ALREADY_DONE
from callsheet.engine.fold import apply, fold
from callsheet.engine.policy.answers.audit import judge
from callsheet.engine.policy.calls import permission
from callsheet.engine.policy.calls.arguments import arguments
from callsheet.engine.policy.history.records import records_of, said_for_rules
from callsheet.engine.policy.screen import DENIED, denying_rule, screened_text
from callsheet.engine.policy.writes import once
from callsheet.engine.state import State
from callsheet.roles.definition import Definition

if TYPE_CHECKING:
    from callsheet.engine.nodes.invocation import Invocation
    from callsheet.engine.nodes.task import Task


class Objection(Frozen):
    """`at` is the place of an event in a journal, or of a message in a transcript."""

    at: int
    verdict: Literal["blocked", "needs_approval"]
    about: Literal["message", "call", "answer"]
    problem: Problem
    tool: str | None = None
    args: JsonObject | None = None


@dataclass(frozen=True)
class Proposal:
    """A recorded call, with all that its rules may see."""

    at: int
    tool: str
    args: JsonObject
    records: Records
    scopes: list[str]
    tenant: str = ""
    approvals: int = 0


@dataclass
class Replay:
    """`done` holds the `once_per` keys of the writes so far, so give it runs oldest first."""

    crews: dict[str, Definition]
    done: set[str] = field(default_factory=set)
    calls: int = 0

    def call(self, crew: Definition, made: Proposal) -> Iterator[Objection]:
        self.calls += 1
        spec = crew.tools.get(made.tool)
        if problem := self._problem(crew, spec, made):
            verdict: Literal["blocked", "needs_approval"] = (
                "needs_approval" if problem.code == "needs_approval" else "blocked"
            )
            yield Objection(
                at=made.at,
                verdict=verdict,
                about="call",
                problem=problem,
                tool=made.tool,
                args=made.args,
            )

    def _problem(self, crew: Definition, spec: ToolSpec | None, made: Proposal) -> Problem | None:
        if not spec:
            return Problem(code="unknown_tool", message=f"'{crew.name}' has no such tool.")
        if isinstance(args := arguments(spec, made.args, made.scopes), Problem):
            return args
        earlier = sum(each.tool == spec.name for each in made.records.calls)
        if spec.max_calls is not None and earlier >= spec.max_calls:
            return Problem(code="tool_used_up", message=f"It has had its {spec.max_calls} calls.")
        if isinstance(
            approvals := permission.ruling(spec, args, made.records, crew.tools), Problem
        ):
            return approvals
        if once.key_of(made.tenant, spec, args) in self.done:
            return Problem(code=ALREADY_DONE, message="'once_per' allows no second such write.")
        if approvals > made.approvals:
            return Problem(code="needs_approval", message="It would wait for a person.")
        return None

    def succeeded(self, crew: Definition, tenant: str, call: Invocation | CallRecord) -> None:
        if (spec := crew.tools.get(call.tool)) and (key := once.key_of(tenant, spec, call.args)):
            self.done.add(key)

    def message(
        self, crew: Definition, at: int, text: str, user: str | None, given: JsonObject
    ) -> Iterator[Objection]:
        if rule := denying_rule(crew.screen, text, user, given):
            problem = Problem(code=DENIED, message=f"The deny rule `{rule}` applies.")
            yield Objection(at=at, verdict="blocked", about="message", problem=problem)

    def journal(self, recorded: Definition, entries: Sequence[e.Entry]) -> Iterator[Objection]:
        """A run of a crew that the project no longer has meets only the screen."""
        state, screened = fold(recorded, entries[:1]), 0
        for entry in entries[1:]:
            while screened <= len(state.memory.answers):
                anyone, text = next(iter(self.crews.values())), screened_text(state, screened)
                screened += 1
                yield from self.message(anyone, entry.seq - 1, text, state.caller.user, state.input)
            if not state.definition.routes and (crew := self.crews.get(state.definition.name)):
                yield from self._event(crew, state, entry)
            apply(state, entry)

    def _event(self, crew: Definition, state: State, entry: e.Entry) -> Iterator[Objection]:
        def records(task: Task) -> Records:
            return records_of(state, task).model_copy(update={"said": said_for_rules(state)})

        match event := entry.event:
            case e.CallAllowed() if (call := state.call(event.call)).tool not in BUILT_IN:
                seen, who = records(state.tasks[call.task]), state.accepted
                made = Proposal(
                    entry.seq, call.tool, call.args, seen, who.scopes, who.tenant, event.approvals
                )
                yield from self.call(crew, made)
            case e.ToolReturned():
                self.succeeded(crew, state.caller.tenant, state.invocation(event.call))
            case e.Verified() if (task := state.tasks[event.task]).phase == "working":
                work = task.assignment
                if task.body.agent and work.kind in ("task", "item") and work.task in crew.tasks:
                    asked = {"task": task.name, "assignment": work, "answer": task.agent.answer}
                    verdict = judge(crew, Audit(definition="", records=records(task), **asked))
                    for problem in (
                        verdict.problems if isinstance(verdict, e.AnswerRejected) else ()
                    ):
                        yield Objection(
                            at=entry.seq, verdict="blocked", about="answer", problem=problem
                        )
