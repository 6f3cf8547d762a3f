"""An event in words, for the terminal and the console alike."""

from collections.abc import Iterable

from callsheet.base.values import JsonObject, as_text, dumps, shorten
from callsheet.contracts import events as e

STATUS_STYLES = {
    "completed": "green",
    "degraded": "yellow",
    "waiting": "yellow",
    "failed": "red",
    "cancelled": "red",
}
_UNASKED = "the only move, so no model was asked"
Line = tuple[str, str, str]  # A label, its style, and the rest.


def invocation(tool: str, args: JsonObject) -> str:
    return f"{tool}({', '.join(f'{name}={dumps(value)}' for name, value in args.items())})"


def quoted(names: Iterable[str], limit: int) -> str:
    return shorten(", ".join(f"'{name}'" for name in dict.fromkeys(names)), limit)


def lines_for(event: e.Event, everything: bool) -> list[Line]:
    """`everything` adds the bookkeeping."""
    lines = _step(event) or (_bookkeeping(event) if everything else [])
    if isinstance(event, e.ToolEnded):
        lines[:0] = [("retried", "yellow", each.message) for each in event.retried]
        if event.tripped:
            lines.append(("breaker", "red", "the tool keeps failing, so its breaker has opened"))
    if detail := getattr(event, "detail", ""):
        lines.append(("", "dim", detail))
    return lines


def _step(event: e.Event) -> list[Line]:
    match event:
        case e.TaskStarted():
            return [("task", "bold", f"{event.task}, by {event.role}")]
        case e.Routed():
            return [
                ("routed", "bold", f"to {event.crew}, by {event.by}, with {dumps(event.input)}")
            ]
        case e.ExamplesMatched() if event.problem:
            return [("examples", "yellow", event.problem.message)]
        case e.HandedOff():
            return [("handed off", "bold", f"{event.task}, to {event.role}")]
        case e.RouteUnclear():
            return [("unclear", "yellow", f"{event.missing or 'the crew'} is not known")]
        case e.TaskDeclined():
            return [("stopped", "yellow", f"{event.task}, without acting: {event.reason}")]
        case e.TaskSkipped() if event.after:
            return [("skipped", "dim", f"{event.task}, since {event.after} did not act")]
        case e.ClaimQuestioned():
            return [("checking", "dim", "whether the answer claims what was not done")]
        case e.ClaimCleared() if event.unchecked:
            return [("unchecked", "yellow", "the model gave no verdict on the answer's claims")]
        case e.RulesChanged():
            return [("changed", "yellow", f"{event.spec.name} has new rules, which apply too")]
        case e.TaskSkipped():
            return [("skipped", "dim", f"{event.task}, since {event.condition} is false")]
        case e.TaskMapped():
            return [("mapped", "bold", f"{event.task}, over {len(event.items)} items")]
        case e.StepCalled():
            return [("called", "cyan", invocation(event.function or event.tool, event.args))]
        case e.CrewEntered():
            return [("crew", "bold", f"{event.crew}, with {dumps(event.input)}")]
        case e.CrewRefused():
            return [("crew", "red", event.problem.message)]
        case e.RoundStarted():
            return [("round", "bold", f"{event.round} of {event.task}")]
        case e.FlowAdvanced(label=str(label)):
            return [("routed", "bold", f"to {label}, by {event.after}")]
        case e.EventReceived():
            return [("received", "green", f"for {event.task}: {dumps(event.data)}")]
        case e.EventMissed():
            return [("no event", "yellow", f"for {event.task}")]
        case e.TaskFailed():
            return [("failed", "red", f"{event.reason.code}: {event.reason.message}")]
        case e.FailureHandled():
            how = f"goes to {event.by}" if event.by else "is skipped"
            return [("on error", "yellow", f"the failure of {event.task} {how}")]
        case e.UndoStarted():
            return [("undoing", "magenta", event.task)]
        case e.UndoEnded():
            what = event.task.rpartition("/")[0] + (f", by {event.by}" if event.by else "")
            return [("undone", "magenta", what) if event.undone else ("not undone", "red", what)]
        case e.PlanAdopted():
            steps = [f"{s.name}, by {s.agent}: {s.description}" for s in event.steps]
            why = [("fallback", "yellow", event.problem.message)] if event.problem else []
            return why + [("plan", "bold", each) for each in steps]
        case e.GuardrailPassed():
            return [("passed", "green", event.guardrail)]
        case e.AnswerReplaced():
            return [("replaced", "cyan", f"by {event.by}: {as_text(event.answer)}")]
        case e.WriteUnknown():
            return [("unknown", "red", "it may have happened, and will not be made again")]
        case e.ModelQueued():
            return [("queued", "dim", f"for room on the model '{event.model}'")]
        case e.ModelLoading():
            return [("loading", "dim", f"the model '{event.model}'")]
        case e.FactsRecalled() if event.problem or event.facts:
            known = [("recalled", "cyan", f"{fact.key}: {fact.value}") for fact in event.facts]
            return known + [("recalled", "yellow", p.message) for p in [event.problem] if p]
        case e.ConversationRecalled() if event.turns or event.summary:
            more = " and a summary" if event.summary else ""
            return [("recalled", "cyan", f"{len(event.turns)} turns of the conversation{more}")]
        case e.CallsRecalled():
            told = (invocation(call.tool, call.args) for call in event.calls)
            return [("recalled", "cyan", f"{each}, from an earlier turn") for each in told]
        case e.ThreadCut():
            sizes = f"about {event.tokens:,} tokens, with room for {event.limit:,}"
            return [("cut", "yellow", f"the earlier turns: {sizes}")]
        case e.TaskBriefed():
            found = [f"{each.file}, {each.place}: {each.text}" for each in event.passages]
            found += [f"the tools {', '.join(event.tools)}"] if event.tools else []
            return [("found", "cyan", each) for each in found] + [
                ("found", "yellow", p.message) for p in [event.problem] if p
            ]
        case e.ContextCut():
            sizes = f"from about {event.tokens_before:,} tokens to {event.tokens_after:,}"
            return [("cut", "yellow", f"the prompt, {sizes}, for a window of {event.window:,}")]
        case e.CallsProposed():
            return [("proposed", "cyan", invocation(call.tool, call.args)) for call in event.calls]
        case e.AnswerProposed():
            return [("proposed", "cyan", f"the answer {as_text(event.answer)}")]
        case e.ReadForced():
            told = (invocation(call.tool, call.args) for call in event.calls)
            return [("forced", "cyan", f"{each}, {_UNASKED}") for each in told]
        case e.AnswerForced():
            return [("forced", "cyan", f"the answer {as_text(event.answer)}, {_UNASKED}")]
        case e.ToolReturned(label=str(label)):
            return [("fallback", "yellow", f"{label}: {dumps(event.result)}")]
        case e.ToolReturned():
            source = "" if event.source == "tool" else f" (from {event.source})"
            source += f" (from {event.via})" if event.via else ""
            lacks = "" if event.lacks is None else f" (partial: {event.lacks})"
            return [("returned", "green", dumps(event.result) + source + lacks)]
        case e.CallRepeated():
            return [("repeat", "yellow", f"not run: it gets the result of call {event.first}")]
        case e.CallRefused() | e.ReplyUnreadable():
            return [("refused", "yellow", f"{event.problem.code}: {event.problem.message}")]
        case e.ToolFailed():
            label = "declined" if event.refusal else "failed"
            return [(label, "yellow", f"{event.problem.code}: {event.problem.message}")]
        case e.AnswerRejected():
            return [("rejected", "yellow", f"{p.code}: {p.message}") for p in event.problems]
        case e.AnswerAccepted():
            proven = [f"{name} from {found.tool}" for name, found in event.evidence.items()]
            dropped = [f"dropped {name}" for name in event.dropped]
            dropped += [f"{each} is unverified" for each in event.unverified]
            facts = "; ".join([*filter(None, [event.outcome]), *proven, *dropped])
            return [("accepted", "green", facts or "the answer")]
        case e.ModelWarned():
            return [("warned", "yellow", event.problem.message)]
        case e.ToolsWithheld():
            return [("down", "yellow", ", ".join(event.tools) or "no tool any more")]
        case e.ModelFailed():
            return [("model", "yellow", f"'{event.model}' failed. {event.problem.message}")]
        case e.ModelSwitched():
            return [("fallback", "yellow", f"the model '{event.model}' takes over")]
        case e.KeyBusy():
            return [("waiting", "yellow", "for another run's write with the same key")]
        case e.CallHeld() | e.RunHeld():
            return [("held", "red", event.problem.message)]
        case e.Decided():
            words = [event.decision, event.by and f"by {event.by}", event.text]
            words[2:2] = ["for the user"] * event.staff
            return [("decided", "magenta", " ".join(filter(None, words)))]
        case e.WaitOpened():
            return [(event.waiting.kind.replace("_", " "), "yellow", event.waiting.message)]
        case e.RunResumed() | e.TaskResumed():
            return [("resumed", "magenta", f"by {event.by}")]
        case e.ReconcileUnsure():
            return [("in doubt", "red", "reconcile could not tell what happened")]
        case e.WriteInDoubt():
            return [("in doubt", "red", event.problem.message)]
        case e.StopRequested():
            return [("stopping", "red", event.reason.message)]
    return []


def _bookkeeping(event: e.Event) -> list[Line]:
    match event:
        case e.RunAccepted():
            who = f" for {event.user}" if event.user else ""
            text = f"{event.crew}{who}, with {dumps(event.input)}"
            return [("submitted", "bold", text)]
        case e.ConversationRecalled():
            return [("", "dim", "a later turn" if event.span.until else "the first turn")]
        case e.CallAllowed():
            return [("allowed", "dim", "; ".join([f"call {event.call}", *event.rules]))]
        case e.RunEnded():
            return [("ended", STATUS_STYLES[event.status], event.status)]
        case e.RunWaiting():
            return [("waiting", "yellow", event.waiting.message)]
    facts = ", ".join(
        f"{key} {as_text(value)}" for key, value in event if key != "type" and value is not None
    )
    return [("", "dim", ": ".join(filter(None, [event.type.replace("_", " "), facts])))]
