"""Events about the steps of a flow, and about what follows when a task fails."""

from typing import Literal

from callsheet.contracts.events.task import TaskEvent


class TaskResumed(TaskEvent):
    """A person has it try again, with a new budget."""

    type: Literal["task_resumed"] = "task_resumed"
    by: str | None
    text: str | None = None


AnyFlowEvent = TaskResumed
