"""Every legal transition, as data. An event that is not listed for a phase cannot happen in it.

The tables obey these rules:

- A write's tool starts only in `intended`, which only `WriteIntended` leads to.
- A write leaves `intended` or `in_doubt` only when it is known what became of it, or as `unknown`.
  `CallHeld` and `RulesChanged` both say that its tool was not started.
- A task is completed only by `AnswerAccepted`, which follows its own audit or its items'.
- A run ends only with all of its tools' calls closed and their keys settled (`fold.legal`).

Two moves have no event of their own. A task returns from `calling` to `thinking` when its last
call is closed. And a plan's subtask that has not answered is `abandoned` on `PlanAdopted`.
"""

from callsheet.contracts import events as e

Table = dict[str, dict[type, str]]

RUN: Table = {
    "queued": {e.RunClaimed: "running"},
    "running": {
        e.RunClaimed: "running",
        e.FactsRecalled: "running",
        e.ConversationRecalled: "running",
        e.LedgerRecalled: "running",
        e.Screened: "running",
        e.RouteAsked: "running",
        e.RouteUnclear: "running",
        e.Routed: "running",
        e.InputReplaced: "running",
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
    "pending": {e.TaskStarted: "thinking", e.TaskSkipped: "skipped", e.SummaryAsked: "pending"},
    "thinking": {
        e.CallsProposed: "calling",
        e.AnswerProposed: "auditing",
        e.ReplyUnreadable: "thinking",
        e.ModelFailed: "thinking",
        e.ModelSwitched: "thinking",
        e.ModelWarned: "thinking",
        e.TaskBriefed: "thinking",
        e.ContextCut: "thinking",
        e.SummaryAsked: "thinking",
        e.ModelLoading: "loading",
        e.AnswerReplaced: "auditing",
        e.TaskDeclined: "declined",
        e.TaskMapped: "mapping",
        e.PlanRequested: "planning",
    },
    "mapping": {e.AnswerAccepted: "completed", e.AnswerHeld: "in_review"},
    "planning": {e.PlanAdopted: "thinking"},
    "loading": {e.ModelLoaded: "thinking", e.ModelFailed: "thinking"},
    "calling": {},
    "auditing": {
        e.AnswerAccepted: "completed",
        e.AnswerHeld: "in_review",
        e.AnswerRejected: "thinking",
    },
    "in_review": {
        e.ClaimQuestioned: "in_review",
        e.ClaimCleared: "in_review",
        e.JudgeAsked: "in_review",
        e.GuardrailPassed: "in_review",
        e.AnswerReplaced: "auditing",
        e.AnswerAccepted: "completed",
        e.AnswerRejected: "thinking",
    },
    "completed": {},
    "skipped": {},
    "declined": {},
    "abandoned": {},
}
# A call of one of the project's own functions leaves its task as it was.
TASK = {phase: moves | {e.HookCalled: phase} for phase, moves in TASK.items()}

CALL: Table = {
    "proposed": {
        e.ReadsRepeated: "proposed",
        e.CallAllowed: "allowed",
        e.CallRepeated: "repeated",
        e.CallRefused: "refused",
    },
    "allowed": {
        e.CallApproved: "allowed",
        e.CallConfirmed: "allowed",
        e.RulesChanged: "proposed",
        e.ReadsRepeated: "allowed",
        e.CallRechecked: "allowed",
        e.KeyBusy: "allowed",
        e.KeyAlike: "allowed",
        e.KeyReserved: "allowed",
        e.WriteIntended: "intended",
        e.CallDelegated: "delegated",
        e.ToolReturned: "returned",
        e.ToolFailed: "failed",
        e.CallHeld: "held",
        e.WriteInDoubt: "in_doubt",
        e.CallRefused: "refused",
    },
    "intended": {
        e.RulesChanged: "proposed",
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
        e.WriteUnknown: "unknown",
    },
    "delegated": {e.ToolReturned: "returned"},
    "unknown": {e.KeySettled: "unknown"},
    "held": {e.CallReleased: "allowed", e.CallRefused: "refused"},
    "returned": {e.KeySettled: "returned"},
    "failed": {e.KeySettled: "failed"},
    "refused": {e.KeySettled: "refused"},
    "repeated": {e.KeySettled: "repeated"},
}

CLOSED = frozenset({"returned", "failed", "refused", "repeated", "unknown"})
