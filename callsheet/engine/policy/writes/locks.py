"""Payments whose rules rest on the same lookup run one at a time, without any setting.

Otherwise two runs could each find that 150 of 200 is left, and both pay it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, digest
from callsheet.contracts.subjects import id_parts
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.history import reads
from callsheet.engine.policy.history.call_index import records_for
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


def of_lookups(
    state: State, task: Task, call: Call, specs: list[ToolSpec], args: JsonObject
) -> list[str]:
    """One for each lookup and each id that it shares with the call, in the order to take them."""
    spec = specs[-1]
    if not (call.writes and any(each.rules for each in specs)) or spec.lock_on:
        return []
    subject = spec.profile.subject(args)
    if not subject.money:
        return []
    own = {value for values in (subject.ids | subject.labels).values() for value in values}
    lookups = [
        (each.tool, {x for values in each.subject(each.spec).target.values() for x in values} & own)
        for each in reads.behind(specs, args, records_for(state, task, specs, args), state)
        if each.spec and each.spec.reread and not each.changes_things
    ]
    if not any(shared for _, shared in lookups):  # Such as the balance of the user who asks.
        first = next(iter(subject.ids.values()), [state.caller.user or ""])
        lookups = [(tool, {*first}) for tool, _ in lookups]
    tenant = state.caller.tenant
    return sorted({digest(tenant, tool, id_parts(x)[1]) for tool, ids in lookups for x in ids})
