"""Every legal transition, as data. An event that is not listed for a phase cannot happen in it.

The tables obey these rules:

- A write's tool starts only in `intended`, which only `WriteIntended` leads to.
- A write leaves `intended` or `in_doubt` only when it is known what became of it.
- A task is completed only by `AnswerAccepted`, which follows an audit.
- A run ends only with all of its calls closed and their keys settled (`fold.legal`).

One move has no event of its own: a task returns from `calling` to `thinking` when its last
call is closed.
"""

from callsheet.contracts import events as e

Table = dict[str, dict[type, str]]

RUN: Table = {
    "queued": {e.RunClaimed: "running"},
    "running": {
        e.RunClaimed: "running",
        e.FactsRecalled: "running",
        e.StopRequested: "running",
        e.RunHeld: "running",
        e.Decided: "running",
        e.RunResumed: "running",
        e.RunWaiting: "waiting",
        e.RunEnded: "ended",
    },
    "waiting": {e.RunClaimed: "running"},
    "ended": {e.RunResumed: "queued"},
}

TASK: Table = {
    "pending": {e.TaskStarted: "thinking"},
    "thinking": {
        e.CallsProposed: "calling",
        e.AnswerProposed: "auditing",
        e.ReplyUnreadable: "thinking",
        e.ModelFailed: "thinking",
        e.ModelSwitched: "thinking",
        e.ModelWarned: "thinking",
        e.ModelLoading: "loading",
    },
    "loading": {e.ModelLoaded: "thinking", e.ModelFailed: "thinking"},
    "calling": {},
    "auditing": {
        e.AnswerAccepted: "completed",
        e.AnswerHeld: "in_review",
        e.AnswerRejected: "thinking",
    },
    "in_review": {e.AnswerAccepted: "completed", e.AnswerRejected: "thinking"},
    "completed": {},
}

CALL: Table = {
    "proposed": {e.CallAllowed: "allowed", e.CallRepeated: "repeated", e.CallRefused: "refused"},
    "allowed": {
        e.CallApproved: "allowed",
        e.ReadsRepeated: "allowed",
        e.CallRechecked: "allowed",
        e.KeyBusy: "allowed",
        e.KeyReserved: "allowed",
        e.WriteIntended: "intended",
        e.ToolReturned: "returned",
        e.ToolFailed: "failed",
        e.CallHeld: "held",
        e.CallRefused: "refused",
    },
    "intended": {
        e.ToolReturned: "returned",
        e.ToolFailed: "failed",
        e.CallHeld: "held",
        e.WriteInDoubt: "in_doubt",
    },
    "in_doubt": {
        e.ToolReturned: "returned",
        e.ToolFailed: "failed",
        e.WriteInDoubt: "in_doubt",
        e.ReconcileUnsure: "in_doubt",
    },
    "held": {e.CallReleased: "allowed", e.CallRefused: "refused"},
    "returned": {e.KeySettled: "returned"},
    "failed": {e.KeySettled: "failed"},
    "refused": {e.KeySettled: "refused"},
    "repeated": {},
}

CLOSED = frozenset({"returned", "failed", "refused", "repeated"})
