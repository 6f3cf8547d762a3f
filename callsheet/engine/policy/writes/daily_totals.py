"""A payment that is split, repeated or tried again over several runs goes to a person.

`approval_when` also sees what the user's runs have paid on the same record within a day.
"""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject, digest
from callsheet.contracts.payments import Amounts, Paid, Payment
from callsheet.contracts.rules import paths
from callsheet.contracts.subjects import id_parts
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call


def _gated(specs: list[ToolSpec]) -> ToolSpec | None:
    return next((each for each in specs[::-1] if each.approval_when), None)


def amounts(specs: list[ToolSpec], args: JsonObject) -> Amounts:
    """The call's sums of money that its `approval_when` reads."""
    if not (spec := _gated(specs)):
        return {}
    rules = (spec.approval_when or "", *spec.let.values())
    read = {".".join(path[1:]) for rule in rules for path in paths(rule) if path[0] == "args"}
    return {
        name: abs(values[0])
        for name, values in spec.profile.subject(args).amounts.items()
        if name in read and isinstance(values[0], Decimal) and spec.profile.measures(name)
    }


def key_of(
    state: State, task: Task, call: Call, specs: list[ToolSpec], args: JsonObject
) -> str | None:
    """None unless the call is a payment in which a model may have had a hand."""
    spec, proposed = _gated(specs), state.usage.model_calls and task.assignment.kind != "undo"
    if not (spec and proposed and call.writes) or spec.repeatable:
        return None
    if spec.profile.action in ("set", "read") or not amounts(specs, args):
        return None
    record = spec.profile.record(args)
    if spec.once_per and record.keys() >= set(spec.once_per):  # There will be no second payment.
        return None
    numbers = {name: [id_parts(each)[1] for each in ids] for name, ids in record.items()}
    return digest(state.caller.tenant, state.caller.user, spec.name, numbers)


def payment(specs: list[ToolSpec], args: JsonObject, rejected: bool) -> Payment:
    record = (_gated(specs) or specs[-1]).profile.record(args)
    prefixes = (id_parts(each)[0] for name in sorted(record) for each in record[name])
    hashes = [each and digest(each) for each in prefixes]
    return Payment(amounts=amounts(specs, args), prefixes=hashes, rejected=rejected)


def beside(own: Payment, others: list[Payment]) -> Paid | None:
    """What the others under its key come to. US-7 and EU-7 share a key, and are two records."""
    others = [
        each
        for each in others
        if all(a == b or not (a and b) for a, b in zip(own.prefixes, each.prefixes, strict=False))
    ]
    standing = [each.amounts for each in others if not each.rejected]
    sums = {name: Decimal(sum(x.get(name, 0) for x in standing)) for name in own.amounts}
    paid = Paid(amounts=sums, same=own.amounts in standing, rejected=len(standing) < len(others))
    return paid if others else None


def with_totals(args: JsonObject, totals: Amounts) -> JsonObject:
    """The arguments of one call that paid it all. Rules take a number in a text as exact."""
    for name, total in totals.items():
        args = _with(args, name.split("."), f"{total:f}")
    return args


def _with(args: JsonObject, path: list[str], value: str) -> JsonObject:
    name, *rest = path
    if rest and not isinstance(args.get(name), dict):
        return args
    return args | {name: _with(args[name], rest, value) if rest else value}
