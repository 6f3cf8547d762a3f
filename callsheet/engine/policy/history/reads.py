"""Which reads a call's rules may rest on: those about the same thing, and still fresh."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import filterfalse, islice
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.history import CallRecord, ToolHistory
from callsheet.contracts.messages import Records
from callsheet.contracts.rules import paths
from callsheet.contracts.subjects import Subject
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

_PREFIXED = re.compile(r"([a-z]+[-_]?)\d[\w-]*")
_SOURCES = ("from", "source", "sender", "payer", "debit")


@lru_cache(maxsize=4096)
def named(rules: tuple[str, ...], table: str) -> frozenset[str]:
    """What rules read of `results`, `calls` or `args`. "" stands for all of it."""
    return frozenset("".join(p[1:2]) for rule in rules for p in paths(rule) if p[0] == table)


class OtherSubjects:
    """Tells whether a recorded call is about something else than a proposed one."""

    def __init__(
        self, spec: ToolSpec, args: JsonObject, records: Records, tools: dict[str, ToolSpec]
    ) -> None:
        self._tools = tools
        self._wanted: dict[str, list[tuple[str, str, set[str]]]] = {}
        self.found: dict[tuple[str, str], None] = {}  # The pairs of arguments that have differed.
        if not (read := named(spec.rules, "results")):
            return
        subject = spec.profile.subject(args)
        mine = subject.ids | subject.labels
        for name, history in records.history.tools.items():
            if name == spec.name or name not in tools or not read & {name, ""}:
                continue
            for theirs, kinds in _kinds(tools[name], history).items():
                partners = _partners(spec, subject, tools[name], theirs, kinds)
                if wanted := {value for each in partners for value in mine.get(each, ())}:
                    self._wanted.setdefault(name, []).append((theirs, partners[0], wanted))

    def __call__(self, call: CallRecord) -> bool:
        if call.tool not in self._wanted:
            return False
        target = self._tools[call.tool].profile.subject(call.args).target
        differing = {
            (f"{call.tool}.{theirs}", mine): None
            for theirs, mine, wanted in self._wanted[call.tool]
            if theirs in target and wanted.isdisjoint(target[theirs])
        }
        self.found |= differing
        return bool(differing)

    def explain(self, tool: str) -> str | None:
        """Says so, if a call of the tool has been found to be about something else."""
        names = (mine for theirs, mine in self.found if theirs.partition(".")[0] == tool)
        return next((f"{tool} was called for another '{name}'" for name in names), None)


def _kinds(tool: ToolSpec, history: ToolHistory) -> dict[str, set[str]]:
    """For each argument that names what a call is about, the kinds of value that it has had."""
    for call in history.calls[history.sorted_into_kinds :]:
        for name, values in tool.profile.subject(call.args).target.items():
            history.kinds.setdefault(name, set()).update(map(kind_of, values))
    history.sorted_into_kinds = len(history.calls)
    return history.kinds


def _partners(
    spec: ToolSpec, subject: Subject, read: ToolSpec, theirs: str, kinds: set[str]
) -> list[str]:
    """The call's arguments that name what the read's argument `theirs` names."""
    if (declared := f"{read.name}.{theirs}") in spec.matches:
        return list(filter(None, [spec.matches[declared]]))
    mine = subject.ids | subject.labels
    if theirs in mine:
        return [theirs]
    if kin := [each for each in mine if spec.profile.stem(each) == read.profile.stem(theirs)]:
        return kin
    alike = [name for name, own in subject.target.items() if kinds & set(map(kind_of, own))]
    # Of a transfer's two accounts, a rule on the amount is about the one that pays.
    tested = named(spec.rules, "args")
    paying = [each for each in alike if each.startswith(_SOURCES) and tested & set(subject.amounts)]
    return paying or [each for each in alike if each in tested] or alike


def kind_of(value: str) -> str:
    """ORD-1 and ORD-2 are of one kind. A value with no such prefix is a kind of its own."""
    return f"{found[1]}#" if (found := _PREFIXED.fullmatch(value)) else value


def behind(specs: list[ToolSpec], args: JsonObject, records: Records, state: State) -> list[Call]:
    """The calls whose results the rules of `specs` would read."""
    found: dict[int, Call] = {}
    for spec in specs:
        others = OtherSubjects(spec, args, records, state.definition.tools)
        found |= {each.id: state.call(each.id) for each in _read_by(spec, records, others)}
    return list(found.values())


def _read_by(spec: ToolSpec, records: Records, is_other: OtherSubjects) -> Iterator[CallRecord]:
    every, latest = named(spec.rules, "calls"), named(spec.rules, "results")
    for name, history in records.history.tools.items():
        if name in BUILT_IN:
            continue
        if every & {name, ""}:
            yield from history.made
        elif latest & {name, ""}:
            yield from islice(filterfalse(is_other, reversed(history.made)), 1)


def outdated(state: State, call: Call, reads: list[Call]) -> list[int]:
    """Those begun before this turn, the last change, wait or takeover, or the call's lock."""
    since = call.permit.waited_at
    if call.changes_things:
        since = max(since, state.writes.changed_at, 1)
        # Only when it is first judged, or other branches' waits could have it read for ever.
        if call.phase == "proposed" and not call.permit.rereads:
            since = max(since, state.waits.ended_at)
    ageing = (c for c in reads if not c.changes_things and (not c.spec or c.spec.reread))
    return [each.id for each in ageing if each.permit.allowed_at < since]
