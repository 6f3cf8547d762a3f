"""Budget: hard caps on a task's steps and on a run's seconds and tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.contracts.events import ModelWarned
from callsheet.engine.commands import Command, Expire
from callsheet.engine.node import Failure
from callsheet.engine.policy.model.causes import busy_keys, with_cause
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.agent import Agent
    from callsheet.engine.nodes.task import Task

WRAP_UP = "wrap_up"
_NEARLY_SPENT = 0.15


@dataclass(slots=True, eq=False)
class Allowance:
    """A task's share of the budget."""

    spent: int = 0  # Steps, with those of the subtasks that share it.
    seconds_at_start: float = 0  # What was left of the run's.
    resumed_at: int = 0

    def start(self, state: State) -> None:
        self.seconds_at_start = _seconds_left(state)


def _seconds_left(state: State) -> float:
    clock = state.clock
    return clock.seconds_left if clock.deadline is None else clock.deadline - clock.now


def is_short_of_time(state: State, after: float = 0) -> bool:
    """Whether the run's seconds will be nearly spent `after` so many more."""
    return _seconds_left(state) - after < state.definition.crew.budget.seconds * _NEARLY_SPENT


def renew(state: State) -> None:
    """The run's seconds and tokens start again. A limit on one task stays where it was."""
    clock, usage, seconds = state.clock, state.usage, state.definition.crew.budget.seconds
    left = _seconds_left(state)
    for task in state.tasks.values():
        task.allowance.seconds_at_start += seconds - left
    clock.seconds_left, clock.deadline = seconds, None
    usage.tokens_before = usage.prompt_tokens + usage.completion_tokens


def _exceeded(task: Task | None, message: str) -> Failure:
    return Failure(task.name if task else None, Problem(code="budget_exceeded", message=message))


def out_of_time(state: State, task: Task | None) -> Failure:
    told = f"The run used up its {state.definition.crew.budget.seconds:g} seconds."
    return _exceeded(task, " ".join([told, *busy_keys(state)]))


def spent(state: State, agent: Agent) -> Failure | None:
    task, clock = agent.task, state.clock
    budget, limit, payer = state.definition.crew.budget, task.spec.role.max_iter, task.payer
    if payer.allowance.spent >= budget.steps:
        told = f"The task '{payer.name}' used up its {budget.steps} steps."
        return _exceeded(payer, with_cause(agent, told))
    if limit and agent.steps - agent.retry.steps_before > limit:  # One more is for the answer.
        told = f"The task '{task.name}' used up its role's {limit} iterations."
        return _exceeded(task, with_cause(agent, told))
    if state.tokens_left <= 0:
        return _exceeded(task, f"The run used up its {budget.tokens:,} tokens.")
    if clock.deadline is not None and clock.now >= clock.deadline:
        return out_of_time(state, task)
    return None


def is_used_up(state: State) -> bool:
    """The run's own, which no task's `on_error` can make up for."""
    clock = state.clock
    return state.tokens_left <= 0 or (clock.deadline is not None and clock.now >= clock.deadline)


def timer(state: State, task: Task, seconds: float) -> list[Command]:
    """For a limit on one task. It runs on the budget's clock, so waits and outages do not count."""
    if (deadline := state.clock.deadline) is None:
        return []
    return [Expire(deadline - task.allowance.seconds_at_start + seconds, task.name)]


def task_out_of_time(task: Task) -> Failure:
    seconds = task.spec.role.max_execution_time
    return _exceeded(task, f"The task '{task.name}' used up its role's {seconds:g} seconds.")


def wrap_up(state: State, agent: Agent) -> ModelWarned | None:
    if not agent.steps or WRAP_UP in agent.retry.warned:
        return None
    task, budget = agent.task, state.definition.crew.budget
    near = (
        # Each delegator above needs a step for its own answer.
        task.payer.allowance.spent >= budget.steps - 1 - task.assignment.depth
        or agent.steps - agent.retry.steps_before == task.spec.role.max_iter
        or state.tokens_left < budget.tokens * _NEARLY_SPENT
        or is_short_of_time(state)
    )
    message = "The budget is nearly spent. Wrap up: give your final answer now."
    return (
        ModelWarned(task=task.name, problem=Problem(code=WRAP_UP, message=message))
        if near
        else None
    )
