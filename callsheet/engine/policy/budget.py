"""Budget: hard caps on a task's steps and on a run's seconds and tokens."""

from callsheet.base.errors import Problem
from callsheet.contracts.events import ModelWarned, StopRequested
from callsheet.engine.commands import Command, Expire
from callsheet.engine.state import State, Task

WRAP_UP = "wrap_up"
_NEARLY_SPENT = 0.15


def _stop(message: str) -> StopRequested:
    return StopRequested(reason=Problem(code="budget_exceeded", message=message))


def out_of_time(state: State) -> StopRequested:
    return _stop(f"The run used up its {state.definition.crew.budget.seconds:g} seconds.")


def spent(state: State, task: Task) -> StopRequested | None:
    budget, limit = state.definition.crew.budget, task.terms.role.max_iter
    if task.payer.spent >= budget.steps:
        return _stop(f"The task '{task.payer.name}' used up its {budget.steps} steps.")
    if limit and task.steps - task.steps_before > limit:  # One more is for the answer.
        return _stop(f"The task '{task.name}' used up its role's {limit} iterations.")
    if state.tokens_left <= 0:
        return _stop(f"The run used up its {budget.tokens:,} tokens.")
    if state.deadline is not None and state.now >= state.deadline:
        return out_of_time(state)
    return None


def timer(state: State, task: Task, seconds: float | None) -> list[Command]:
    """For a limit on one task. It runs on the budget's clock, so waits and outages do not count."""
    if seconds is None or state.deadline is None:
        return []
    return [Expire(state.deadline - task.seconds_at_start + seconds, task.name)]


def task_out_of_time(task: Task) -> StopRequested:
    seconds = task.terms.role.max_execution_time
    return _stop(f"The task '{task.name}' used up its role's {seconds:g} seconds.")


def wrap_up(state: State, task: Task) -> ModelWarned | None:
    budget = state.definition.crew.budget
    near = (
        # Each delegator above needs a step for its own answer.
        task.payer.spent >= budget.steps - 1 - task.assignment.depth
        or task.steps - task.steps_before == task.terms.role.max_iter
        or state.tokens_left < budget.tokens * _NEARLY_SPENT
        or (state.deadline or state.now) - state.now < budget.seconds * _NEARLY_SPENT
    )
    if not near or not task.steps or WRAP_UP in task.warned:
        return None
    message = "The budget is nearly spent. Wrap up: give your final answer now."
    return ModelWarned(task=task.name, problem=Problem(code=WRAP_UP, message=message))
