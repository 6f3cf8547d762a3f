"""Events about the steps of a flow, and about what follows when a task fails."""

from typing import Literal

from callsheet.base.errors import Problem
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts.events.task import TaskEvent


class TaskResumed(TaskEvent):
    """A person has it try again, with a new budget."""

    type: Literal["task_resumed"] = "task_resumed"
    by: str | None
    text: str | None = None


class StepCalled(TaskEvent):
    """The one call of a `tool` or `python` task, under the next free number."""

    type: Literal["step_called"] = "step_called"
    tool: str
    args: JsonObject
    function: str | None = None  # Its name as written. `tool` is then its key.


class CrewEntered(TaskEvent):
    """Makes a subtask `task/name` for each of the crew's tasks."""

    type: Literal["crew_entered"] = "crew_entered"
    crew: str
    input: JsonObject


class CrewRefused(TaskEvent):
    """The crew is frozen, so the task fails."""

    type: Literal["crew_refused"] = "crew_refused"
    problem: Problem


class RoundStarted(TaskEvent):
    """Makes the subtask `task#round`."""

    type: Literal["round_started"] = "round_started"
    round: int


class FlowAdvanced(TaskEvent):
    """Makes a subtask for each step that is due at the start, or `after` one that has ended."""

    type: Literal["flow_advanced"] = "flow_advanced"
    after: str | None = None
    label: str | None = None  # What that one has routed to.


class StepPaused(TaskEvent):
    """Makes a subtask for each crew and question that a flow's step waits for."""

    type: Literal["step_paused"] = "step_paused"


class ListenEvent(TaskEvent):
    """The store's word on a task's wait for an event."""


class Listening(ListenEvent):
    type: Literal["listening"] = "listening"


class EventReceived(ListenEvent):
    """`topic` is a digest of the event's tenant, name and key."""

    type: Literal["event_received"] = "event_received"
    topic: str
    data: Json


class EventMissed(ListenEvent):
    """The wait is off the list, and no event has come for it."""

    type: Literal["event_missed"] = "event_missed"


class TaskFailed(TaskEvent):
    """Only of a task that has an `on_error`. Any other failure stops the run."""

    type: Literal["task_failed"] = "task_failed"
    reason: Problem
    detail: str = ""


class FailureHandled(TaskEvent):
    """Its work is settled and undone. With `by`, this makes the subtask `task/by`."""

    type: Literal["failure_handled"] = "failure_handled"
    by: str | None = None


class UndoStarted(TaskEvent):
    """Makes the subtask `task/(undo)`, which sees `output`. A role's next is `task/(undo)#2`."""

    type: Literal["undo_started"] = "undo_started"
    output: Json = None
    calls: list[int] | None = None  # Those of a role's writes that it is for. None is all its work.
    by_hand: bool = False  # No tool is called: a person is asked.


class UndoEnded(TaskEvent):
    """Of that subtask. A person, `by`, may have undone it by hand, or have given it up."""

    type: Literal["undo_ended"] = "undo_ended"
    undone: bool
    by: str | None = None


class RunUndoing(Frozen):
    """A stopped run's writes are settled. Its undos may start. Once one is done, that is final."""

    type: Literal["run_undoing"] = "run_undoing"


AnyFlowEvent = (
    TaskResumed
    | StepCalled
    | CrewEntered
    | CrewRefused
    | RoundStarted
    | FlowAdvanced
    | StepPaused
    | Listening
    | EventReceived
    | EventMissed
    | TaskFailed
    | FailureHandled
    | UndoStarted
    | UndoEnded
    | RunUndoing
)
