"""What follows an answer's audit: its guardrails, a person, and then the task's callbacks."""

import contextlib

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem
from callsheet.contracts.fields import HOOK
from callsheet.contracts.tasks import HookKind
from callsheet.contracts.values import Json, as_text, loads, same, shorten
from callsheet.engine import people
from callsheet.engine.branches import Step
from callsheet.engine.fold_tasks import GUARDRAIL_FAILED
from callsheet.engine.hooks import Returned, call_hook
from callsheet.engine.state import State, Task


def review(state: State, task: Task, verified: e.Verified) -> Step | Task:
    """A task among the results is a judge that has yet to answer."""
    contract = task.terms.contract
    if not contract.for_each:  # A mapped task's items have each been through these.
        if task.passed < len(contract.checks):
            return _guardrail(state, task, verified.output, *contract.checks[task.passed])
        if contract.human_input and (step := people.review(state, task, verified)):
            return step
    for index, hook in enumerate(contract.callback):
        called = call_hook(state, task, f"callback:{index}", "callback", hook, verified.output)
        if not isinstance(called, Returned):
            return called
    return e.AnswerAccepted(**verified.model_dump(exclude={"type"}))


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
