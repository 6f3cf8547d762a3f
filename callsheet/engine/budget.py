"""Budget: hard caps on a task's steps and on a run's seconds and tokens."""

from callsheet.contracts.errors import Problem
from callsheet.contracts.events import ModelWarned, StopRequested
from callsheet.engine.state import State, Task

WRAP_UP = "wrap_up"
_NEARLY_SPENT = 0.15


def _stop(message: str) -> StopRequested:
    return StopRequested(reason=Problem(code="budget_exceeded", message=message))


def out_of_time(state: State) -> StopRequested:
    return _stop(f"The run used up its {state.definition.crew.budget.seconds:g} seconds.")


def spent(state: State, task: Task) -> StopRequested | None:
    budget = state.definition.crew.budget
    if task.steps - task.steps_before >= budget.steps:
        return _stop(f"The task '{task.name}' used up its {budget.steps} steps.")
    if state.tokens_left <= 0:
        return _stop(f"The run used up its {budget.tokens:,} tokens.")
    if state.deadline is not None and state.now >= state.deadline:
        return out_of_time(state)
    return None


def wrap_up(state: State, task: Task) -> ModelWarned | None:
    budget = state.definition.crew.budget
    near = (
        task.steps - task.steps_before == budget.steps - 1
        or state.tokens_left < budget.tokens * _NEARLY_SPENT
        or (state.deadline or state.now) - state.now < budget.seconds * _NEARLY_SPENT
    )
    if not near or not task.steps or WRAP_UP in task.warned:
        return None
    message = "The budget is nearly spent. Wrap up: give your final answer now."
    return ModelWarned(task=task.name, problem=Problem(code=WRAP_UP, message=message))
