"""What follows an answer's audit: its claims, its guardrails, a person and the callbacks."""

import contextlib

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem
from callsheet.contracts.fields import HOOK
from callsheet.contracts.messages import Answered, Garbled
from callsheet.contracts.tasks import HookKind
from callsheet.contracts.values import Json, as_text, dumps, loads, same, shorten
from callsheet.engine import budget, claims, people, replies
from callsheet.engine.branches import Step
from callsheet.engine.fold_tasks import FALSE_CLAIM, GUARDRAIL_FAILED
from callsheet.engine.hooks import Returned, call_hook
from callsheet.engine.state import State, Task


def review(state: State, task: Task, verified: e.AnswerHeld) -> Step | Task:
    """A task among the results is a judge that has yet to answer."""
    contract = task.terms.contract
    if verified.question:
        return _claim(state, task, verified.question, verified.doubted)
    if not contract.for_each:  # A mapped task's items have each been through these.
        if task.passed < len(contract.checks):
            return _guardrail(state, task, verified.output, *contract.checks[task.passed])
        if contract.human_input and (step := people.review(state, task, verified)):
            return step
    for index, hook in enumerate(contract.callback):
        called = call_hook(state, task, f"callback:{index}", "callback", hook, verified.output)
        if not isinstance(called, Returned):
            return called
    return e.AnswerAccepted(**verified.model_dump(exclude={"type", "doubted", "question"}))


def _claim(state: State, task: Task, question: str, tools: list[str]) -> e.Event | Task:
    """The model gets one try at its verdict. Without one the run goes on, and ends `degraded`."""
    slot = f"claim:{task.steps}:{task.passed}"
    if not (checker := state.tasks.get(f"{task.name}/{slot}")):
        return e.ClaimQuestioned(task=task.name, slot=slot, question=question)
    said = [turn for turn in checker.turns if isinstance(turn, Answered | Garbled)]
    if not (said or replies.gave_up(state, checker) or budget.spent(state, checker)):
        return checker
    text = "".join(as_text(t.answer) if isinstance(t, Answered) else t.text for t in said)
    if not (claimed := claims.verdict(text)):
        return e.ClaimCleared(task=task.name, unchecked=claimed is None)
    message = (
        f"The answer says that something was done, and no call of {' or '.join(tools)} has done "
        "it. If it should be done, make the call. Otherwise say plainly that it was not done."
    )
    if made := [c for c in state.changes if c.tool in tools and c.succeeded]:
        listed = "; ".join(f"{c.tool} {shorten(dumps(c.args))}" for c in made[-5:])
        message += f" Report only what was done: {listed}."
    return e.AnswerRejected(task=task.name, problems=[Problem(code=FALSE_CLAIM, message=message)])


def _guardrail(state: State, task: Task, output: Json, kind: HookKind, rule: str) -> Step | Task:
    slot, name = f"guardrail:{task.steps}:{task.passed}", rule.removeprefix(HOOK)
    if rule.startswith(HOOK):
        step = call_hook(state, task, slot, kind, rule, output)
        if not isinstance(step, Returned):
            return step
        passed, value = step.value or (False, None)
    elif not (judge := state.tasks.get(f"{task.name}/{slot}")):
        return e.JudgeAsked(task=task.name, slot=slot, rule=rule)
    elif not judge.accepted:
        return judge
    else:
        passed = judge.accepted.output["valid"]
        value = None if passed else f"{rule} {judge.accepted.output.get('feedback') or ''}".strip()
    if not passed:
        message = f"A guardrail refused the answer: {shorten(as_text(value or name), 2000)}"
        problem = Problem(code=GUARDRAIL_FAILED, message=message)
        return e.AnswerRejected(task=task.name, problems=[problem])
    if value in (None, "") or same(value := as_answer(task, value), output):
        return e.GuardrailPassed(task=task.name, guardrail=name)
    return e.AnswerReplaced(task=task.name, answer=value, by=name)


def as_answer(task: Task, value: Json) -> Json:
    """A function's result in the form that a model's answer would have."""
    if not task.terms.contract.structured:
        return as_text(value)
    with contextlib.suppress(ValueError):
        return loads(value) if isinstance(value, str) else value
    return value
