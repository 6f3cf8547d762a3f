"""A payment whose rules rest on a lookup locks the record that it draws on, without any setting.

Otherwise two runs could each find that 150 of 200 is left, and both pay it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, digest
from callsheet.contracts.rules import paths
from callsheet.contracts.subjects import Subject, id_parts
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.history import reads
from callsheet.engine.policy.history.call_index import records_for
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_Id = tuple[str, str]  # What it is of, and its number: ("order", "42").


def of_records(
    state: State, task: Task, call: Call, specs: list[ToolSpec], args: JsonObject
) -> list[str]:
    """In the order to take them. Any tool that names a record in the same words has its key."""
    spec = specs[-1]
    if not (call.writes and spec.rules and (subject := spec.profile.subject(args)).money):
        return []
    behind = reads.behind(specs, args, records_for(state, task, specs, args), state)
    if not (lookups := [c for c in behind if c.spec and c.spec.reread and not c.changes_things]):
        return []
    if spec.lock_on:
        records = [_ids(spec, {name: subject.target.get(name, []) for name in spec.lock_on})]
    elif drawn_on := _drawn_on(spec, subject, lookups):
        records = [[each] for each in drawn_on]
    else:  # No lookup limits the amount, or it has no id, as from the asker's own balance.
        records = [_ids(spec, spec.profile.record(args)) or [("user", state.caller.user or "")]]
    return sorted({digest(state.caller.tenant, "record", each) for each in records})


def _ids(spec: ToolSpec, named: dict[str, list[str]]) -> list[_Id]:
    nouns = {name: spec.profile.stem(name).rpartition("_")[2] for name in named}
    return sorted((nouns[name], id_parts(x)[1]) for name in named for x in named[name])


def _drawn_on(spec: ToolSpec, subject: Subject, lookups: list[Call]) -> list[_Id]:
    """The ids that a limit on the amount names, or else those that its lookups were given.

    So a rule that the show is cancelled does not make all of its refunds take turns.
    """
    limits = set[str]()
    for rule in (*spec.requires, spec.approval_when or ""):
        read = _read_by(spec, rule)
        of_amount = any(f"args.{name.partition('.')[0]}" in read for name in subject.amounts)
        if of_amount and any(_is_in(each, read) for each in lookups):
            limits |= read
    if named := {name: ids for name, ids in subject.target.items() if f"args.{name}" in limits}:
        return _ids(spec, named)
    found, own = [], subject.ids | subject.labels
    for lookup in (each for each in lookups if _is_in(each, limits)):
        assert lookup.spec
        theirs = lookup.subject(lookup.spec).target
        shared = _values(own) & _values(theirs)
        for tool, ids in ((spec, own), (lookup.spec, theirs)):
            found += _ids(tool, {name: sorted(shared.intersection(ids[name])) for name in ids})
    return found or (_ids(spec, dict(list(subject.ids.items())[:1])) if limits else [])


def _is_in(lookup: Call, read: set[str]) -> bool:
    return not read.isdisjoint((f"results.{lookup.tool}", f"calls.{lookup.tool}"))


def _values(ids: dict[str, list[str]]) -> set[str]:
    return {value for values in ids.values() for value in values}


def _read_by(spec: ToolSpec, rule: str) -> set[str]:
    """Names such as `args.amount` and `results.get_order`, also by way of `let`."""
    found, pending, unread = set(), [rule], dict(spec.let)
    while pending:
        for path in paths(pending.pop()):
            found.add(".".join(path[:2]))
            pending += filter(None, [unread.pop(path[0], None)])
    return found
