"""What follows an answer's audit: its claims, its guardrails, a person and the callbacks."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.values import Json, as_text, dumps, loads, same, shorten
from callsheet.contracts import events as e
from callsheet.contracts.messages import Answered, Garbled
from callsheet.engine import codes, waits
from callsheet.engine.node import Failure, Step
from callsheet.engine.nodes.function import Returned, call_function
from callsheet.engine.state import State
from callsheet.engine.text import claims
from callsheet.roles.tree import Function

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task

_REPEATS = ("map", "loop")  # Their items and rounds have been reviewed.
_EVENTS = frozenset(
    {e.ClaimQuestioned, e.ClaimCleared, e.JudgeAsked, e.GuardrailPassed}
    | {e.AnswerReplaced, e.AnswerAccepted, e.AnswerRejected}
)


@dataclass(slots=True, eq=False)
class Review:
    """A task's review. It outlasts one answer, since a guardrail may put another in its place."""

    verified: e.AnswerHeld | None = None
    passed: int = 0  # Guardrails, by the current answer.
    failures: int = 0  # Of guardrails.
    unchecked: bool = False  # No verdict could be had on the current answer's claims.

    def step(self, state: State, task: Task) -> Step:
        if not (verified := self.verified):
            return []
        if verified.question:
            return self._claim(state, task, verified.question, verified.doubted)
        if self.passed < len(task.tree.checks):
            return self._guardrail(state, task, verified.output, task.tree.checks[self.passed])
        by_hand = task.spec.contract.human_input and task.tree.children[0].kind not in _REPEATS
        if by_hand and (asked := waits.review(state, task, verified)):
            return asked
        for index, function in enumerate(task.tree.functions):
            called = call_function(state, task, f"callback:{index}", function, verified.output)
            if not isinstance(called, Returned):
                return called
        return e.AnswerAccepted(**verified.model_dump(exclude={"type", "doubted", "question"}))

    def _claim(self, state: State, task: Task, question: str, tools: list[str]) -> Step:
        """The model gets one try at its verdict. Without one the run ends `degraded`."""
        slot = f"claim:{task.agent.steps}:{self.passed}"
        if not (checker := task.subtask(state, slot)):
            return e.ClaimQuestioned(task=task.name, slot=slot, question=question)
        if not isinstance(claimed := verdict_on_claim(state, checker), bool | None):
            return claimed
        if not claimed:
            return e.ClaimCleared(task=task.name, unchecked=claimed is None)
        message = (
            f"The answer says that something was done, and no call of {' or '.join(tools)} has "
            "done it."
        )
        advice = (
            "If it was done earlier, say only what a lookup shows, and do not do it again. If it "
            "should be done now, make the call. Otherwise say plainly that it was not done."
        )
        if made := [c for c in state.writes.changes if c.tool in tools and c.succeeded]:
            listed = "; ".join(f"{c.tool} {shorten(dumps(c.args))}" for c in made[-5:])
            message = f"The answer says that more was done than this: {listed}."
            advice += " Report only what was done."
        return _rejected(task, codes.FALSE_CLAIM, message, advice)

    def _guardrail(self, state: State, task: Task, output: Json, rule: Function | str) -> Step:
        slot = f"guardrail:{task.turn}:{self.passed}"
        if isinstance(rule, Function):
            step = call_function(state, task, slot, rule, output)
            if not isinstance(step, Returned):
                return step
            name, (passed, value) = rule.name, step.value or (False, None)
        elif not (judge := task.subtask(state, slot)):
            return e.JudgeAsked(task=task.name, slot=slot, rule=rule)
        elif not judge.accepted:
            return judge.step(state)
        else:
            name, passed = rule, judge.accepted.output["valid"]
            feedback = judge.accepted.output.get("feedback") or ""
            value = None if passed else f"{rule} {feedback}".strip()
        if not passed:
            message = f"A guardrail refused the answer: {shorten(as_text(value or name), 2000)}"
            return _rejected(task, codes.GUARDRAIL_FAILED, message)
        if value in (None, "") or same(value := as_answer(task, value), output):
            return e.GuardrailPassed(task=task.name, guardrail=name)
        return e.AnswerReplaced(task=task.name, answer=value, by=name)

    def accepts(self, event: e.Event) -> bool:
        return type(event) in _EVENTS

    def apply(self, state: State, task: Task, event: e.Event) -> None:
        """It hears of all of its task's events, also before there is an answer to review."""
        if type(event) is e.AnswerProposed:
            self.passed, self.unchecked = 0, False
        elif type(event) is e.AnswerHeld:
            self.verified = event
        elif type(event) in _EVENTS:
            self._note(state, task, event)

    def _note(self, state: State, task: Task, event: e.Event) -> None:
        match event:
            case e.AnswerRejected():
                self.failures += event.problems[0].code == codes.GUARDRAIL_FAILED
                self.verified = None
            case e.AnswerReplaced():
                self.passed, self.verified = self.passed + 1 if self.verified else 0, None
            case e.GuardrailPassed():
                self.passed += 1
            case e.JudgeAsked() if self.verified:
                brief = {"rule": event.rule, "answer": self.verified.output}
                task.add_subtask(state, f"/{event.slot}", brief, kind="judge")
            case e.ClaimQuestioned():
                task.add_claim_checker(state, f"/{event.slot}", event.question)
            case e.ClaimCleared() if self.verified:
                self.verified = self.verified.model_copy(update={"question": None})
                self.unchecked = event.unchecked


def verdict_on_claim(state: State, checker: Task) -> Step | bool | None:
    """The checker's next step, and then whether the text claims a write. None is no verdict."""
    said = [turn for turn in checker.agent.turns if isinstance(turn, Answered | Garbled)]
    step = None if said else checker.one_try(state)
    if step is not None and not isinstance(step, Problem | Failure):
        return step
    return claims.verdict(
        "".join(as_text(t.answer) if isinstance(t, Answered) else t.text for t in said)
    )


def _rejected(task: Task, code: str, message: str, advice: str = "") -> e.AnswerRejected:
    problem = Problem(code=code, message=message, advice=advice)
    return e.AnswerRejected(task=task.name, problems=[problem])


def as_answer(task: Task, value: Json) -> Json:
    """A function's result in the form that a model's answer would have."""
    if not task.spec.contract.structured:
        return as_text(value) if task.body.agent else value
    with contextlib.suppress(ValueError):
        return loads(value) if isinstance(value, str) else value
    return value
