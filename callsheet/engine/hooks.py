"""Calling the project's own functions. Each is a call of a hidden tool, with a tool's promises."""

from dataclasses import dataclass

from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.fields import HOOK
from callsheet.contracts.tasks import HookKind
from callsheet.engine.branches import Step
from callsheet.engine.call_steps import advance_call
from callsheet.engine.policy.records import told_outputs
from callsheet.engine.state import State, Task
from callsheet.roles.hooks import hook_name


@dataclass(frozen=True)
class Returned:
    value: Json


def call_hook(
    state: State, task: Task, slot: str, kind: HookKind, hook: str, value: Json
) -> Step | Returned:
    """A `slot` is called once. The function is given `value`, and can ask for more by name."""
    if not (call := task.hooks.get(slot)):
        args: JsonObject = {
            "value": value,
            "input": state.input_of(task),
            "context": told_outputs(state, task),
        }
        return e.HookCalled(task=task.name, slot=slot, tool=hook_name(kind, hook), args=args)
    if call.id in state.open:
        return advance_call(state, task, call)
    if call.problem:
        said = f": {call.problem.message}" if call.refusal else f" ({call.problem.code})."
        message = f"The function {hook.removeprefix(HOOK)} failed{said}"
        return e.StopRequested(reason=Problem(code="hook_failed", message=message))
    return Returned(call.result)


def before_kickoff(state: State) -> Step | None:
    """None once the input is ready."""
    hooks, first = state.definition.crew.before_kickoff, state.crew_tasks[0]
    if state.prepared < len(hooks):
        hook = hooks[state.prepared]
        step = call_hook(state, first, f"before:{state.prepared}", "before", hook, state.input)
        if not isinstance(step, Returned):
            return step
        return e.InputReplaced(input=state.input if step.value is None else step.value)
    if hooks and (missing := [name for name in state.definition.inputs if name not in state.input]):
        message = f"The input '{missing[0]}' is missing, also after 'before_kickoff'."
        return e.StopRequested(reason=Problem(code="invalid_input", message=message))
    return None


def after_kickoff(state: State, output: Json) -> Step | Returned:
    """The run's output, once each function has had its turn at it."""
    last = state.crew_tasks[-1]
    for index, hook in enumerate(state.definition.crew.after_kickoff):
        given = {
            "output": output,
            "tasks": {t.name: t.accepted.output for t in state.crew_tasks if t.accepted},
        }
        step = call_hook(state, last, f"after:{index}", "after", hook, given)
        if not isinstance(step, Returned):
            return step
        output = output if step.value is None else step.value
    return Returned(output)
