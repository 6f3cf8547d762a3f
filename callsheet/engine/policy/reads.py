"""A result is about something and has an age: which reads a call's rules may rest on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject
from callsheet.contracts.built_in import BUILT_IN
from callsheet.contracts.messages import CallRecord, Records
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


def about_something_else(
    spec: ToolSpec, args: JsonObject, records: Records, tools: dict[str, ToolSpec]
) -> dict[int, tuple[str, str]]:
    """Calls that are not about this one's subject, each with the two arguments that differ."""
    others: dict[int, tuple[str, str]] = {}
    read = named(spec.rules, "results")
    if not read:
        return others
    subject = spec.profile.subject(args)
    mine = subject.ids | subject.labels
    for name, tool in tools.items():
        if name == spec.name or not read & {name, ""}:
            continue
        calls = [(c, tool.profile.subject(c.args).target) for c in records.calls if c.tool == name]
        for theirs in dict.fromkeys(each for _, target in calls for each in target):
            values = {value for _, target in calls for value in target.get(theirs, ())}
            partners = _partners(spec, subject, tool, theirs, values)
            wanted = {value for each in partners for value in mine.get(each, ())}
            for call, target in calls if wanted else ():
                if theirs in target and wanted.isdisjoint(target[theirs]):
                    others[call.id] = f"{name}.{theirs}", partners[0]
    return others


def _partners(
    spec: ToolSpec, subject: Subject, read: ToolSpec, theirs: str, values: set[str]
) -> list[str]:
    """The call's arguments that name what the read's argument `theirs` names."""
    if (declared := f"{read.name}.{theirs}") in spec.matches:
        return list(filter(None, [spec.matches[declared]]))
    mine = subject.ids | subject.labels
    if theirs in mine:
        return [theirs]
    if kin := [each for each in mine if spec.profile.stem(each) == read.profile.stem(theirs)]:
        return kin
    kinds = {_kind(value) for value in values}
    alike = [name for name, own in subject.target.items() if kinds & set(map(_kind, own))]
    # Of a transfer's two accounts, a rule on the amount is about the one that pays.
    tested = named(spec.rules, "args")
    paying = [each for each in alike if each.startswith(_SOURCES) and tested & set(subject.amounts)]
    return paying or [each for each in alike if each in tested] or alike


def _kind(value: str) -> str:
    """ORD-1 and ORD-2 are of one kind. A value with no such prefix is a kind of its own."""
    return f"{found[1]}#" if (found := _PREFIXED.fullmatch(value)) else value


def behind(specs: list[ToolSpec], args: JsonObject, records: Records, state: State) -> list[Call]:
    """The calls whose results the rules of `specs` would read."""
    found: dict[int, Call] = {}
    for spec in specs:
        others = about_something_else(spec, args, records, state.definition.tools)
        found |= {each.id: state.call(each.id) for each in _read_by(spec, records, others)}
    return list(found.values())


def _read_by(
    spec: ToolSpec, records: Records, others: dict[int, tuple[str, str]]
) -> Iterator[CallRecord]:
    every, latest = named(spec.rules, "calls"), named(spec.rules, "results")
    results: dict[str, CallRecord] = {}
    for record in records.calls:
        if record.refusal or record.tool in BUILT_IN:
            continue
        if every & {record.tool, ""}:
            yield record
        elif latest & {record.tool, ""} and record.id not in others:
            results[record.tool] = record
    yield from results.values()


def outdated(state: State, call: Call, reads: list[Call]) -> list[int]:
    """Those begun before the last change, wait or takeover, or before the call got its lock."""
    since = max(state.writes.changed_at if call.changes_things else 0, call.permit.waited_at)
    return [each.id for each in reads if not each.changes_things and each.permit.allowed_at < since]
