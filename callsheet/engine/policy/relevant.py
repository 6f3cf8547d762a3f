"""Of a long context, the calls that one step's rules can come to read.

Without this, each of many items would go through every call of the list before it.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject
from callsheet.contracts.messages import Records
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.reads import kind_of, named
from callsheet.engine.policy.records import Seen, context_of, records_of
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

LONG = 32


class CallIndex:
    """A finished task's calls, by what they are about."""

    def __init__(self, calls: list[Call]) -> None:
        self._about: dict[str, list[Call]] = {}
        self._last: dict[str | None, dict[Hashable, Call]] = {}  # By a kind of value, or by none.
        for call in sorted(calls, key=lambda c: (c.first or c.renews or c.id, c.id)):
            if not (call.spec and (call.succeeded or call.refusal)):
                continue
            target = call.spec.profile.subject(call.args).target
            self._last.setdefault(None, {})[call.tool, call.refusal, *target] = call
            for name, value in ((n, each) for n, values in target.items() for each in values):
                self._about.setdefault(value, []).append(call)
                self._last.setdefault(kind_of(value), {})[call.tool, name] = call

    def bearing_on(self, values: set[str]) -> list[Call]:
        """Those about one of these, and the last of each sort, by which the rest are told apart."""
        sorts = (self._last.get(each, {}) for each in (None, *map(kind_of, values)))
        found = [call for each in sorts for call in each.values()]
        return found + [call for value in values for call in self._about.get(value, ())]


def records_for(state: State, task: Task, specs: list[ToolSpec], args: JsonObject) -> Records:
    """As `records_of`, as far as these tools' rules can tell."""
    context = [] if task.body.agent else context_of(state, task)
    long = [each for each in context if each.finished and len(each.calls.below) > LONG]
    if not long or any(named(each.rules, "calls") for each in specs):
        return records_of(state, task)
    subjects = [each.profile.subject(args) for each in specs]
    values = {v for each in subjects for found in (each.ids | each.labels).values() for v in found}
    calls = {call for each in task.lineage() for call in each.calls.own}
    for each in context:
        if each in long:
            each.calls.index = each.calls.index or CallIndex(each.calls.below)
            calls.update(each.calls.index.bearing_on(values))
        else:
            calls.update(each.calls.below)
    return records_of(state, task, Seen(state, task, sorted(calls, key=lambda call: call.id)))
