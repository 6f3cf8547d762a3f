"""Context and Tool choice: what of a task its model is shown, and how it gets at the rest."""

from callsheet.base.errors import Problem
from callsheet.base.excerpts import brief, page, readable
from callsheet.contracts import events as e
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.messages import Recalled, Responded, Turn
from callsheet.contracts.rules import paths
from callsheet.engine.policy import conversation, replies
from callsheet.engine.state import Call, State, Task

_BEFORE_A_FIND = 100


def needs_briefing(state: State, task: Task) -> bool:
    if task.briefing is None:
        return bool(task.searchable) or task.terms.agent in state.definition.knowledge
    return bool(task.searchable) and task.briefing.tools is None


def listed_tools(task: Task) -> list[str] | None:
    """The chosen ones, with those that the contract and their rules cannot do without."""
    if not task.briefing or task.briefing.tools is None:
        return None
    best = task.briefing.tools[: task.cut.max_tools if task.cut else None]
    named = [*best, *sorted(task.payer.terms.contract.tied_tools)]
    return [*with_prerequisites(task, named), *(each for each in task.tools if each in BUILT_IN)]


def with_prerequisites(task: Task, names: list[str]) -> list[str]:
    found = [name for name in dict.fromkeys(names) if name in task.searchable]
    for name in found:  # It grows as it is read.
        spec = task.tools[name]
        read = (path for rule in (*spec.let.values(), *spec.requires) for path in paths(rule))
        needed = {path[1] for path in read if path[0] in ("results", "calls") and path[1:]}
        found += sorted(needed.intersection(task.searchable).difference(found))
    return found


def summary_step(state: State, task: Task, slot: str, text: str) -> e.SummaryAsked | Task | None:
    """None once a model has had its one try. If that fails, `text` stays as the summary."""
    if not state.definition.crew.summarize:
        return None
    if not (writer := state.tasks.get(f"{task.name}/{slot}")):
        return e.SummaryAsked(task=task.name, slot=slot, text=text)
    return None if writer.accepted or replies.gave_up(state, writer) else writer


def slot_of(cut: e.ContextCut) -> str:
    return f"summary:{cut.first_turn}"


def cut_of(state: State, task: Task) -> e.ContextCut | None:
    if task.cut and (written := state.summary_of(task, slot_of(task.cut))):
        return task.cut.model_copy(update={"summary": brief(written, len(task.cut.summary))})
    return task.cut


def turns_of(task: Task) -> list[Turn]:
    if not (cut := task.cut):
        return task.turns
    kept = task.turns[cut.first_turn :]
    return [each.within(cut.result_chars) if isinstance(each, Responded) else each for each in kept]


def recalled_for(state: State, task: Task) -> Recalled | None:
    talk, passages = state.conversation, task.briefing.passages if task.briefing else []
    if task.assignment.kind in ("judge", "summary", "claim") or not (
        talk or state.facts or passages
    ):
        return None
    written = state.summary_of(state.first_task, conversation.SLOT)
    return Recalled(
        facts=state.facts or [],
        passages=passages,
        summary=brief(written, conversation.SUMMARY_CHARS)
        if written
        else talk.summary
        if talk
        else "",
        turns=talk.turns if talk else [],
    )


def read_result(task: Task, call: Call) -> e.ToolReturned | e.CallRefused:
    """Only of what this task's model was sent, so nothing new becomes visible."""
    wanted, start = call.args["call"], int(call.args.get("offset", 0))
    turn = next((t for t in task.turns if isinstance(t, Responded) and t.call == wanted), None)
    if not (turn and task.cut):
        problem = Problem(code="invalid_arguments", message=f"This task has no call {wanted}.")
        return e.CallRefused(call=call.id, problem=problem)
    if sought := call.args.get("find"):
        if (at := readable(turn.response).find(sought, start)) < 0:
            return e.ToolReturned(call=call.id, result=None, source="runtime")
        start = max(start, at - min(_BEFORE_A_FIND, task.cut.result_chars // 4))
    result = page(turn.response, turn.call, task.cut.result_chars, start)
    return e.ToolReturned(call=call.id, result=result, source="runtime")
