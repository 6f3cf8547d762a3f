"""Events about one call of a tool."""

from operator import not_
from typing import Literal

from pydantic import Field

from callsheet.base.errors import Problem
from callsheet.base.values import Frozen, Json, JsonObject
from callsheet.contracts.payments import Paid
from callsheet.contracts.runs import Source
from callsheet.contracts.tools import ToolSpec


class CallEvent(Frozen):
    call: int


class CallRefused(CallEvent):
    type: Literal["call_refused"] = "call_refused"
    problem: Problem
    detail: str = ""


class CallRepeated(CallEvent):
    type: Literal["call_repeated"] = "call_repeated"
    first: int


class Spellings(Frozen):
    """Other keys that stand for a `once_per` key: the `same` write, or one `alike` but for case.

    `folded` is the one for every letter case, and is reserved together with it.
    """

    same: list[str] = []
    alike: list[str] = []
    folded: str | None = None


class CallAllowed(CallEvent):
    """`args` has the tool's defaults filled in, and `rules` lists the ones that held.

    `escalated` is why it needs approval though its own rule would spare it, and `again` says that
    the same write was made before the user's latest message. `confirm` is what they must agree to.
    `total_key` names the daily total that a payment adds to, and `record_locks` are on the records
    that it draws on.
    """

    type: Literal["call_allowed"] = "call_allowed"
    args: JsonObject
    rules: list[str] = []
    approvals: int = 0
    lock_key: str | None = None
    record_locks: list[str] = Field(default=[], exclude_if=not_)
    once_key: str | None = None
    total_key: str | None = Field(default=None, exclude_if=lambda key: key is None)
    spellings: Spellings | None = None
    escalated: str | None = None
    again: bool = False
    confirm: str | None = Field(default=None, exclude_if=lambda text: text is None)


class CallConfirmed(CallEvent):
    """The user agrees to `text` or, without one, a person says that its key is another one."""

    type: Literal["call_confirmed"] = "call_confirmed"
    by: str | None
    text: str | None = None


class RequestsCancelled(CallEvent):
    """The runs of these waiting `calls` are cancelled. `confirm` is the rest of what was agreed."""

    type: Literal["requests_cancelled"] = "requests_cancelled"
    calls: list[tuple[str, int]]
    confirm: str | None = None


class WordsChecked(CallEvent):
    """Its text is for the user. Makes a subtask for a `claim` in doubt, and for each guardrail."""

    type: Literal["words_checked"] = "words_checked"
    claim: str | None = None
    guardrails: list[str] = []


class RulesChanged(CallEvent):
    """The tool now has other guards than the run knew, so the call is judged by both."""

    type: Literal["rules_changed"] = "rules_changed"
    spec: ToolSpec


class CallApproved(CallEvent):
    type: Literal["call_approved"] = "call_approved"
    by: list[str]


class CallDelegated(CallEvent):
    """Makes the subtask `task/call`, whose answer is the call's result."""

    type: Literal["call_delegated"] = "call_delegated"
    role: str


class KeyUnused(CallEvent):
    """No write has used its `once_per` key, so a person can be asked. The key is not reserved."""

    type: Literal["key_unused"] = "key_unused"


class KeyEvent(CallEvent):
    key: str


class KeyBusy(KeyEvent):
    type: Literal["key_busy"] = "key_busy"
    detail: str


class KeyAlike(KeyEvent):
    """A key that differs from it only in letter case has been used."""

    type: Literal["key_alike"] = "key_alike"


class KeyReserved(KeyEvent):
    """For a daily total, `paid` tells of the other payments in it.

    A record's lock is `unused` if no other run has paid under it since this one began.
    """

    type: Literal["key_reserved"] = "key_reserved"
    paid: Paid | None = Field(default=None, exclude_if=not_)
    unused: bool = Field(default=False, exclude_if=not_)


class KeySettled(KeyEvent):
    type: Literal["key_settled"] = "key_settled"
    done: bool


class ReadsRepeated(CallEvent):
    """The runtime makes the calls `reads` again, under the next free numbers."""

    type: Literal["reads_repeated"] = "reads_repeated"
    reads: list[int]


class CallRechecked(CallEvent):
    type: Literal["call_rechecked"] = "call_rechecked"
    approvals: int = 0
    escalated: str | None = None
    confirm: str | None = None


class WriteIntended(CallEvent):
    type: Literal["write_intended"] = "write_intended"


class ToolEnded(CallEvent):
    """`retried` holds the failures of the earlier tries, each of which changed nothing.

    `tripped` says that one of the tries opened the tool's breaker, and `throttled` for how many
    seconds the tool's limits held them back. `via` is which of a read's equal sources ran last.
    """

    retried: list[Problem] = Field(default_factory=list)
    tripped: bool = False
    throttled: float = 0
    via: str | None = Field(default=None, exclude_if=lambda name: name is None)


class ToolReturned(ToolEnded):
    """`lacks` says what is missing from a partial result. A fallback has a `label`."""

    type: Literal["tool_returned"] = "tool_returned"
    result: Json
    source: Source = "tool"
    lacks: str | None = None
    label: str | None = None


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


AnyCallEvent = (
    CallRefused
    | CallRepeated
    | CallAllowed
    | CallApproved
    | CallConfirmed
    | RequestsCancelled
    | WordsChecked
    | RulesChanged
    | CallDelegated
    | KeyBusy
    | KeyAlike
    | KeyUnused
    | KeyReserved
    | KeySettled
    | ReadsRepeated
    | CallRechecked
    | WriteIntended
    | ToolReturned
    | ToolFailed
    | CallHeld
    | CallReleased
    | WriteInDoubt
    | WriteUnknown
    | ReconcileUnsure
)
