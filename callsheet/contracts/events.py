"""What a journal holds. This is a stored format: add to it, and never rename or remove.

A `detail` is for the operator alone. Neither a model nor the caller of a run is shown it.
"""

from typing import Annotated, Literal

from pydantic import Field

from callsheet.contracts.errors import Problem
from callsheet.contracts.plans import PlanStep
from callsheet.contracts.runs import Ending, Evidence, Fact, Verdict, Waiting
from callsheet.contracts.values import Frozen, Json, JsonObject

FORMAT = 1


class RunAccepted(Frozen):
    type: Literal["run_accepted"] = "run_accepted"
    format: int = FORMAT
    run_id: str
    crew: str
    definition: str
    tenant: str
    user: str | None
    conversation: str | None = None
    input: JsonObject


class RunClaimed(Frozen):
    type: Literal["run_claimed"] = "run_claimed"
    epoch: int


class FactsRecalled(Frozen):
    type: Literal["facts_recalled"] = "facts_recalled"
    facts: list[Fact] = []
    problem: Problem | None = None


class InputReplaced(Frozen):
    """By one of the crew's `before_kickoff` functions."""

    type: Literal["input_replaced"] = "input_replaced"
    input: JsonObject


class StopRequested(Frozen):
    """The run takes no new step. It ends once its writes are settled."""

    type: Literal["stop_requested"] = "stop_requested"
    status: Literal["failed", "cancelled"] = "failed"
    reason: Problem


class RunHeld(Frozen):
    """The run cannot go on by itself, and is set aside for a person."""

    type: Literal["run_held"] = "run_held"
    problem: Problem


class RunWaiting(Frozen):
    type: Literal["run_waiting"] = "run_waiting"
    waiting: Waiting
    wake_at: float | None = None


class Decided(Frozen):
    """`by` is the person. It is None when the wait expired."""

    type: Literal["decided"] = "decided"
    waiting_id: str
    decision: Verdict | Literal["expired"]
    by: str | None
    text: str | None = None
    result: Json = None


class RunResumed(Frozen):
    """A held or stopped run goes on from where it was, with a new budget."""

    type: Literal["run_resumed"] = "run_resumed"
    by: str | None
    text: str | None = None


class RunEnded(Frozen):
    type: Literal["run_ended"] = "run_ended"
    status: Ending
    reason: Problem | None = None
    output: Json = None


class TaskEvent(Frozen):
    task: str


class TaskStarted(TaskEvent):
    type: Literal["task_started"] = "task_started"
    role: str


class TaskSkipped(TaskEvent):
    type: Literal["task_skipped"] = "task_skipped"
    condition: str


class TaskMapped(TaskEvent):
    """Makes a subtask, named `task[index]`, for each item."""

    type: Literal["task_mapped"] = "task_mapped"
    items: list[Json]


class PlanRequested(TaskEvent):
    """Makes the subtask `task/plan`."""

    type: Literal["plan_requested"] = "plan_requested"


class PlanAdopted(TaskEvent):
    """Makes a subtask `task/step:name` for each step. With a `problem`, they are the fallback."""

    type: Literal["plan_adopted"] = "plan_adopted"
    steps: list[PlanStep]
    problem: Problem | None = None


class JudgeAsked(TaskEvent):
    """Makes the subtask `task/slot`."""

    type: Literal["judge_asked"] = "judge_asked"
    slot: str
    rule: str


class HookCalled(TaskEvent):
    """A call of one of the project's own functions, under the next free number."""

    type: Literal["hook_called"] = "hook_called"
    slot: str
    tool: str
    args: JsonObject


class GuardrailPassed(TaskEvent):
    type: Literal["guardrail_passed"] = "guardrail_passed"
    guardrail: str


class AnswerReplaced(TaskEvent):
    """By a guardrail that passed it, or by a tool's result. The new one is audited like any."""

    type: Literal["answer_replaced"] = "answer_replaced"
    answer: Json
    by: str


class ModelReplied(TaskEvent):
    model: str
    prompt_tokens: int
    completion_tokens: int


class ProposedCall(Frozen):
    tool: str
    args: JsonObject


class CallsProposed(ModelReplied):
    """The calls are numbered from 1 through the run, in the journal's order."""

    type: Literal["calls_proposed"] = "calls_proposed"
    calls: list[ProposedCall]


class AnswerProposed(ModelReplied):
    type: Literal["answer_proposed"] = "answer_proposed"
    answer: Json


class ReplyUnreadable(ModelReplied):
    type: Literal["reply_unreadable"] = "reply_unreadable"
    text: str
    problem: Problem


class ModelFailed(TaskEvent):
    """`retry_in` is the jittered pause before another try, or None if none could help."""

    type: Literal["model_failed"] = "model_failed"
    model: str
    problem: Problem
    retry_in: float | None = None
    detail: str = ""


class ModelSwitched(TaskEvent):
    type: Literal["model_switched"] = "model_switched"
    model: str


class ModelLoading(TaskEvent):
    type: Literal["model_loading"] = "model_loading"
    model: str


class ModelLoaded(TaskEvent):
    type: Literal["model_loaded"] = "model_loaded"
    model: str


class ModelWarned(TaskEvent):
    type: Literal["model_warned"] = "model_warned"
    problem: Problem


class AnswerRejected(TaskEvent):
    type: Literal["answer_rejected"] = "answer_rejected"
    problems: list[Problem]


class Verified(TaskEvent):
    outcome: str | None = None
    output: Json
    evidence: dict[str, Evidence] = {}
    dropped: list[str] = []


class AnswerHeld(Verified):
    """The answer has passed its contract, and awaits guardrails, a person or callbacks."""

    type: Literal["answer_held"] = "answer_held"


class AnswerAccepted(Verified):
    type: Literal["answer_accepted"] = "answer_accepted"


class CallEvent(Frozen):
    call: int


class CallRefused(CallEvent):
    type: Literal["call_refused"] = "call_refused"
    problem: Problem


class CallRepeated(CallEvent):
    type: Literal["call_repeated"] = "call_repeated"
    first: int


class CallAllowed(CallEvent):
    """`args` has the tool's defaults filled in, and `rules` lists the ones that held."""

    type: Literal["call_allowed"] = "call_allowed"
    args: JsonObject
    rules: list[str] = []
    approvals: int = 0
    lock_key: str | None = None
    once_key: str | None = None


class CallApproved(CallEvent):
    type: Literal["call_approved"] = "call_approved"
    by: list[str]


class CallDelegated(CallEvent):
    """Makes the subtask `task/call`, whose answer is the call's result."""

    type: Literal["call_delegated"] = "call_delegated"
    role: str


class KeyEvent(CallEvent):
    key: str


class KeyBusy(KeyEvent):
    type: Literal["key_busy"] = "key_busy"
    detail: str


class KeyReserved(KeyEvent):
    type: Literal["key_reserved"] = "key_reserved"


class KeySettled(KeyEvent):
    type: Literal["key_settled"] = "key_settled"
    done: bool


class ReadsRepeated(CallEvent):
    """The runtime makes the calls `reads` again, under the next free numbers."""

    type: Literal["reads_repeated"] = "reads_repeated"
    reads: list[int]


class CallRechecked(CallEvent):
    type: Literal["call_rechecked"] = "call_rechecked"


class WriteIntended(CallEvent):
    type: Literal["write_intended"] = "write_intended"


class ToolEnded(CallEvent):
    """`retried` holds the failures of the earlier tries, each of which changed nothing."""

    retried: list[Problem] = []


class ToolReturned(ToolEnded):
    """`lacks` says what is missing from a partial result."""

    type: Literal["tool_returned"] = "tool_returned"
    result: Json
    source: Literal["tool", "reconcile", "person", "delegate"] = "tool"
    lacks: str | None = None


class ToolFailed(ToolEnded):
    """`refusal` is true when the tool itself said so, and `unmapped` if in a code of its own."""

    type: Literal["tool_failed"] = "tool_failed"
    problem: Problem
    refusal: bool = False
    unmapped: bool = False
    detail: str = ""


class CallHeld(CallEvent):
    """The executor would not start the tool."""

    type: Literal["call_held"] = "call_held"
    problem: Problem


class CallReleased(CallEvent):
    type: Literal["call_released"] = "call_released"


class WriteInDoubt(ToolEnded):
    """`ended` is true once the attempt is known to be over, so that it can change nothing more."""

    type: Literal["write_in_doubt"] = "write_in_doubt"
    problem: Problem
    ended: bool = False
    detail: str = ""


class WriteUnknown(CallEvent):
    """Nobody is asked what became of it. The run goes on, and never makes it again."""

    type: Literal["write_unknown"] = "write_unknown"


class ReconcileUnsure(CallEvent):
    type: Literal["reconcile_unsure"] = "reconcile_unsure"
    detail: str


Event = Annotated[
    RunAccepted
    | RunClaimed
    | FactsRecalled
    | StopRequested
    | RunHeld
    | RunWaiting
    | Decided
    | RunResumed
    | RunEnded
    | TaskStarted
    | CallsProposed
    | AnswerProposed
    | ReplyUnreadable
    | ModelFailed
    | ModelSwitched
    | ModelLoading
    | ModelLoaded
    | ModelWarned
    | AnswerRejected
    | AnswerHeld
    | AnswerAccepted
    | CallRefused
    | CallRepeated
    | CallAllowed
    | KeyBusy
    | KeyReserved
    | KeySettled
    | WriteIntended
    | ToolReturned
    | ToolFailed
    | CallHeld
    | CallReleased
    | CallApproved
    | ReadsRepeated
    | CallRechecked
    | ReconcileUnsure
    | InputReplaced
    | TaskSkipped
    | TaskMapped
    | PlanRequested
    | PlanAdopted
    | JudgeAsked
    | HookCalled
    | GuardrailPassed
    | AnswerReplaced
    | CallDelegated
    | WriteUnknown
    | WriteInDoubt,
    Field(discriminator="type"),
]


class Entry(Frozen):
    """An event in its place in a journal. `at` is in seconds since 1970."""

    seq: int
    at: float
    event: Event
