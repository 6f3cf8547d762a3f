"""Checks an answer's free text: its ids, its figures and what it says was done."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from callsheet.base.binary import descriptions_in
from callsheet.base.errors import Problem
from callsheet.base.values import Json, JsonObject, dumps, shorten, texts_in
from callsheet.contracts.built_in import CANCEL_WAITING, DELEGATION
from callsheet.contracts.history import CallRecord
from callsheet.contracts.messages import Audit, GroundingContext, Unmade
from callsheet.contracts.tasks import MAIN_OUTCOME, Outcome, TaskContract
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import ALREADY_DONE, FALSE_CLAIM, UNCLEAR_REPEAT
from callsheet.engine.text import amounts, claims, details, reports, wording
from callsheet.engine.text.grounding import Sources, invented_ids, unverified_figures
from callsheet.roles.agents import changes_among, claimable_tools
from callsheet.roles.definition import Definition

_LISTED = 20
_DONE = re.compile(r"(?:\w\wed|paid|sent)$")
_REGRETS = re.compile(
    r"(?i)sorry|apolog|unfortunately|already|only|instead|exceed|too |pending|insufficient"
    r"|\b(?:an|the|some) (?:issue|problem|error)\b|trouble|try again|to proceed"
)


@dataclass
class Findings:
    """`doubted` names the writes that the text may claim, and `question` asks a model about it."""

    problems: list[Problem] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    accounted: list[int] = field(default_factory=list)
    admitted: list[int] = field(default_factory=list)
    doubted: list[str] = field(default_factory=list)
    question: str | None = None


def examine(definition: Definition, audit: Audit, name: str, fields: JsonObject) -> Findings:
    """`name` is the outcome, and `fields` are those of a structured answer."""
    if not (grounding := audit.grounding):
        return Findings()
    contract = definition.tasks[audit.assignment.task]
    outcome, found = contract.endings[name], Findings()
    text = "\n".join(_lines(outcome, name, fields)) if contract.structured else str(audit.answer)
    unmade = []
    for each in grounding.unmade:
        if _accounts_for(contract, outcome, each):
            found.accounted.append(each.call.id)
        else:
            unmade.append(each)
    if text.strip():
        _ground(definition, audit, grounding, text, found)
        _doubt(definition, audit, grounding, text, unmade, found)
        _check_denials(definition, audit, grounding, text, found)
    return found


def examine_aside(definition: Definition, audit: Audit) -> Findings:
    """For words on the way to an answer, which need not account for anything yet."""
    found = Findings()
    if audit.grounding:
        _ground(definition, audit, audit.grounding, audit.answer, found)
        _doubt(definition, audit, audit.grounding, audit.answer, [], found)
        _check_denials(definition, audit, audit.grounding, audit.answer, found)
    return found


def _lines(outcome: Outcome, name: str, fields: JsonObject) -> Iterator[str]:
    """What the model wrote. Where nothing proves an outcome, its choices are its word too."""
    proven = bool(outcome.evidence or outcome.refusal or outcome.validation_rules)
    if name != MAIN_OUTCOME and not proven:
        yield f"The outcome is {name.replace('_', ' ')}."
    for key, value in fields.items():
        label = key.replace("_", " ")
        if key in outcome.evidence or (proven and "enum" in outcome.output[key]):
            continue
        if isinstance(value, bool) and not proven:
            yield f"It is {'' if value else 'not '}{label}."
        elif type(value) in (int, float) and value and _DONE.search(label):
            yield f"I have {label.rpartition(' ')[2]} {value}."
        for text in _strings(value):
            yield text if " " in text.strip() else f"The {label} is {text}."


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _accounts_for(contract: TaskContract, outcome: Outcome, unmade: Unmade) -> bool:
    """An outcome names the tool's refusal, or its evidence shows just which writes were made."""
    tool, _, code = (outcome.refusal or "").partition(".")
    if tool == unmade.call.tool and unmade.call.refusal and unmade.call.refusal.code == code:
        return True
    other_end = outcome is not contract and bool(outcome.evidence or outcome.refusal)
    stands_for_it = unmade.call.refusal and unmade.call.refusal.code == UNCLEAR_REPEAT
    told = unmade.call.tool in contract.tied_tools or other_end
    return unmade.refused and told and not stands_for_it


def _ground(
    definition: Definition, audit: Audit, grounding: GroundingContext, text: str, found: Findings
) -> None:
    task, records = audit.assignment.task, audit.records
    if (level := _level(definition, task, grounding)) == "none":
        return
    calls = [
        *grounding.known,
        *grounding.earlier,
        *(c for c in records.calls if c.tool not in DELEGATION),
    ]
    # Of arguments, only those that name a thing or an amount: a model's prose proves nothing.
    tools = grounding.outer_tools | definition.tools
    sources = Sources(
        data=[records.input, *(call.result for call in calls)],
        asked=lambda: [
            tools[call.tool].profile.named(call.args)
            for call in (*calls, *(each.call for each in grounding.unmade))
            if call.tool in tools
        ],
        other=[
            grounding.said,
            grounding.texts,
            records.context,
            records.user,
            _own_texts(definition),
        ],
        now=records.now,
    )
    found.unverified = unverified_figures(text, sources)[:_LISTED]
    wrong = invented_ids(text, sources, bool(_claimable(definition, task, grounding)))[:_LISTED]
    doubted = wrong or found.unverified
    if doubted and descriptions_in([sources.with_asked, records.context]):
        found.unverified = [*wrong, *found.unverified]  # What a file says is not on record.
    elif wrong := wrong + (found.unverified if level == "figures" else []):
        named = ", ".join(shorten(each, 60) for each in dict.fromkeys(wrong))
        message = f"Nothing that was given holds {named}."
        advice = "Use the recorded values, or none."
        found.problems.append(Problem(code="ungrounded", message=message, advice=advice))


def _claimable(
    definition: Definition, task: str, grounding: GroundingContext
) -> dict[str, ToolSpec]:
    return changes_among(grounding.outer_tools) | claimable_tools(definition, task)


def _level(definition: Definition, task: str, grounding: GroundingContext) -> str:
    if level := definition.tasks[task].grounded:
        return level
    if "tied" not in definition.memo:
        definition.memo["tied"] = {n for n, each in definition.tasks.items() if each.tied_tools}
    tasks = (task, *definition.context_of(task))
    tied = grounding.outer_evidence or not definition.memo["tied"].isdisjoint(tasks)
    return "figures" if tied else "ids"


def _own_texts(definition: Definition) -> list[str]:
    if "texts" not in definition.memo:
        texts: list[Json] = [[r.role, r.goal, r.backstory] for r in definition.roles.values()]
        texts += [[t.description, t.parameters, *t.rules] for t in definition.tools.values()]
        for task in definition.tasks.values():
            texts += [task.description, task.expected_output, *task.guardrail, *task.guardrails]
            for each in task.endings.values():
                texts += [
                    each.description,
                    each.output,
                    each.template or "",
                    *each.validation_rules,
                ]
        definition.memo["texts"] = list(dict.fromkeys(texts_in(texts)))
    own: list[str] = definition.memo["texts"]
    return own


def _doubt(
    definition: Definition,
    audit: Audit,
    grounding: GroundingContext,
    text: str,
    unmade: list[Unmade],
    found: Findings,
) -> None:
    if not (writes := _claimable(definition, audit.assignment.task, grounding)):
        return
    writes |= {CANCEL_WAITING.name: CANCEL_WAITING} if grounding.withdrawable else {}
    done = [c for c in audit.records.calls if not c.refusal and c.tool not in DELEGATION]
    acts = {*writes, CANCEL_WAITING.name}
    made = [*grounding.earlier, *(c for c in done if c.tool in acts and not c.earlier)]
    repeats = [c for c in audit.records.calls if _told_as_earlier(c, writes.get(c.tool), text)]
    made += [_as_made(call, writes[call.tool]) for call in repeats]
    repeated = {call.id for call in repeats}
    asked_about = [each for each in unmade if each.call.id not in repeated]
    specs = grounding.outer_tools | definition.tools
    reads = (call for call in (*grounding.known, *done) if call.tool not in writes)
    known = [with_ids(call, specs.get(call.tool)) for call in reads]
    refusals = [call.refusal for call in audit.records.calls if call.refusal]
    known += [text for each in refusals for text in (each.code, each.message)]
    named = claims.doubted(text, list(writes.values()), made, known)
    misstated: dict[str, list[str]] = {}
    if not grounding.replaced:
        tried, said = grounding.tried, "\n".join(grounding.said)
        lookups = _lookups_before(done, grounding.known, writes)
        misstated = details.misstated(text, [*writes.values()], made, tried, known, said, lookups)
    named += misstated
    named += [each.call.tool for each in asked_about if each.call.tool in writes]
    if named:
        found.doubted = list(dict.fromkeys(named))
        doubted = [writes[each] for each in found.doubted]
        found.question = claims.question(text, doubted, made, known, misstated)
    if unmade and _owns_up(text):
        found.admitted = [each.call.id for each in unmade if each.refused]


def _lookups_before(
    done: list[CallRecord], earlier: list[CallRecord], writes: dict[str, ToolSpec]
) -> dict[int, int]:
    """By the number of each of this turn's calls, and under 0 before any of them."""
    count = sum(call.tool not in writes for call in (*earlier, *(c for c in done if c.earlier)))
    found = {0: count}
    for call in (each for each in done if not each.earlier):
        found[call.id] = count
        count += call.tool not in writes
    return found


def with_ids(read: CallRecord, spec: ToolSpec | None) -> Json:
    """A result is about the record that was asked for, whether or not it repeats the id."""
    if not (spec and isinstance(read.result, dict) and read.args.keys() - read.result.keys()):
        return read.result
    ids = spec.profile.subject(read.args).ids
    return {name: value for name, value in read.args.items() if name in ids} | read.result


def _told_as_earlier(call: CallRecord, spec: ToolSpec | None, text: str) -> bool:
    """A used `once_per` key shows that the write was made before, but not with which amounts."""
    refused = call.refusal
    if not (spec and refused and refused.code == ALREADY_DONE and wording.EARLIER.search(text)):
        return False
    quoted = amounts.bare(refused.message, True) + amounts.written(refused.message)
    earlier = [value for each in quoted for value, _ in each.readings]
    figures = amounts.written(text) + amounts.bare(text, False)
    return all(
        amounts.any_stated([each], earlier) or not amounts.any_stated([each], [call.args])
        for each in figures
    )


def _as_made(refused: CallRecord, spec: ToolSpec) -> CallRecord:
    """Only its key is known of the earlier write, and whatever the refusal quotes of its result."""
    args = {name: value for name, value in refused.args.items() if name in spec.once_per}
    result = refused.refusal and refused.refusal.message
    return refused.model_copy(update={"args": args, "result": result, "refusal": None})


def _check_denials(
    definition: Definition, audit: Audit, grounding: GroundingContext, text: str, found: Findings
) -> None:
    """Of the task's own writes, apart from those that its evidence reports."""
    task = audit.assignment.task
    writes, tied = _claimable(definition, task, grounding), definition.tasks[task].tied_tools
    own = [c for c in audit.records.calls if c.task == audit.task and not (c.refusal or c.earlier)]
    made = [c for c in own if c.tool in writes and c.tool not in tied and not grounding.replaced]
    if denied := reports.denied(text, writes, made, bool(grounding.unmade)):
        listed = "; ".join(f"{c.tool} {shorten(dumps(c.args))}" for c in denied[-5:])
        message = f"The answer denies what was done: {listed}."
        advice = "Say plainly that this has been done, and then anything that was not."
        found.problems.append(Problem(code=FALSE_CLAIM, message=message, advice=advice))


def _owns_up(text: str) -> bool:
    """In English it has to say that something was not done. Otherwise the verdict alone counts."""
    foreign = any(wording.language(each) == "other" for each in wording.sentences(text))
    return foreign or wording.denies(text) or bool(_REGRETS.search(text))
