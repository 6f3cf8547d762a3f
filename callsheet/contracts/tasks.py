"""A task's contract: what it takes, the ways in which it may end, and what proves each."""

import re
from functools import cached_property
from typing import NamedTuple

from callsheet.contracts.fields import Name, Names, Text
from callsheet.contracts.schemas import Schema
from callsheet.contracts.values import Frozen

MAIN_OUTCOME = "done"
_SOURCE = re.compile(r"(\w+)(\[\*\])?((?:\.[^.\s\[\]]+|\[\d+\])*)")


class Source(NamedTuple):
    """Where a field's value has to come from: `tool.path`, or `tool[*].path` for every call."""

    tool: str
    every: bool
    path: list[str]

    @classmethod
    def parse(cls, text: str) -> "Source | None":
        match = _SOURCE.fullmatch(text)
        return match and cls(match[1], bool(match[2]), re.findall(r"[^.\[\]]+", match[3]))


class Outcome(Frozen):
    """One way for a task to end."""

    description: Text = ""
    output: dict[str, Schema] = {}
    required_fields: Names | None = None
    validation_rules: Names = []
    evidence: dict[str, Name] = {}
    refusal: Name | None = None
    template: Text | None = None

    @cached_property
    def required(self) -> list[str]:
        return list(self.output) if self.required_fields is None else self.required_fields

    @cached_property
    def sources(self) -> dict[str, Source]:
        parsed = {field: Source.parse(text) for field, text in self.evidence.items()}
        return {field: source for field, source in parsed.items() if source}


class TaskContract(Outcome):
    """A task. Its own `output`, rules and evidence are the outcome named "done"."""

    agent: Name
    description: Text
    expected_output: Text = ""
    inputs: dict[str, Schema] = {}
    context: Names | None = None
    outcomes: dict[str, Outcome] = {}
    human_input: bool = False
    escalate: bool = False

    @property
    def endings(self) -> dict[str, Outcome]:
        main: dict[str, Outcome] = {MAIN_OUTCOME: self} if self.output or not self.outcomes else {}
        return main | self.outcomes

    @property
    def structured(self) -> bool:
        return bool(self.output or self.outcomes)

    @cached_property
    def field_names(self) -> set[str]:
        return {name for outcome in self.endings.values() for name in outcome.output}

    @cached_property
    def tied_tools(self) -> set[str]:
        return {each.tool for outcome in self.endings.values() for each in outcome.sources.values()}

    @cached_property
    def reads_calls(self) -> bool:
        return any(
            each.evidence or each.validation_rules or each.refusal or each.template
            for each in self.endings.values()
        )
