"""What the steps with no model share: their value is the task's answer, under its contract."""

from collections.abc import Iterator
from typing import ClassVar, cast

from callsheet.base.errors import Problem
from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.messages import Audit
from callsheet.contracts.tasks import MAIN_OUTCOME, Outcome
from callsheet.engine.node import Failure, Step
from callsheet.engine.nodes.function import Returned
from callsheet.engine.nodes.invocation import CLOSED, Invocation
from callsheet.engine.nodes.task import Body, Task
from callsheet.engine.policy.answers import evidence
from callsheet.engine.policy.answers.audit import as_declared, judge, shaped
from callsheet.engine.policy.history.call_index import records_for_contract
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec

_VERDICTS = (e.AnswerAccepted, e.AnswerHeld, e.AnswerRejected, e.AnswerReplaced, e.TaskDeclined)


class StepBody(Body):
    """A subclass gives `work`, and lists its own events in `EVENTS`."""

    EVENTS: ClassVar[tuple[type, ...]] = ()

    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self.task, self.spec, self.tries = cast(Task, task), spec, 0
        self._replaced: Returned | None = None
        self.rejected: list[Problem] = []

    def work(self, state: State) -> Step | Returned:
        raise NotImplementedError

    def step(self, state: State) -> Step:
        if self.rejected:
            message = " ".join(each.message for each in self.rejected)
            return self.failure(self.rejected[0].code, message)
        step = self._replaced or self.work(state)
        return self.verdict(state, step.value) if isinstance(step, Returned) else step

    def failure(self, code: str, message: str) -> Failure:
        problem = Problem(code=code, message=f"The task '{self.task.name}' failed. {message}")
        return Failure(self.task.name, problem, retryable=True)

    def verdict(self, state: State, value: Json, refusal: str | None = None) -> e.Event:
        """No model wrote any of it, so it needs no auditor. The first outcome that holds counts."""
        task, contract = self.task, self.task.spec.contract
        checked = contract.structured or contract.reads_calls
        named = value.get("outcome") if isinstance(value, dict) else None
        endings = {n: o for n, o in contract.endings.items() if checked and o.refusal == refusal}
        if contract.outcomes and isinstance(named, str) and named in endings:
            endings = {named: endings[named]}
        verdicts = []
        for verdict in self._judged(state, value, endings):
            if not isinstance(verdict, e.AnswerRejected):
                return verdict
            verdicts.append(verdict)
        if verdicts:
            return verdicts[0]
        outcome = MAIN_OUTCOME if contract.outcomes else None
        accepted = e.AnswerHeld if contract.reviewed else e.AnswerAccepted
        return accepted(task=task.name, outcome=outcome, output=value)

    def _judged(self, state: State, value: Json, endings: dict[str, Outcome]) -> Iterator[e.Event]:
        task, contract = self.task, self.task.spec.contract
        for name, outcome in endings.items():
            records, filled = (
                records_for_contract(state, task),
                {"outcome": name} if contract.outcomes else {},
            )
            admissible = evidence.Admissible(task.definition, task.assignment, task.name, records)
            for tool in () if self._replaced else evidence.tied_tools(outcome):
                if found := next(admissible.bindings(outcome, tool), None):
                    filled |= {k: shaped(outcome, k, v) for k, v in found.fields.items()}
            answer = (value if isinstance(value, dict) else {}) | filled if filled else value
            if isinstance(answer, dict):
                answer = {k: as_declared(outcome.output.get(k), v) for k, v in answer.items()}
            about = {"task": task.name, "assignment": task.assignment, "definition": ""}
            audit = Audit.model_construct(None, answer=answer, records=records, **about)
            yield judge(task.definition, audit)

    def accepts(self, event: e.Event) -> bool:
        return type(event) in self.EVENTS or type(event) in _VERDICTS

    def apply(self, state: State, event: e.Event) -> None:
        if isinstance(event, e.AnswerRejected):
            self.rejected, self._replaced, self.task.review.passed = event.problems, None, 0
        elif isinstance(event, e.AnswerReplaced):
            self._replaced = Returned(event.answer)

    def resume(self, state: State, event: e.RunResumed) -> None:
        self.rejected = []


class CallStep(StepBody):
    """One call. It is made again only where it is known not to have run, or a person says so."""

    EVENTS: ClassVar[tuple[type, ...]] = (e.StepCalled,)

    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        super().__init__(state, spec, task)
        self.call: Invocation | None = None
        self._called_at = self._epoch = self._tries_before = 0

    def proposal(self, state: State) -> Step:
        raise NotImplementedError

    def start(self, state: State, event: e.StepCalled) -> Invocation:
        raise NotImplementedError

    def failed(self, state: State, call: Invocation, problem: Problem) -> Step:
        return self.failure(problem.code, problem.message)

    def work(self, state: State) -> Step | Returned:
        if not (call := self.call):
            return self.proposal(state)
        if call.id in state.calls.open:
            return call.step(state)
        if not (problem := call.problem):
            return Returned(call.result)
        if not call.refusal and problem.code == "stopped":
            # By a stop that is over, or by a takeover. Or else a cancel is still in the inbox.
            past = state.lifecycle.stop_at > self._called_at or state.lifecycle.epoch != self._epoch
            return self.proposal(state) if past else []
        if not call.refusal and problem.code == "not_happened" and self.may_retry:
            return self.proposal(state)
        return self.failed(state, call, problem)

    @property
    def may_retry(self) -> bool:
        """If its call proves not to have happened."""
        spec = self.call.spec if self.call else None
        return spec is not None and self.tries - self._tries_before <= spec.retries

    def done(self, state: State, task: Task) -> tuple[int, Json] | None:
        """From when its call returns, so that a cancel just then leaves nothing behind."""
        if not (self.call and self.call.phase == "returned"):
            return None
        answer = task.accepted or self.verdict(state, self.call.result)
        output = answer.output if isinstance(answer, e.Verified) else self.call.result
        return self.call.attempt.closed_at, output

    def apply(self, state: State, event: e.Event) -> None:
        super().apply(state, event)
        if isinstance(event, e.StepCalled):
            self.call, self._called_at = self.start(state, event), state.lifecycle.length
            self.tries, self._epoch = self.tries + 1, state.lifecycle.epoch

    def resume(self, state: State, event: e.RunResumed) -> None:
        if (call := self.call) and call.phase in CLOSED and self.may_run_again(call):
            self.call = None
        self._tries_before = self.tries
        super().resume(state, event)

    def may_run_again(self, call: Invocation) -> bool:
        """Not over a result that its undo may yet need."""
        return not call.succeeded or (bool(self.rejected) and not self.task.tree.undo)
