"""A write was made, but not as a text has it: for another amount, day, record or choice."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import product

from callsheet.base.values import Json, dumps, texts_in
from callsheet.contracts.history import CallRecord
from callsheet.contracts.subjects import Subject
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.text import amounts, dates, wording
from callsheet.engine.text.actions import GENERAL, action
from callsheet.engine.text.grounding import prose
from callsheet.engine.text.happened import COUNTS, States
from callsheet.engine.text.payments import Payments, moves_money, says_who_got_what
from callsheet.engine.text.states import unrecorded
from callsheet.engine.text.wording import Statement, mentions, stems

_LISTED = 5
_TOKEN = re.compile(r"(?<![\w$€£¥.,])[a-z0-9]+(?:[-_][a-z0-9]+)*(?![.,]?\d)", re.A | re.I)
_SET_TO = re.compile(r" to ((?=.{0,80}\d).{1,80}?)\W*$")
_COUNT = re.compile(
    rf"(?<![\w$.,-])(?<!\bin )(?<!within )(\d{{1,9}}|{'|'.join(COUNTS)})[ -]"
    r"(?:(?:more|extra|additional) )?([a-z]+)"
)
_THING = r"(?:an? |the )?((?:(?!(?:to|for|on|in|and|an?|the)\b)[\w-]+,? ?){1,5}?)"
_ENDS = r"(?= (?:to|for|on|in|and)\b|[.!?\n]|$)"
_OBJECT = re.compile(rf"[a-z]ed {_THING}{_ENDS}")


def misstated(
    text: str,
    writes: Sequence[ToolSpec],
    made: Sequence[CallRecord],
    tried: Sequence[CallRecord],
    known: Sequence[Json],
    said: str,
    lookups: Mapping[int, int] | None = None,
) -> dict[str, list[str]]:
    """By tool, the values that `text` seems to give a call of it, and that none has.

    `tried` are the writes that were not made, `known` the results of reads, and `said` is what
    the user has said. `lookups` is as for `Payments`.
    """
    tools = [_Calls(tool, made, tried, said.lower(), text.lower()) for tool in writes]
    found = unrecorded(text, writes, made, known)
    states = States(list(known), (each.name for each in writes))
    payments = cache(lambda: Payments(text.lower(), writes, made, states.paid, lookups or {}))
    sentences = wording.sentences(wording.with_lists(prose(text)))
    for sentence in dict.fromkeys(sentences):
        for name, claim in _of_payments(sentence, tools):
            for words in payments().contradicted(claim):
                found.setdefault(name, []).append(words)
        if not made:
            continue
        wrong, pays = list[tuple[str, str]](), False
        for claim, meant, foreign in _claims(sentence, tools, states):
            paying = [each.spec.name for each in meant if each.spec.name in payments().tools]
            if paying and payments().is_total(claim):
                continue
            told = list(payments().misstated(claim)) if paying else []
            wrong += list(_misstated(claim.with_record, meant, foreign)) or product(paying, told)
            pays |= bool(paying)
        if not wrong and (pays or says_who_got_what(sentence)):
            wrong += payments().swapped(sentence)
        for name, value in wrong:
            found.setdefault(name, []).append(value)
    return {name: list(dict.fromkeys(values))[:_LISTED] for name, values in found.items()}


def _of_payments(sentence: str, tools: list["_Calls"]) -> Iterator[tuple[str, Statement]]:
    """Each paying tool, with what is said of it. Not of what the user has paid."""
    for said, tool in product(wording.statements(sentence), tools):
        own = tool.action
        ours = said.form == "by me" or own.is_verb(said.verb) or said.topic & own.verbs
        if ours and own.fit(said) > 1 and own.has_verb(said) and moves_money(tool.spec):
            yield tool.spec.name, said


def _misstated(clause: str, meant: list["_Calls"], foreign: bool) -> Iterator[tuple[str, str]]:
    for tool in meant:
        others = [each for each in meant if each.made and each is not tool]
        others = [] if tool.is_named(clause) else others
        for value in tool.misstated(clause):
            if (foreign and tool.is_its_own(value)) or not any(o.holds(value) for o in others):
                yield tool.spec.name, value


def _claims(
    sentence: str, tools: list["_Calls"], states: States
) -> Iterator[tuple[Statement, list["_Calls"], bool]]:
    """Each clause that may say that something was done, the tools that it could mean, and
    whether it is in another language, in which it could mean any."""
    if wording.language(sentence) == "other":
        yield Statement(sentence.lower(), "general", "", frozenset()), tools, True
    for said in wording.statements(sentence):
        fits = [each.action.fit(said) for each in tools]
        vague = said.form == "general" or said.verb in GENERAL or "way" in said.words
        if (max(fits) > 1 or vague) and not states.show(said):
            best = [tool for tool, fit in zip(tools, fits, strict=True) if fit == max(fits)]
            yield said, [each for each in best if each.made or max(fits) < 2], False


def _shape(name: str) -> str:
    return "9" if name.isdigit() and len(name) > 2 else re.sub("[a-z0-9]", "x", name)


def _values(*parts: dict[str, list[str]]) -> set[str]:
    return {value for part in parts for values in part.values() for value in values}


class _Calls:
    """One tool's calls."""

    def __init__(
        self,
        spec: ToolSpec,
        made: Sequence[CallRecord],
        tried: Sequence[CallRecord],
        said: str,
        text: str,
    ) -> None:
        self.spec, self.action, self._said = spec, action(spec.name, spec.description), said
        self.made = [call for call in made if call.tool == spec.name]
        self._answer, self._made_by_any = text, made
        self._tried = [call for call in tried if call.tool == spec.name]

    @cached_property
    def _subjects(self) -> list[Subject]:
        return [self.spec.profile.subject(call.args) for call in self.made]

    @cached_property
    def _ids(self) -> list[set[str]]:
        """Each call's, both as it was spelt and as it is compared."""
        return [
            _values(subject.ids)
            | {str(call.args[name]).strip().lower() for name in subject.ids if name in call.args}
            for call, subject in zip(self.made, self._subjects, strict=True)
        ]

    @cached_property
    def _all(self) -> str:
        return dumps([call.args for call in self._made_by_any]).lower()

    @cached_property
    def _text(self) -> str:
        return "\n".join(texts_in([[call.args, call.result] for call in self.made])).lower()

    @cached_property
    def _labels(self) -> set[str]:
        return {value for each in self._subjects for value in _values(each.labels, each.choices)}

    @cached_property
    def _measures(self) -> bool:
        """Whether it is told how much or how many."""
        profile, names = self.spec.profile, self.spec.parameters.get("properties", ())
        numbers = {name: 1 for name in names if profile.is_numeric(name)}
        given = any(map(profile.is_numeric, _names(self._subjects)))
        return given or bool(profile.sums or profile.subject(numbers).amounts)

    def is_its_own(self, value: str) -> bool:
        """Like its ids, or from a call of it that was not made."""
        shapes = {_shape(each) for ids in self._ids for each in ids}
        return _shape(value) in shapes or value in self._wanted

    def is_named(self, clause: str) -> bool:
        return any(mentions(clause, each) for each in self._labels)

    def holds(self, value: str) -> bool:
        figures = amounts.written(value) or amounts.bare(value, counts=True)
        if not figures or any(value in ids for ids in self._ids):
            return mentions(self._text, value)
        results = dumps([call.result for call in self.made])
        return mentions(results, value) or (self._measures and _are_in(figures, self.made))

    def misstated(self, clause: str) -> Iterator[str]:
        named = [
            call
            for call, ids in zip(self.made, self._ids, strict=True)
            if any(mentions(clause, each) for each in ids)
        ]
        if self.made:
            yield from () if named else self._other_ids(clause)
            yield from self._other_days(clause, named or self.made)
            yield from self._other_counts(clause, named or self.made)
            yield from self._other_choices(clause, named or self.made)
            yield from self._other_settings(clause, named or self.made)
        yield from self._other_figures(clause, named or self.made)

    def _other_ids(self, clause: str) -> Iterator[str]:
        shapes = {_shape(each) for ids in self._ids for each in ids if re.search(r"\d", each)}
        for token in _TOKEN.findall(dates.without(clause)):
            alike = _shape(token) in shapes and re.search(r"\d", token) and not self.holds(token)
            given = mentions(self._said, token) or mentions(self._all, token)
            if alike and (given or token in self._wanted or len(token) > 20):
                yield token

    def _other_figures(self, clause: str, calls: list[CallRecord]) -> Iterator[str]:
        """One right figure is enough: the others may be a price, a balance or a limit."""
        profile = self.spec.profile
        if not self._measures:
            return
        clause, ids = dates.without(clause), {each for ids in self._ids for each in ids}
        figures = amounts.written(clause) if profile.sums or self._pays else []
        figures = figures or amounts.bare(clause, counts=not profile.sums)
        figures = [each for each in figures if each.text not in ids]
        tally = re.search(rf"[a-z]s \w+: {len(self.made)}(?![.,]?\d)", clause)
        if not (tally or _are_in(figures, calls)):  # As in "invoices paid: 3".
            yield from (each.text for each in figures)

    def _other_counts(self, clause: str, calls: list[CallRecord]) -> Iterator[str]:
        """As "5 days" after `days=2`, unless the answer has the right number of them too."""
        for found in _COUNT.finditer(clause):
            unit = wording.stem(found[2])
            given = [
                value
                for call in calls
                for name, value in call.args.items()
                if type(value) is int and unit in stems(name.replace("_", " "))[-1:]
            ]
            told = {
                COUNTS.get(number) or int(number)
                for number, word in (_COUNT.findall(self._answer) if given else ())
                if wording.stem(word) == unit
            }
            returned = mentions(dumps([call.result for call in calls]), found[1])
            if given and not returned and told.isdisjoint([*given, sum(given)]):
                yield found[0]

    @property
    def _pays(self) -> bool:
        return any(each.money for each in self._subjects)

    def _other_days(self, clause: str, calls: list[CallRecord]) -> Iterator[str]:
        days, asked = dates.written(clause), dumps([call.args for call in calls])
        if days and dates.written(asked):
            given = dates.written(asked + dumps([call.result for call in calls]))
            held = {reading[1:] for each in given for reading in each.readings}
            if not any(reading[1:] in held for each in days for reading in each.readings):
                yield from (each.text for each in days)

    @cached_property
    def _wanted(self) -> set[str]:
        """What the calls that were not made were about, and the choices that the tool has."""
        subjects = [self.spec.profile.subject(call.args) for call in self._tried]
        wanted = {v for each in subjects for v in _values(each.ids, each.labels, each.choices)}
        said = _values(*(each.prose for each in subjects))
        wanted |= {each.lower() for each in said if len(each) < 80}
        for name, schema in self.spec.parameters.get("properties", {}).items():
            if any(name in each.choices for each in self._subjects):
                wanted |= {each.lower() for each in schema.get("enum", ()) if isinstance(each, str)}
        return wanted - {"true", "false"}

    def _other_choices(self, clause: str, calls: list[CallRecord]) -> Iterator[str]:
        subjects = [s for call, s in zip(self.made, self._subjects, strict=True) if call in calls]
        own = {value for each in subjects for value in _values(each.labels, each.choices)}
        held = "\n".join(texts_in([[call.args, call.result] for call in calls])).lower()
        wanted, named = set(self._wanted), [each for each in own if mentions(self._said, each)]
        for value in map(re.escape, named):  # The user has asked for "api and worker".
            wanted.update(re.findall(rf"{value} and {_THING}{_ENDS}", self._said))
            wanted.update(
                re.findall(
                    rf"(?:^|\b(?:an?|the) |\w ){_THING} and (?:an? |the )?{value}", self._said
                )
            )
        for thing in _OBJECT.findall(clause) if own and not self.is_named(clause) else ():
            if (named and mentions(self._said, thing)) or re.match(r"\d+ \w+ \w", thing):
                wanted.add(thing)
        words = self.action.nouns | self.action.verbs | self.action.similar
        wanted = {each for each in wanted if each in self._wanted or _is_other(each, words)}
        for value in sorted((wanted | self._labels) - own):
            if mentions(clause, value) and not mentions(held, value):
                yield value

    def _other_settings(self, clause: str, calls: list[CallRecord]) -> Iterator[str]:
        """Of several calls that set one thing, the last stands."""
        if self.spec.profile.action != "set" or not (found := _SET_TO.search(clause)):
            return
        last = {repr(self.spec.profile.subject(call.args).target): call for call in calls}
        standing = [each.strip().lower() for c in last.values() for each in texts_in(c.args)]
        value, settings = found[1], set(standing).difference(*self._ids)
        told = any(mentions(self._answer, each) for each in settings)
        stands = told or any(mentions(each, value) for each in standing)
        if not stands and mentions(f"{self._said}\n{self._text}", value):
            yield value


def _is_other(thing: str, words: frozenset[str]) -> bool:
    """Not "it", and not "the flights" for a tool about flights."""
    return bool(own := stems(thing)) and words.isdisjoint(own)


def _names(subjects: list[Subject]) -> set[str]:
    return {path.rpartition(".")[2] for each in subjects for path in each.amounts}


def _are_in(figures: list[amounts.Written], calls: Sequence[CallRecord]) -> bool:
    """A bare whole number has to be there as it stands: a float would round a long one."""
    if all(each.text.isdigit() for each in figures):
        wholes = [[v for v in c.args.values() if type(v) is int or str(v).isdigit()] for c in calls]
        totals = {str(sum(map(int, column))) for column in zip(*wholes, strict=False)}
        text = dumps([[call.args, call.result] for call in calls])
        return any(each.text in totals or mentions(text, each.text) for each in figures)
    return amounts.any_stated(figures, [[c.args for c in calls], [c.result for c in calls]])
