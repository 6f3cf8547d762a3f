"""How a crew's tasks are set going: their order, conditions, items and plans."""

from collections.abc import Iterator

from pydantic import ValidationError

from callsheet.base.errors import Problem
from callsheet.base.values import Json, shorten
from callsheet.contracts import events as e, rules
from callsheet.contracts.fields import HOOK
from callsheet.contracts.plans import PlanStep, plan_flaw
from callsheet.engine.branches import Step
from callsheet.engine.hooks import Returned, call_hook
from callsheet.engine.policy import replies
from callsheet.engine.policy.records import context_of, scope_for
from callsheet.engine.state import State, Task

MAX_ITEMS = 1000


def ready(state: State) -> Iterator[Task]:
    """Neighbouring async tasks run side by side. Any other waits for all that come before it."""
    unfinished = (task for task in state.crew_tasks if not task.finished)
    for index, task in enumerate(unfinished):
        contract = task.terms.contract
        if index and (contract.condition or not contract.async_execution):
            return
        if all(state.tasks[name].finished for name in contract.context or ()):
            yield task
        if not contract.async_execution:
            return


def _stop(task: Task, key: str, why: object) -> e.StopRequested:
    message = f"The '{key}' of the task '{task.name}' {why}."
    return e.StopRequested(reason=Problem(code="rule_failed", message=message))


def start(state: State, task: Task) -> Step:
    started = e.TaskStarted(task=task.name, role=task.terms.agent)
    needed = context_of(state, task) if task.assignment.kind == "task" else []
    if idle := next((each for each in needed if each.blocked), None):
        return e.TaskSkipped(task=task.name, after=idle.name)
    if not (condition := task.terms.contract.condition):
        return started
    place = state.crew_tasks.index(task)
    before = state.crew_tasks[place - 1].accepted if place else None
    previous = before.output if before else None
    if condition.startswith(HOOK):
        step = call_hook(state, task, "condition", "condition", condition, previous)
        if not isinstance(step, Returned):
            return step
        holds = step.value
    else:
        try:
            holds = rules.evaluate(condition, scope_for(state, task) | {"previous": previous})
        except rules.RuleError as error:  # Neither running nor skipping it would be safe.
            return _stop(task, "condition", f"cannot be evaluated: {shorten(str(error))}")
    if not isinstance(holds, bool):
        return _stop(task, "condition", "is neither true nor false")
    skipped = e.TaskSkipped(task=task.name, condition=condition.removeprefix(HOOK))
    return started if holds else skipped


def split(state: State, task: Task) -> e.Event | None:
    """For a task that has just started: its items or its plan, if it is to have either."""
    if task.parts is not None or task.assignment.kind != "task":
        return None
    if expression := task.terms.contract.for_each:
        try:
            items: Json = rules.json_value(expression, scope_for(state, task))
        except rules.RuleError as error:
            return _stop(task, "for_each", f"cannot be evaluated: {shorten(str(error))}")
        if not isinstance(items, list) or len(items) > MAX_ITEMS:
            return _stop(task, "for_each", f"is not a list of up to {MAX_ITEMS:,} items")
        return e.TaskMapped(task=task.name, items=items)
    return e.PlanRequested(task=task.name) if state.definition.is_planned(task.name) else None


def gathered(task: Task) -> e.AnswerAccepted | e.AnswerHeld:
    """An item that stopped without acting has null in its place."""
    answers = [
        each.accepted or e.Verified(task=each.name, output=None) for each in task.parts or ()
    ]
    return (e.AnswerHeld if task.terms.contract.callback else e.AnswerAccepted)(
        task=task.name,
        output=[each.output for each in answers],
        evidence={
            f"{i}.{k}": v for i, each in enumerate(answers) for k, v in each.evidence.items()
        },
        dropped=[f"{i}.{name}" for i, each in enumerate(answers) for name in each.dropped],
    )


def plan_verdict(state: State, task: Task, planner: Task) -> e.PlanAdopted | None:
    """None while the plan is being drafted. A model gets one try at it."""
    if planner.rejections:
        return fallback_plan(state, task, "invalid_plan", planner.rejections[0][0].message)
    if isinstance(down := replies.model_gives_out(state, planner), e.StopRequested):
        return fallback_plan(state, task, down.reason.code, down.reason.message)
    if not planner.accepted:
        return None
    try:
        steps = [PlanStep.model_validate(each) for each in planner.accepted.output["steps"]]
    except ValidationError:
        return fallback_plan(state, task, "invalid_plan", "A name in it is blank.")
    definition = state.definition
    tools = {role: definition.tool_names(task.name, role) for role in definition.workers}
    left = definition.crew.budget.steps - task.spent - 1
    if flaw := plan_flaw(steps, tools, definition.crew.planning, left):
        return fallback_plan(state, task, "invalid_plan", f"In the drafted plan, {flaw}.")
    return e.PlanAdopted(task=task.name, steps=steps)


def fallback_plan(state: State, task: Task, code: str, why: str) -> e.PlanAdopted:
    problem = Problem(code=code, message=why.rstrip("."))
    return e.PlanAdopted(
        task=task.name, steps=state.definition.crew.planning.fallback, problem=problem
    )
