"""Which tools, turns and results a task's model is shown, and how it reads the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.excerpts import brief, page, readable
from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.messages import Recalled, Responded, Turn
from callsheet.contracts.rules import paths
from callsheet.engine.policy.conversation import thread
from callsheet.engine.policy.history.records import context_of
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.agent import Agent
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_BEFORE_A_FIND = 100


def needs_briefing(state: State, agent: Agent) -> bool:
    if agent.view.briefing is None:
        return bool(agent.searchable) or agent.task.spec.name in agent.task.definition.knowledge
    return bool(agent.searchable) and agent.view.briefing.tools is None


def listed_tools(agent: Agent) -> list[str] | None:
    """The chosen ones, with those that the contract and their rules cannot do without."""
    if not agent.view.briefing or agent.view.briefing.tools is None:
        return None
    best = agent.view.briefing.tools[: agent.view.cut.max_tools if agent.view.cut else None]
    named = [*best, *sorted(agent.task.payer.spec.contract.tied_tools)]
    return [
        *with_prerequisites(agent, named),
        *(each for each in agent.task.tools if each in BUILT_IN),
    ]


def with_prerequisites(agent: Agent, names: list[str]) -> list[str]:
    found = [name for name in dict.fromkeys(names) if name in agent.searchable]
    for name in found:  # It grows as it is read.
        spec = agent.task.tools[name]
        read = (path for rule in (*spec.let.values(), *spec.requires) for path in paths(rule))
        needed = {path[1] for path in read if path[0] in ("results", "calls") and path[1:]}
        found += sorted(needed.intersection(agent.searchable).difference(found))
    return found


def slot_of(cut: e.ContextCut) -> str:
    return f"summary:{cut.first_turn}"


def cut_of(state: State, agent: Agent) -> e.ContextCut | None:
    if agent.view.cut and (written := state.summary_of(agent.task, slot_of(agent.view.cut))):
        return agent.view.cut.model_copy(
            update={"summary": brief(written, len(agent.view.cut.summary))}
        )
    return agent.view.cut


def turns_of(agent: Agent) -> list[Turn]:
    if not (cut := agent.view.cut):
        return agent.turns
    kept = agent.turns[cut.first_turn :]
    return [each.within(cut.result_chars) if isinstance(each, Responded) else each for each in kept]


def recalled_for(state: State, agent: Agent) -> Recalled | None:
    task, facts = agent.task, state.memory.facts
    if task.assignment.kind in ("judge", "summary", "claim"):
        return None
    passages = agent.view.briefing.passages if agent.view.briefing else []
    turns, summary = ([], "") if thread.has_the_thread(state, task) else thread.recent(state)
    notes = _notes_for(state, task) if state.waits.notes else []
    if not (facts or passages or turns or summary or notes):
        return None
    return Recalled(facts=facts, passages=passages, summary=summary, turns=turns, notes=notes)


def _notes_for(state: State, task: Task) -> list[str]:
    """The task that a note was for may have needed no model after it."""
    earlier = set(context_of(state, task))
    notes = (note for each in state.waits.notes.values() for note in each)
    noted = ((state.tasks.get(note.task), note.text) for note in notes)
    found = (text for on, text in noted if on and not earlier.isdisjoint(on.lineage()))
    return list(dict.fromkeys(found))


def read_result(agent: Agent, call: Call) -> e.ToolReturned | e.CallRefused:
    """Only of what this task's model was sent, so nothing new becomes visible."""
    wanted, start = call.args["call"], int(call.args.get("offset", 0))
    turn = next((t for t in agent.turns if isinstance(t, Responded) and t.call == wanted), None)
    if not (turn and agent.view.cut):
        return call.refuse("invalid_arguments", f"This task has no call {wanted}.")
    if sought := call.args.get("find"):
        if (at := readable(turn.response).find(sought, start)) < 0:
            return e.ToolReturned(call=call.id, result=None, source="runtime")
        start = max(start, at - min(_BEFORE_A_FIND, agent.view.cut.result_chars // 4))
    result = page(turn.response, turn.call, agent.view.cut.result_chars, start)
    return e.ToolReturned(call=call.id, result=result, source="runtime")


def response_to(state: State, call: Call) -> Json:
    notes = [note.text for note in state.waits.notes.get(call.id, ())]
    outcome = _outcome_of(call)
    return {"notes_from_staff": notes, "response": outcome} if notes else outcome


def _outcome_of(call: Call) -> Json:
    if call.problem:
        return {"error": call.problem.for_a_model()}
    result = call.result
    for path in call.spec.noise if call.spec else ():
        result = _without(result, path.split("."))
    if call.first is not None:
        return {"repeated": "Not run again. This is the first result.", "result": result}
    if call.fallback:
        lacks = {"partial": call.lacks} if call.lacks else {}
        return {"fallback": call.fallback, **lacks, "result": result}
    if call.lacks is not None:
        return {"partial": call.lacks, "result": result}
    if result in (None, "", [], {}) and not call.changes_things:
        return {"empty": "Nothing was found, and asking again will not help.", "result": result}
    return result


def _without(value: Json, path: list[str]) -> Json:
    """A path goes through lists, into each of their items."""
    if isinstance(value, list):
        return [_without(each, path) for each in value]
    if not isinstance(value, dict) or path[0] not in value:
        return value
    if path[1:]:
        return value | {path[0]: _without(value[path[0]], path[1:])}
    return {key: each for key, each in value.items() if key != path[0]}
