"""Whether a text reports a write that was made, passes over it or denies it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from callsheet.base.values import as_text, dumps, texts_in
from callsheet.contracts.history import CallRecord
from callsheet.contracts.subjects import number_in
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.text import amounts, dates, sums, wording
from callsheet.engine.text.actions import GENERAL, Action, action
from callsheet.engine.text.claims import is_general
from callsheet.engine.text.grounding import prose
from callsheet.engine.text.wording import Statement, mentions, stem

_VERDICTS = ("status", "state", "result", "outcome", "message")
_NOT_PLAINLY_DONE = re.compile(
    r"(?i)error|fail|declin|denied|reject|refus|unable|insufficient|invalid|pending|queued|already"
    r"|not\b|n't\b|\bno\b"
)
_NAMED = re.compile(r"[\w-]*\d[\w-]*")
_NO_CENTS = re.compile(r"(?<=\d)\.00\b")
_VAGUE = re.compile(r"\b(?:it|that|this|request|anything|through)\W*$")
_NOTHING = re.compile(r"\b(?:nothing|anything)\b")


def took_effect(spec: ToolSpec, call: CallRecord) -> bool:
    """Some tools return their failure, where they should raise it."""
    fields = call.result if isinstance(call.result, dict) else {"result": call.result}
    flags = {"ok", "success", "result", *_action(spec).verbs}
    return not any(
        (key in ("error", "errors") and value)
        or (value is False and (key in flags or stem(key) in flags))
        or (key in _VERDICTS and isinstance(value, str) and _NOT_PLAINLY_DONE.search(value))
        for key, value in fields.items()
    )


def reports(text: str, spec: ToolSpec, call: CallRecord, others: Sequence[CallRecord]) -> bool:
    """Whether a reader can be relied on to learn of `call`, which was made beside `others`."""
    own, sentences = _action(spec), _sentences(text)
    if any(_is_denied(own, said) for each in sentences for said in wording.denials(each)):
        return False
    if not wording.denies(text) and any(_has(text, x) for x in _references(spec, call, others)):
        return True
    subject = spec.profile.subject(call.args)
    values = {name: call.args[name] for name in subject.amounts | subject.ids if name in call.args}
    stated = {name for name, value in values.items() if _has(text, as_text(value))}
    alike = [each for each in others if each.tool == call.tool]
    for other in () if len(alike) == 1 and mentions(text.lower(), "both") else alike:
        if all(values[name] == other.args.get(name) for name in stated):
            return False
    if any(wording.language(each) == "other" for each in sentences):
        return not stated.isdisjoint(subject.amounts or subject.ids)
    alone = len(alike) == len(others)
    return any(_affirms(own, said) or (alone and is_general(said)) for said in _said(sentences))


def reads_as_news(text: str, spec: ToolSpec) -> bool:
    """Whether it says that the tool's action was done, and not that this was some time ago."""
    own = _action(spec)
    told = [x for x in _said(_sentences(text)) if own.is_verb(x.verb) and own.fit(x) > 2]
    return not all(map(_is_dated, told))


def told_as_news(text: str, spec: ToolSpec) -> list[Statement]:
    """The same in any words for the action, if they have its name or a sum."""
    own = _action(spec)
    return [
        said
        for said in _said(_sentences(text))
        if _affirms(own, said) and not _is_dated(said)
        if own.is_verb(said.verb) or said.words & own.verbs or sums.figures_in(said.clause)
    ]


def _is_dated(said: Statement) -> bool:
    """Not by the day of what it was for."""
    after = said.clause[said.verb_ends :].partition(" for ")[0] if said.form == "state" else ""
    days = dates.written(after.title())[:1]  # Or "may" is no month.
    return said.earlier or any(f" on {day.text.lower()}" in after for day in days)


def denied(
    text: str, writes: Mapping[str, ToolSpec], made: Sequence[CallRecord], unmade: bool
) -> list[CallRecord]:
    """Those of `made` that `text` says were not, if it admits to none of them.

    With `unmade`, some other write was not made, which any denial short of "nothing" may mean.
    """
    if not made:
        return []
    sentences = _sentences(text)
    if not (denials := [said for each in sentences for said in wording.denials(each)]):
        return []
    actions = {call.tool: _action(writes[call.tool]) for call in made}
    for said in _said(sentences):
        if is_general(said) or any(_affirms(each, said) for each in actions.values()):
            return []
    held = " ".join(texts_in([[dumps(call.args), call.result] for call in made])).lower()
    denials = [
        said
        for said in denials
        if not unmade or _NOTHING.search(said.clause)
        if all(mentions(held, name) for name in _NAMED.findall(_NO_CENTS.sub("", said.clause)))
    ]
    names = {
        name
        for name, own in actions.items()
        if not own.looks and (own.changes or not writes[name].assumed)
        if any(_is_denied(own, said) for said in denials)
    }
    return [call for call in made if call.tool in names and took_effect(writes[call.tool], call)]


def denies_outright(text: str, spec: ToolSpec, call: CallRecord) -> bool:
    """As `denied`, by the action's own name. "I could not do that" is about something newer."""
    own, text = _action(spec), re.sub(r"(?i) yet\b", "", text)
    denials = (said for each in _sentences(text) for said in wording.denials(each))
    names = own.verbs - GENERAL
    named = any((said.topic | {said.verb}) & names or _is_of_money(own, said) for said in denials)
    return named and bool(denied(text, {spec.name: spec}, [call], unmade=False))


def _references(spec: ToolSpec, call: CallRecord, others: Sequence[CallRecord]) -> list[str]:
    """The ids that only this call's result has, such as a refund's number."""
    result = call.result if isinstance(call.result, dict) else {}
    known = dumps([call.args, [each.result for each in others]]).lower()
    ids = (values[0] for name, values in spec.profile.subject(result).ids.items() if name in result)
    return [each for each in ids if not (each.isdigit() or mentions(known, each))]


def _action(spec: ToolSpec) -> Action:
    return action(spec.name, spec.description)


def _sentences(text: str) -> list[str]:
    return list(dict.fromkeys(wording.sentences(prose(text))))


def _said(sentences: list[str]) -> Iterator[Statement]:
    """Not "No charge was made", which has the form of a statement too."""
    for sentence in sentences:
        denials = {(each.clause, each.verb) for each in wording.denials(sentence)}
        yield from (x for x in wording.statements(sentence) if (x.clause, x.verb) not in denials)


def _affirms(own: Action, said: Statement) -> bool:
    return own.fit(said) > 1 and own.has_verb(said)


def _is_denied(own: Action, said: Statement) -> bool:
    if said.verb in GENERAL | {"", "go", "work"}:
        vague = _VAGUE.search(said.clause) or _NOTHING.search(said.clause)
        return bool(vague or said.topic & (own.verbs - GENERAL) or own.fit(said) > 2)
    return own.is_verb(said.verb) or _is_of_money(own, said)


def _is_of_money(own: Action, said: Statement) -> bool:
    """As "no money was sent", for a tool that pays."""
    return said.verb in own.similar and "money" in said.topic & own.similar


def _has(text: str, value: str) -> bool:
    if (number := number_in(value)) is None:
        return mentions(text.lower(), value.lower().lstrip("#"))
    figures = [*amounts.written(text), *amounts.bare(text, counts=True)]
    return amounts.any_stated(figures, [[float(number)]])
