"""Ends a run whose tasks have all finished, once each `after_kickoff` function has had its say."""

from callsheet.contracts import events as e
from callsheet.engine.node import Node, Step, kind
from callsheet.engine.nodes.function import Returned, call_function
from callsheet.engine.nodes.task import Task
from callsheet.engine.policy.endings import shortfall
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("finish")
class Finish(Node):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self._functions = spec.functions

    def step(self, state: State) -> Step:
        tasks = state.nodes.crew_tasks
        outputs = {task.name: task.accepted.output for task in tasks if task.accepted}
        output = next((each for each in reversed(outputs.values()) if each != ""), None)
        if tasks[-1].did_not_act:  # An earlier task's output is not the run's answer.
            output = None
        for index, function in enumerate(self._functions):
            given = {"output": output, "tasks": outputs}
            step = call_function(state, tasks[-1], f"after:{index}", function, given)
            if not isinstance(step, Returned):
                return step
            output = output if step.value is None else step.value
        told, reason = masked_for(state, output), shortfall(state)
        return e.RunEnded(
            status="degraded" if reason else "completed",
            reason=reason,
            output=told,
            masked=told != output,
        )
