"""How often a model's reply may be rejected, and how often its server may fail."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.contracts.events import ModelSwitched, RunHeld
from callsheet.contracts.messages import Corrected
from callsheet.contracts.scheduling import DENIED, GONE, REFUSED
from callsheet.engine.node import Failure
from callsheet.engine.policy import budget
from callsheet.engine.policy.model.causes import with_cause
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.agent import Agent

MAX_CORRECTIONS = 2
_OUTAGE_RETRIES = 20  # With their pauses, they take five or six minutes.
MODEL_UNAVAILABLE = "model_unavailable"
MODEL_DOWN = (MODEL_UNAVAILABLE, "context_overflow")


def gives_up(agent: Agent, code: str, message: str) -> Failure:
    if code not in (*MODEL_DOWN, "unusable_file"):
        message = with_cause(agent, message)
    return Failure(agent.task.name, Problem(code=code, message=message), retryable=True)


def too_many_rejections(agent: Agent) -> Failure | None:
    task, rejections = agent.task, agent.retry.rejections
    retries = task.spec.contract.guardrail_max_retries
    if task.review.failures > retries and isinstance(said := agent.turns[-1], Corrected):
        why = said.problems[0]
        return gives_up(
            agent, why.code, f"The task '{task.name}' failed after {retries} retries. {why.message}"
        )
    if len(rejections) <= MAX_CORRECTIONS:
        return None
    message = (
        f"The task '{task.name}' failed after {MAX_CORRECTIONS} corrections. "
        f"{' '.join(each.message for each in rejections[-1])}"
    )
    return gives_up(agent, rejections[-1][0].code, message)


def after_model_failure(state: State, agent: Agent) -> ModelSwitched | RunHeld | Failure | None:
    """None to ask again. Failing would leave a run that has written half done, so such a run
    keeps trying for longer, and then waits for a person."""
    if not (failures := agent.retry.failures):
        return None
    policy, last = state.definition.models[agent.model], failures[-1]
    code, is_passing = last.problem.code, last.retry_in is not None
    has_written = any(not call.only_looks for call in state.writes.changes)
    retries = policy.retries
    sees_it_through = has_written and is_passing and not _has_on_error(agent)
    if sees_it_through and not policy.fallback:
        hang = policy.timeout if code == "timeout" else 0  # The next try may take as long.
        has_time = not budget.is_short_of_time(state, after=pause(agent) + hang)
        retries = _OUTAGE_RETRIES if retries and has_time else 0
    if is_passing and len(failures) <= retries:
        return None
    if policy.fallback:
        return ModelSwitched(task=agent.task.name, model=policy.fallback)
    if code in ("context_overflow", "unusable_file"):
        return gives_up(agent, code, last.problem.message)
    tries = f" after {len(failures)} tries" if len(failures) > 1 else ""
    what = "refused the request" if code == REFUSED else f"is unavailable{tries}"
    message = f"The model '{agent.model}' {what}. {last.problem.message}"
    if sees_it_through or (has_written and code in (GONE, DENIED)):
        return RunHeld(problem=Problem(code=MODEL_UNAVAILABLE, message=message))
    return gives_up(agent, MODEL_UNAVAILABLE, message)


def _has_on_error(agent: Agent) -> bool:
    return any(task.on_error and task.phase != "failed" for task in agent.task.lineage())


def pause(agent: Agent) -> float:
    failures = agent.retry.failures
    return (failures[-1].retry_in or 0) if failures else 0
