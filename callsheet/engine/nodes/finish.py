"""Ends a run whose tasks have all finished, after calling its `after_kickoff` functions."""

from callsheet.contracts import events as e
from callsheet.engine.node import Node, Step, kind
from callsheet.engine.nodes.function import Returned, call_function
from callsheet.engine.nodes.task import Task
from callsheet.engine.policy.answers.endings import shortfall
from callsheet.engine.policy.conversation.receipts import with_receipt
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State
from callsheet.roles.tree import Function, NodeSpec


def output_of(state: State, tasks: list[Task], functions: list[Function]) -> Step | Returned:
    """A crew's output: its last task's that is not empty, as `after_kickoff` then changes it."""
    ran = (each for first in tasks for each in first.with_handlers())
    outputs = {task.assignment.task: task.accepted.output for task in ran if task.accepted}
    output = next((each for each in reversed(outputs.values()) if each not in ("", None)), None)
    if (last := tasks[-1]).did_not_act or (last.phase == "failed" and not last.answer):
        output = None  # An earlier task's output is not the crew's answer.
    for index, function in enumerate(functions):
        given = {"output": output, "tasks": outputs}
        step = call_function(state, last, f"after:{index}", function, given)
        if not isinstance(step, Returned):
            return step
        output = output if step.value is None else step.value
    return Returned(output)


@kind("finish")
class Finish(Node):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self._functions = spec.functions

    def step(self, state: State) -> Step:
        step = output_of(state, state.nodes.crew_tasks, self._functions)
        if not isinstance(step, Returned):
            return step
        output = with_receipt(state, step.value)
        told, reason = masked_for(state, output), shortfall(state)
        return e.RunEnded(
            status="degraded" if reason else "completed",
            reason=reason,
            output=told,
            masked=told != output,
        )
