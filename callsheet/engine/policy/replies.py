"""Bad reply and Model fails: how often a model may be wrong, and how often it may be down."""

from callsheet.base.errors import Problem
from callsheet.contracts.events import ModelSwitched, StopRequested
from callsheet.contracts.messages import Corrected
from callsheet.engine.state import State, Task

MAX_CORRECTIONS = 2
MODEL_UNAVAILABLE = "model_unavailable"


def too_many_rejections(task: Task) -> StopRequested | None:
    retries, last = task.terms.contract.guardrail_max_retries, task.turns[-1:]
    if task.guardrail_failures > retries and isinstance(said := last[0], Corrected):
        message = (
            f"The task '{task.name}' failed after {retries} retries. {said.problems[0].message}"
        )
        return StopRequested(reason=Problem(code=said.problems[0].code, message=message))
    if len(task.rejections) <= MAX_CORRECTIONS:
        return None
    problems = task.rejections[-1]
    message = (
        f"The task '{task.name}' failed after {MAX_CORRECTIONS} corrections. "
        f"{' '.join(each.message for each in problems)}"
    )
    return StopRequested(reason=Problem(code=problems[0].code, message=message))


def model_gives_out(state: State, task: Task) -> ModelSwitched | StopRequested | None:
    if not task.failures:
        return None
    policy, last = state.definition.models[task.model], task.failures[-1]
    if last.retry_in is not None and len(task.failures) <= policy.retries:
        return None
    if policy.fallback:
        return ModelSwitched(task=task.name, model=policy.fallback)
    if last.problem.code == "context_overflow":
        return StopRequested(reason=last.problem)
    tries = f" after {len(task.failures)} tries" if len(task.failures) > 1 else ""
    message = f"The model '{task.model}' is unavailable{tries}. {last.problem.message}"
    return StopRequested(reason=Problem(code=MODEL_UNAVAILABLE, message=message))


def gave_up(state: State, task: Task) -> bool:
    """For a subtask that gets one try, since the run can go on without its answer."""
    return bool(task.rejections) or isinstance(model_gives_out(state, task), StopRequested)


def pause(task: Task) -> float:
    return (task.failures[-1].retry_in or 0) if task.failures else 0
