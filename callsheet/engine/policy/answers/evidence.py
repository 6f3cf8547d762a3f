"""Which recorded calls an outcome can rest on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse, takewhile
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.excerpts import quotes
from callsheet.base.heavy import unlocked_cache
from callsheet.base.templates import placeholders
from callsheet.base.values import Json, JsonObject, dumps, follow, same, shorten, texts_in
from callsheet.contracts.flows import ITEM
from callsheet.contracts.history import CallRecord, History
from callsheet.contracts.messages import Records
from callsheet.contracts.runs import Evidence
from callsheet.contracts.subjects import folded, name_words
from callsheet.contracts.tasks import Assignment, Outcome, TaskContract
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy.history.records import scope_of
from callsheet.engine.state import State
from callsheet.roles.agents import changing_tools
from callsheet.roles.definition import Definition

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task


@dataclass(frozen=True)
class Binding:
    """One way to fill all of the fields that an outcome ties to one tool."""

    calls: frozenset[int]
    fields: dict[str, Evidence]


class Admissible:
    """A task's records, without what proves nothing about this task's work."""

    def __init__(
        self, definition: Definition, assignment: Assignment, task: str, records: Records
    ) -> None:
        self._tools, self._contract = definition.tools, definition.tasks[assignment.task]
        self._task, self._own = task, changing_tools(definition, assignment.task)
        self._given = records

    @unlocked_cache
    def _records(self) -> Records:
        given = self._given
        partial = given.history.partial
        return given.rebuilt(calls=list(map(_known_part, given.calls))) if partial else given

    @unlocked_cache
    def _history(self) -> History:
        return self._records.history

    def _is_other(self, call: CallRecord) -> bool:
        contract, spec = self._contract, self._tools.get(call.tool)
        if call.earlier and not call.earlier.stands:
            return True
        if not (spec and contract.reads_calls):
            return False
        # A task that could make a write must make its own, or one would count as two.
        if spec.effect == "write" and call.tool in self._own and call.task != self._task:
            return True
        listed = spec.effect != "read" and call.tool in contract.listed_tools
        return not listed and bool(_other_input(spec, call.args, self._records.input, contract))

    def scope(self) -> JsonObject:
        return scope_of(self._records, self._tools, is_other=self._is_other)

    def for_another_record(self, tool: str) -> str | None:
        """Says so, if that is why none of the tool's results counts.

        The other value is not quoted: it may be another customer's, and this can reach the caller.
        """
        spec, given, made = self._tools.get(tool), self._records.input, self._history.of(tool).made
        if not (spec and made and all(map(self._is_other, made))):
            return None
        if not (name := _other_input(spec, made[-1].args, given, self._contract)):
            return None
        wanted = shorten(dumps(given[name]), 80) if name in given else "this item's"
        return f"{tool} was called for another '{name}' than {wanted}"

    def bindings(self, outcome: Outcome, tool: str) -> Iterator[Binding]:
        """The latest call first. A call that lacks a required field's path is passed over."""
        sources = {name: each for name, each in outcome.sources.items() if each.tool == tool}
        lists = any(source.every for source in sources.values())
        made = (each for each in self._history.of(tool).made if not each.earlier) if lists else ()
        successes = list(filterfalse(self._is_other, made))
        only_lists = all(source.every for source in sources.values())
        for chosen in successes[-1:] if only_lists else self._standing(tool):
            fields = {}
            for name, source in sources.items():
                calls = successes if source.every else [chosen]
                if not source.every and _is_status(name, source.path) and self._changed(chosen):
                    continue
                try:
                    values = [_value(call, source.path) for call in calls]
                except LookupError:
                    continue
                fields[name] = Evidence(
                    tool=tool,
                    calls=[call.earlier.call if call.earlier else call.id for call in calls],
                    run_id=next((call.earlier.run_id for call in calls if call.earlier), None),
                    path=".".join(source.path),
                    value=values if source.every else values[0],
                    fallback=next((call.fallback for call in calls if call.fallback), None),
                )
            if all(name in fields for name in sources if name in outcome.required):
                yield Binding(own_calls(fields), fields)

    def _changed(self, read: CallRecord) -> bool:
        """Whether what it read has been changed since."""
        if (spec := self._tools[read.tool]).effect != "read":
            return False
        subject = spec.profile.subject(read.args)
        for name, history in self._history.tools.items():
            tool = self._tools.get(name)
            if tool and tool.effect != "read" and tool.profile.action not in ("read", "send"):
                later = takewhile(lambda call: call.id > read.id, history.latest_first())
                made = (tool.profile.subject(call.args) for call in later if not call.refusal)
                if any(map(subject.shares_an_id, made)):
                    return True
        return False

    def _standing(self, tool: str) -> Iterator[CallRecord]:
        """The successes, the latest first, but no read that a later one has superseded."""
        spec, seen, history = self._tools[tool], set[str](), self._history.of(tool)
        for call in filterfalse(self._is_other, history.latest_first()):
            question = ""
            if spec.effect == "read" and len(history.calls) > 1:
                asked = {k: v for k, v in call.args.items() if not isinstance(v, bool)}
                question = repr(spec.profile.subject(asked))
            if not (call.refusal or question in seen):
                yield call
            if (
                question
                and not call.fallback
                and (not call.refusal or call.refusal.code == "not_found")
            ):
                seen.add(question)

    def refusal(self, outcome: Outcome) -> Evidence | None:
        """The refusal that the outcome names, unless the same call has succeeded since."""
        tool, _, code = (outcome.refusal or "").partition(".")
        later: list[CallRecord] = []
        history = self._history.of(tool)
        for call in filterfalse(self._is_other, reversed(history.calls if history.refused else [])):
            if not call.refusal:
                later.append(call)
            elif call.refusal.code == code and not any(same(call.args, c.args) for c in later):
                value = call.refusal.model_dump()
                return Evidence(tool=tool, calls=[call.id], path="", value=value)
        return None


def _other_input(
    spec: ToolSpec, args: JsonObject, given: JsonObject, contract: TaskContract
) -> str | None:
    """An identifier that is named like an input, and has another value."""
    item = given.get(ITEM)
    given = given | item if isinstance(item, dict) else given
    named = [n for n in args if n in given and spec.matches.get(f"input.{n}", n) is not None]
    if not (differing := [name for name in named if args[name] != given[name]]):
        return None
    # A task may be about its item, or about another input that its description names.
    about = [item, *(given.get(name) for name in placeholders(contract.description))]
    ids, items = spec.profile.subject(args).ids, {folded(each) for each in texts_in(about)}
    for name in differing:
        wanted = {folded(each) for each in texts_in(given[name])} if given[name] else None
        for value in ids.get(name, ()) if wanted else ():
            # "4417" in the input is still ORD-4417 in a call.
            if value not in items and not any(
                quotes(value, w) or quotes(w, value) for w in wanted or ()
            ):
                return name
    return None


def _is_status(field: str, path: list[str]) -> bool:
    """A total is still what it was before a write. A status is reported as how things stand."""
    earlier = {"old", "previous", "before", "earlier", "original"}.intersection(name_words(field))
    return bool(path) and name_words(path[-1])[-1] in ("status", "state") and not earlier


def _known_part(call: CallRecord) -> CallRecord:
    """Of a partial result: no list, as rows may be missing, no null, and nothing it lacks."""
    if call.lacks is None:
        return call
    lacking = {word.removesuffix("s") for word in name_words(call.lacks[:500])}

    def known(value: Json) -> JsonObject:
        return {
            key: known(item) if isinstance(item, dict) else item
            for key, item in (value.items() if isinstance(value, dict) else ())
            if item is not None and not isinstance(item, list)
            if not lacking >= {word.removesuffix("s") for word in name_words(key)}
        }

    return call.model_copy(update={"result": known(call.result)})


def _value(call: CallRecord, path: list[str]) -> Json:
    value = follow(call.result, path)
    if call.lacks is not None and isinstance(value, dict):
        raise LookupError
    return value


def own_calls(proof: dict[str, Evidence]) -> frozenset[int]:
    return frozenset(number for each in proof.values() if not each.run_id for number in each.calls)


def tied_tools(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(source.tool for source in outcome.sources.values()))


def owed(
    definition: Definition, contract: TaskContract, task: str, records: Records
) -> list[CallRecord]:
    """The task's changes that an answer has to account for, whichever outcome it names."""
    changes = []
    for tool in contract.tied_tools:
        if (effect := definition.tools[tool].effect) != "read":
            made = [call for call in records.history.of(tool).made if call.task == task]
            # Of an idempotent tool's calls, the last one is what stands.
            changes += made if effect == "write" else made[-1:]
    return sorted(changes, key=lambda call: call.id)


def can_report(task: Task, spec: ToolSpec) -> bool:
    """Whether some outcome could account for one more change, beside those already made."""
    contract = task.payer.spec.contract
    if spec.name not in contract.tied_tools:
        return True
    made = {call.tool for call in task.payer.calls.changes if call.phase == "returned"}
    tools = made & contract.tied_tools
    twice = spec.effect == "write" and spec.name in tools
    for outcome in contract.endings.values():
        sources = outcome.sources.values()
        room = not twice or any(each.every and each.tool == spec.name for each in sources)
        if room and {spec.name, *tools} <= {each.tool for each in sources}:
            return True
    return False


def unreportable(state: State, task: Task, spec: ToolSpec, args: JsonObject) -> Problem | None:
    """A change that no answer could account for would be made, and then fail its task."""
    contract, given = task.payer.spec.contract, state.input_of(task)
    if not can_report(task, spec):
        why = "This task has already made the one change that its answer can report."
    elif spec.name in contract.tied_tools - contract.listed_tools and (
        name := _other_input(spec, args, given, contract)
    ):
        why = f"Its '{name}' is not this task's, so no answer could report it."
        why += f" The input is {dumps(given[name])}." if name in given else ""
    else:
        return None
    return Problem(code="unreportable", message=f"{spec.name} was not run. {why}")
