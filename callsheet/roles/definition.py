"""A crew with everything that it names resolved. A run keeps the one that it started with."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic_core import to_jsonable_python

from callsheet.contracts.errors import InvalidInput, suggest
from callsheet.contracts.schemas import mismatches, object_of, with_defaults
from callsheet.contracts.tasks import TaskContract
from callsheet.contracts.tools import REMEMBER, ToolFunction, ToolSpec
from callsheet.contracts.values import Frozen, JsonObject, storable
from callsheet.roles.settings import CrewSpec, RoleSpec, Settings


class ModelPolicy(Frozen):
    """The part of a model's settings that the engine decides by. It holds no address."""

    narrow: bool
    retries: int
    fallback: str | None


class Definition(Frozen):
    name: str
    crew: CrewSpec
    tasks: dict[str, TaskContract]
    roles: dict[str, RoleSpec]
    tools: dict[str, ToolSpec]
    models: dict[str, ModelPolicy]
    inputs: dict[str, JsonObject]

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Keeps the stored text, and so the digest, even if this release would write another."""
        definition = cls.model_validate_json(text)
        definition.__dict__["text"] = text
        return definition

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    def role_of(self, task: str) -> RoleSpec:
        return self.roles[self.tasks[task].agent]

    def tools_of(self, task: str, user: str | None) -> dict[str, ToolSpec]:
        tools = {name: self.tools[name] for name in self.role_of(task).tools}
        return tools | {REMEMBER.name: REMEMBER} if self.remembers(user) else tools

    def remembers(self, user: str | None) -> bool:
        return self.crew.memory and user is not None

    def context_of(self, task: str) -> list[str]:
        named = self.tasks[task].context
        return self.crew.tasks[: self.crew.tasks.index(task)] if named is None else named

    def admit(self, given: JsonObject) -> JsonObject:
        """The input that a run starts with. Raises InvalidInput, naming all that is wrong."""
        try:
            given = storable(to_jsonable_python(given))
        except ValueError as error:
            raise InvalidInput(f"The input cannot be used: {error}.") from None
        if not isinstance(given, dict):
            raise InvalidInput("The input must be a mapping of names to values.")
        values: JsonObject = with_defaults(object_of(self.inputs), given)
        wrong = [
            f"'{name}' is not an input. {suggest(name, self.inputs, 'Leave it out.')}"
            for name in list(values)[: len(self.inputs) + 5]
            if name not in self.inputs
        ]
        for name, schema in self.inputs.items():
            if name not in values:
                wrong.append(f"'{name}' is missing.")
            else:
                wrong += [f"'{name}': {each}." for each in mismatches(schema, values[name])]
        if wrong:
            raise InvalidInput(f"The input does not fit the crew '{self.name}'. {' '.join(wrong)}")
        return values


@dataclass(frozen=True)
class Blueprint:
    """A project that has passed its checks. `root` is None for one defined in code."""

    root: Path | None
    settings: Settings
    crews: dict[str, Definition]
    functions: dict[str, ToolFunction]

    def only(self, crew: str) -> "Blueprint":
        """The project with one crew, so that no other's models are started for it."""
        return replace(self, crews={crew: self.crews[crew]})

    def crew(self, name: str | None) -> Definition:
        if name is None and len(self.crews) == 1:
            return next(iter(self.crews.values()))
        if name is None:
            raise InvalidInput(f"Name the crew to run: {', '.join(self.crews)}.")
        if name not in self.crews:
            raise InvalidInput(f"There is no crew '{name}'. {suggest(name, self.crews)}")
        return self.crews[name]
