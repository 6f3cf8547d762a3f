"""Which recorded calls an outcome can rest on."""

from collections.abc import Iterator
from dataclasses import dataclass

from callsheet.contracts.messages import CallRecord, Records
from callsheet.contracts.runs import Evidence
from callsheet.contracts.tasks import Outcome, TaskContract
from callsheet.contracts.values import follow, same
from callsheet.roles.definition import Definition


@dataclass(frozen=True)
class Binding:
    """One way to fill all of the fields that an outcome ties to one tool."""

    calls: frozenset[int]
    fields: dict[str, Evidence]


def tied_tools(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(source.tool for source in outcome.sources.values()))


def bindings(outcome: Outcome, tool: str, records: Records) -> Iterator[Binding]:
    """The latest call first. A call that lacks a required field's path is passed over."""
    sources = {name: each for name, each in outcome.sources.items() if each.tool == tool}
    successes = [call for call in records.calls if call.tool == tool and not call.refusal]
    only_lists = all(source.every for source in sources.values())
    for chosen in successes[-1:] if only_lists else reversed(successes):
        fields = {}
        for name, source in sources.items():
            calls = successes if source.every else [chosen]
            try:
                values = [follow(call.result, source.path) for call in calls]
            except LookupError:
                continue
            fields[name] = Evidence(
                tool=tool,
                calls=[call.id for call in calls],
                path=".".join(source.path),
                value=values if source.every else values[0],
                fallback=next((call.fallback for call in calls if call.fallback), None),
            )
        if all(name in fields for name in sources if name in outcome.required):
            yield Binding(frozenset(n for each in fields.values() for n in each.calls), fields)


def owed(
    definition: Definition, contract: TaskContract, task: str, records: Records
) -> list[CallRecord]:
    """The task's changes that an answer has to account for, whichever outcome it names."""
    tied = contract.tied_tools
    changes: dict[tuple[str, int], CallRecord] = {}
    for call in records.calls:
        if call.task == task and call.tool in tied and not call.refusal:
            effect = definition.tools[call.tool].effect
            if effect != "read":  # Of an idempotent tool's calls, the last one is what stands.
                changes[call.tool, call.id if effect == "write" else 0] = call
    return list(changes.values())


def refusal(outcome: Outcome, records: Records) -> Evidence | None:
    """The refusal that the outcome names, unless the same call has succeeded since."""
    tool, _, code = (outcome.refusal or "").partition(".")
    later: list[CallRecord] = []
    for call in reversed([each for each in records.calls if each.tool == tool]):
        if not call.refusal:
            later.append(call)
        elif call.refusal.code == code and not any(same(call.args, c.args) for c in later):
            return Evidence(tool=tool, calls=[call.id], path="", value=call.refusal.model_dump())
    return None
