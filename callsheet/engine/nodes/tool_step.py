"""A task that is one call of a tool, under the same guards as a role's."""

from collections import deque

from callsheet.base.errors import Problem
from callsheet.contracts import events as e
from callsheet.engine.node import Failure, Step, kind, together
from callsheet.engine.nodes.function import Returned
from callsheet.engine.nodes.invocation import Invocation
from callsheet.engine.nodes.step import CallStep
from callsheet.engine.nodes.task import Task
from callsheet.engine.nodes.tool import Call
from callsheet.engine.policy.history.expressions import values_of
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("tool")
class ToolStep(CallStep):
    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        super().__init__(state, spec, task)
        self.open: deque[Call] = deque()  # The reads that are made again for the call's rules.

    def work(self, state: State) -> Step | Returned:
        return (
            together(each.step(state) for each in self.open) if self.open else super().work(state)
        )

    def proposal(self, state: State) -> e.StepCalled | Failure:
        task, contract = self.task, self.task.spec.contract
        if isinstance(args := values_of(state, task, "args", contract.args), Failure):
            return args
        return e.StepCalled(task=task.name, tool=contract.tool or "", args=args)

    def start(self, state: State, event: e.StepCalled) -> Invocation:
        spec = state.definition.tools[event.tool]
        return Call.propose(state, self.task, event.tool, event.args, spec)

    def failed(self, state: State, call: Invocation, problem: Problem) -> Step:
        refusal, endings = f"{call.tool}.{problem.code}", self.task.spec.contract.outcomes.values()
        if not (call.refusal and any(each.refusal == refusal for each in endings)):
            return super().failed(state, call, problem)
        verdict = self.verdict(state, {}, refusal)
        accounted = {"accounted": [call.id]} if isinstance(verdict, e.Verified) else {}
        return verdict.model_copy(update=accounted)

    def on_closed(self, state: State, call: Call) -> None:
        if call in self.open:
            self.open.remove(call)

    def may_run_again(self, call: Invocation) -> bool:
        made = call.changes_things and call.phase in ("returned", "unknown")
        return not made and super().may_run_again(call)
