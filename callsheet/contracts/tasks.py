"""A task's contract: what it takes, the ways in which it may end, and what proves each."""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from callsheet.base.schemas import Schema
from callsheet.base.values import Frozen
from callsheet.contracts.fields import (
    HOOK,
    Hook,
    Hooks,
    Name,
    Names,
    Text,
    TextOrHook,
    TextsOrHooks,
)

MAIN_OUTCOME = "done"
ITEM = "item"
HookKind = Literal["screen", "condition", "model", "guardrail", "callback", "before", "after"]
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

    agent: Name | None = None
    description: Text
    expected_output: Text = ""
    inputs: dict[str, Schema] = {}
    context: Names | None = None
    outcomes: dict[str, Outcome] = {}
    human_input: bool = False
    escalate: bool = False
    grounded: Literal["ids", "figures", "none"] | None = None
    tools: Names | None = None
    async_execution: bool = False
    condition: TextOrHook | None = None
    for_each: Name | None = None
    guardrail: TextsOrHooks = []
    guardrails: TextsOrHooks = []
    guardrail_max_retries: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    callback: Hooks = []
    output_pydantic: Hook | None = None
    markdown: bool = False
    output_file: Name | None = None

    @cached_property
    def checks(self) -> list[tuple[HookKind, str]]:
        """What an answer has to pass after its contract, in order."""
        model: list[tuple[HookKind, str]] = []
        if self.output_pydantic:
            model = [("model", self.output_pydantic)]
        return model + [("guardrail", each) for each in self.guardrail + self.guardrails]

    @property
    def hooks(self) -> list[tuple[HookKind, str]]:
        named: list[tuple[HookKind, str]] = [("condition", self.condition or ""), *self.checks]
        named += [("callback", each) for each in self.callback]
        return [(kind, text) for kind, text in named if text.startswith(HOOK)]

    @property
    def reviewed(self) -> bool:
        return bool(self.human_input or self.checks or self.callback)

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
    def listed_tools(self) -> set[str]:
        """Those of which some outcome reports every call."""
        return {s.tool for each in self.endings.values() for s in each.sources.values() if s.every}

    @cached_property
    def reads_calls(self) -> bool:
        return any(
            each.evidence or each.validation_rules or each.refusal or each.template
            for each in self.endings.values()
        )


class Assignment(Frozen):
    """A piece of work that serves one of the crew's tasks. Without a `role`, that task's lead."""

    task: str
    kind: Literal["task", "item", "delegate", "plan", "step", "judge", "summary", "claim"] = "task"
    role: str | None = None
    depth: int = 0
    tools: tuple[str, ...] | None = None
