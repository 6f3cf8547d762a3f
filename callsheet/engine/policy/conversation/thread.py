"""What a run has of its conversation's earlier turns: their words, their calls and their writes.

The thread is read beside the journal, which records the run's span of it. An earlier call is
copied into the journal when a rule or a contract first needs it, so every verdict rests on that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from callsheet.base.excerpts import brief
from callsheet.base.values import JsonObject, canonical, texts_in
from callsheet.contracts import events as e
from callsheet.contracts.chat.conversations import IDLE_SECONDS, Access, Span, ThreadView
from callsheet.contracts.chat.segments import Segment
from callsheet.contracts.chat.threads import MAX_SEGMENTS, EarlierCall, View
from callsheet.contracts.history import CallRecord, Earlier, ToolHistory
from callsheet.contracts.memory import Exchange
from callsheet.contracts.messages import Records
from callsheet.contracts.renames import Naming
from callsheet.contracts.subjects import folded
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.history.reads import OtherSubjects, named
from callsheet.engine.policy.notices import language_in
from callsheet.engine.state import State
from callsheet.engine.text.named import ids_in

if TYPE_CHECKING:
    from callsheet.engine.node import Step
    from callsheet.engine.nodes.task import Task

SUMMARY = "summary"
TURN_CHARS = 2000
_RECENT_TURNS = 6
_RECENT_SEGMENTS, _NAMING_SEGMENTS = 4, 20
_STANDING_READS, _SEARCHED_READS = 8, 32
_RESULTS = re.compile(r"\bresults\.(\w+)")


def access_of(state: State) -> Access:
    """The router gets earlier turns masked, since it passes values on to any crew."""
    run, crew = state.accepted, state.definition
    hidden = None if crew.routes else crew.crew.personal_data
    return Access(crews=run.crews, scopes=run.scopes, personal_data=hidden)


def view_of(state: State) -> View:
    memory = state.memory
    if not memory.view:
        memory.view = memory.thread.seen_with(access_of(state), _renamed(state))
    return memory.view


def _renamed(state: State) -> dict[str, Naming]:
    """The thread's tools that this run knows by other names, or with other arguments."""
    renames, tools, found = state.memory.renames, state.definition.tools, dict[str, Naming]()
    for tool, used in state.memory.thread.arguments.items():
        if not renames or (
            tool in tools and used <= set(tools[tool].parameters.get("properties", ()))
        ):
            continue
        naming = renames.as_one_of(tools, tool, sorted(used))
        if naming and naming != (tool, {each: each for each in used}):
            found[tool] = naming
    return found


def span_of(state: State) -> Span:
    return state.memory.conversation.span if state.memory.conversation else Span(until=0)


def recall(state: State) -> e.ConversationRecalled | e.LedgerRecalled:
    """A run that has waited keeps its span, and reads the ledger again."""
    thread, run = state.memory.thread, state.accepted
    if state.memory.conversation:
        return e.LedgerRecalled(until=thread.last)
    span = thread.span(run.run_id, state.now, run.replaces)
    cut = thread.cut
    if cut.first < span.active:
        cut = type(cut)(first=span.active)
    elif span.replaced is not None and span.replaced < cut.first:
        cut = cut.model_copy(update={"first": span.replaced})
    view = view_of(state)
    latest = [each.dialogue.said[::-1] for each in islice(view.back(span, 0), _NAMING_SEGMENTS)]
    language, ids = language_in(chain(*latest[:_RECENT_TURNS])), ids_in(chain(*latest))
    found = e.ConversationRecalled(span=span, cut=cut, language=language, named=ids)
    if not state.definition.reads_said:
        return found
    every = list(view.back(span, 0))
    told = [each.dialogue for each in every if not view.is_replaced(span, each.position)]
    if len(every) >= MAX_SEGMENTS or any(each.cut for each in told):
        return found.model_copy(update={"lost": True})
    said = [text for each in reversed(told) for text in each.said]
    return found.model_copy(update={"said": said})


def has_the_thread(state: State, task: Task) -> bool:
    """A subtask and the router are told only of the last turns."""
    own = not (task.parent or state.definition.routes)
    return own and state.memory.conversation is not None


def shown_to(state: State, task: Task) -> ThreadView | None:
    """The earlier turns never take more than half of the budget, however often they are sent."""
    if not has_the_thread(state, task):
        return None
    cut, budget = state.memory.cuts[-1], state.definition.crew.budget.tokens
    written = written_summary(state, cut.first)
    return ThreadView(
        key=state.memory.thread.key,
        access=access_of(state),
        span=span_of(state),
        cut=cut,
        summary=brief(written, cut.chars) if written and cut.chars else _summary(state, cut.chars),
        tokens=max((state.tokens_left - budget // 2) // 4, budget // 100),
        size=sum(each.size for each in view_of(state).back(span_of(state), cut.first)),
    )


def _summary(state: State, chars: int) -> str:
    first = state.memory.cuts[-1].first
    return view_of(state).summary(state.caller.run_id, span_of(state), first, chars)


def _slot(first: int) -> str:
    return f"thread:{first}/{SUMMARY}"


def written_summary(state: State, first: int) -> str | None:
    """What a model of this run has made of the turns before a position."""
    tasks = state.nodes.crew_tasks if state.definition.crew.summarize else ()
    return next(filter(None, (state.summary_of(each, _slot(first)) for each in tasks)), None)


def summarize(state: State, task: Task) -> Step | None:
    """None unless a model has yet to sum up the turns that were just left out."""
    if not (state.definition.crew.summarize and has_the_thread(state, task)):
        return None
    cut, span = state.memory.cuts[-1], span_of(state)
    known = view_of(state).written(span, cut.first)
    if (known and known.covers == cut.first) or written_summary(state, cut.first):
        return None
    text = _summary(state, 4 * cut.chars)
    return task.summarize(state, _slot(cut.first), text) if text else None


def recent(state: State) -> tuple[list[Exchange], str]:
    """The last turns, unless the user has been away, and a summary of those before."""
    if not state.memory.conversation:
        return [], ""
    view, span, run_id = view_of(state), span_of(state), state.caller.run_id
    last = list(islice((t for t in view.turns(run_id, span, span.active)), _RECENT_TURNS))
    turns = [
        Exchange(
            run_id=turn.segments[0].run_id,
            at=turn.segments[0].at,
            said=brief("\n".join(turn.said), TURN_CHARS),
            reply=turn.reply,
        )
        for turn in reversed(last)
        if turn.reply and not turn.replaced
    ]
    before = min((t.position for t in last if t.reply), default=span.until + 1)
    return turns, view.summary(run_id, span, before, TURN_CHARS)


def holder(state: State, task: Task) -> str:
    """The role that an earlier turn has handed the task to, or else its own."""
    if not (has_the_thread(state, task) and task.spec.role.handoffs):
        return task.spec.name
    view, span, crew = view_of(state), span_of(state), state.definition
    held = reversed(view.roles.get((crew.name, task.name), ()))
    at, role = next((each for each in held if not view.is_replaced(span, each[0])), (-1, ""))
    return role if at >= span.start and role in crew.team(task.assignment.task) else task.spec.name


def follow_up(state: State) -> tuple[str, str] | None:
    """The last turn's crew and the input that held its message, if it took that as it stood."""
    span = span_of(state)
    turns = view_of(state).turns(state.caller.run_id, span, span.active)
    last = next((each.segments[-1] for each in turns if each.reply and not each.replaced), None)
    if last and last.author.crew in state.definition.routes and last.carried.message:
        return last.author.crew, last.carried.message
    return None


def bearing_on(state: State, text: str) -> list[Segment]:
    """Where a text's ids and figures can come from: the last turns, and those that hold one."""
    if not (span := span_of(state)).until:
        return []
    view = view_of(state)
    found = (*islice(view.back(span, 0), _RECENT_SEGMENTS), *view.mentioning(text, span))
    others = {
        each.position: each
        for each in found
        if each.position <= span.until
        # The model is told what a replaced turn has done.
        if not view.is_replaced(span, each.position) or each.writes
    }
    return [others[position] for position in sorted(others)]


def called_tools(state: State) -> set[str]:
    """Those whose earlier results a rule may come to see."""
    if not span_of(state).until:
        return set()
    return {name for name in state.definition.tools if name in view_of(state).calls}


def for_contracts(state: State) -> e.CallsRecalled | None:
    """The latest reads that still stand, of the tools that the crew's tasks rest on."""
    if not span_of(state).until:
        return None
    definition, found = state.definition, list[EarlierCall]()
    if "rested_on" not in definition.memo:
        tasks = definition.tasks.values()
        names = {n for t in tasks for n in (*t.tied_tools, *_RESULTS.findall(t.model_dump_json()))}
        definition.memo["rested_on"] = sorted(names & definition.tools.keys())
    for tool in definition.memo["rested_on"]:
        latest = _distinct(islice(_made(state, tool), _SEARCHED_READS))
        found += islice((each for each in latest if _stands(state, each)), _STANDING_READS)
    return _recalled(state, found)


def for_rules(
    state: State, specs: list[ToolSpec], args: JsonObject, records: Records
) -> e.CallsRecalled | None:
    """The earlier calls that the rules of `specs` would read, if the run has not got them yet."""
    if not (tools := called_tools(state)):
        return None
    found: list[EarlierCall] = []
    for spec in specs:
        others = OtherSubjects(spec, args, records, state.definition.tools)
        for tool in sorted(tools):
            own, source = records.history.of(tool), state.definition.tools[tool]
            # A lookup that was never marked as a read could not be made again.
            if source.effect != "read" and source.profile.action == "read":
                continue
            if named(spec.rules, "calls") & {tool, ""}:
                found += _every(state, source, own)
            elif named(spec.rules, "results") & {tool, ""} and not _has(own.made, others):
                latest = _latest(state, tool, args, refused=False)
                found += [each for each in latest if not _is_spent(state, each, source, spec)]
            if named(spec.rules, "refusals") & {tool, ""} and not _has(own.refused, others):
                found += _latest(state, tool, args, refused=True)
    return _recalled(state, found)


def _has(calls: list[CallRecord], is_other: Callable[[CallRecord], bool]) -> bool:
    return any(not (each.earlier or is_other(each)) for each in reversed(calls))


def _made(state: State, key: object) -> Iterator[EarlierCall]:
    """The latest first. Those of turns that came while this one waited count too.

    Of a turn that an edit has replaced, only the changes do.
    """
    view, own = view_of(state), state.caller.run_id
    span = span_of(state).model_copy(update={"until": state.memory.thread.last})
    for made in reversed(view.calls.get(key, ())):
        segment, call = made
        if segment.position < span.start:
            return
        spec = state.definition.tools[call.tool]
        stands = spec.effect != "read" and spec.profile.action != "read" and not call.refusal
        if segment.run_id != own and (stands or not view.is_replaced(span, segment.position)):
            yield made


def _distinct(
    calls: Iterable[EarlierCall], asked: Iterable[JsonObject] = ()
) -> Iterator[EarlierCall]:
    seen = set(map(canonical, asked))
    for made in calls:
        if (args := canonical(made.call.args)) not in seen:
            seen.add(args)
            yield made


def _every(state: State, source: ToolSpec, own: ToolHistory) -> list[EarlierCall]:
    """Of a read that was made several times, only the last."""
    made = _made(state, source.name)
    if source.effect == "read":
        made = _distinct(made, (each.args for each in own.calls if not each.earlier))
    return [each for each in made if not each.call.refusal]


def _latest(state: State, tool: str, args: JsonObject, refused: bool) -> list[EarlierCall]:
    """The last call, and the last two with each of these values: the rules choose among them."""
    keys = [tool, *((tool, folded(value)) for value in dict.fromkeys(texts_in(args)))]
    found: list[EarlierCall] = []
    for key in keys:
        fitting = (each for each in _made(state, key) if bool(each.call.refusal) == refused)
        found += _distinct(islice(fitting, 1 if key == tool else 2))
    return found


def _is_spent(state: State, made: EarlierCall, source: ToolSpec, spec: ToolSpec) -> bool:
    """A result that cannot be had afresh does not serve a second call about the same thing."""
    if source.effect == "read" or source.name == spec.name:
        return False
    since = (next(_made(state, (spec.name, value)), None) for value in made.call.ids)
    return any(each and each.order > made.order and not each.call.refusal for each in since)


def _stands(state: State, made: EarlierCall) -> bool:
    """Whether an answer may rest on it: a recent read of something that no turn has changed."""
    call, changed = made.call, view_of(state).changed
    if call.refusal or state.definition.tools[call.tool].effect != "read":
        return False
    touched = any(changed.get(each, (0, 0)) > made.order for each in call.ids or [""])
    return not touched and state.now - made.segment.at < IDLE_SECONDS


def _recalled(state: State, found: list[EarlierCall]) -> e.CallsRecalled | None:
    known = {(c.earlier.run_id, c.earlier.call) for c in state.memory.calls.values() if c.earlier}
    new = {each.order: each for each in found if (each.segment.run_id, each.call.id) not in known}
    calls = []
    for number, order in enumerate(sorted(new), start=-len(known) - len(new)):
        segment, call = made = new[order]
        earlier = Earlier(
            run_id=segment.run_id, call=call.id, at=segment.at, stands=_stands(state, made)
        )
        calls.append(call.record.model_copy(update={"id": number, "task": "", "earlier": earlier}))
    return e.CallsRecalled(calls=calls) if calls else None
