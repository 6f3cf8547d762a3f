"""A run's state, as its caller sees it."""

from typing import cast

from callsheet.contracts.runs import Effect, Run, Status, TaskResult, Usage
from callsheet.contracts.tools import REMEMBER
from callsheet.engine.state import State, Task


def report(state: State, woken: bool = False) -> Run:
    """`woken` says that the run has been queued again since its last event."""
    end = None if woken else state.end
    status = end.status if end else "queued" if woken else cast(Status, state.phase)
    return Run(
        id=state.caller.run_id,
        crew=state.definition.name,
        status=status,
        reason=end.reason if end else None,
        output=end.output if end else None,
        tasks=[_task_result(task, status) for task in state.tasks.values()],
        effects=[
            Effect(tool=call.tool, args=call.args, result=call.result)
            for call in state.calls
            if call.changes_things and call.phase == "returned" and call.tool != REMEMBER.name
        ],
        waiting=state.waiting if status == "waiting" else None,
        usage=Usage(
            model_calls=state.model_calls,
            tool_calls=state.tool_calls,
            prompt_tokens=state.prompt_tokens,
            completion_tokens=state.completion_tokens,
        ),
    )


def _task_result(task: Task, run_status: Status) -> TaskResult:
    if accepted := task.accepted:
        found = accepted.model_dump(include={"outcome", "output", "evidence", "dropped"})
        return TaskResult(name=task.name, status="completed", **found)
    return TaskResult(name=task.name, status="pending" if task.phase == "pending" else run_status)
