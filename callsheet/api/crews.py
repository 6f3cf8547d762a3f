"""Roles, tasks and crews in Python. They take the keys of the files, and get the same checks."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from callsheet.contracts.tools import ToolFunction, tool_name, tool_options
from callsheet.contracts.values import Json, JsonObject
from callsheet.roles.documents import Document
from callsheet.roles.loader import Sources


def written_at(depth: int = 2) -> tuple[str, int]:
    frame = inspect.stack(0)[depth]
    return frame.filename, frame.lineno


@dataclass(eq=False)
class _Written:
    _place: tuple[str, int] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._place = written_at(3)

    def _document(self, **replaced: Json) -> Document:
        data = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}
        data = {key: value for key, value in (data | replaced).items() if key != "name"}
        return Document(self._place[0], data, {(): self._place[1]})


@dataclass(eq=False)
class Role(_Written):
    role: str
    goal: str = ""
    backstory: str = ""
    tools: Sequence[ToolFunction] = ()
    llm: str = "default"
    name: str | None = None


@dataclass(eq=False, kw_only=True)
class Task(_Written):
    description: str
    agent: Role
    name: str | None = None
    expected_output: str = ""
    context: Sequence["Task"] | None = None
    inputs: JsonObject | None = None
    output: JsonObject | None = None
    required_fields: Sequence[str] | None = None
    validation_rules: Sequence[str] | None = None
    evidence: Mapping[str, str] | None = None
    refusal: str | None = None
    template: str | None = None
    outcomes: JsonObject | None = None
    human_input: bool = False
    escalate: bool = False


@dataclass(eq=False)
class Crew(_Written):
    tasks: Sequence[Task]
    process: str = "sequential"
    memory: bool = False
    ask_user: bool = False
    wait_seconds: float | None = None
    budget: Mapping[str, float] | None = None
    unavailable_reply: str | None = None


W = TypeVar("W", Role, Task)


def as_sources(settings: JsonObject, crews: Mapping[str, Crew], place: tuple[str, int]) -> Sources:
    sources = Sources(None, None, {}, {}, [])
    listed = [task for crew in crews.values() for task in crew.tasks if isinstance(task, Task)]
    tasks = _named(listed, sources)
    roles = _named([task.agent for task in tasks if isinstance(task.agent, Role)], sources)

    def names(parts: Sequence[Any]) -> list[Any]:
        """A task that is in no crew keeps its own name, which the checks then report."""
        return [
            tasks.get(p) or p.name or p.description if isinstance(p, Task) else p for p in parts
        ]

    for role, name in roles.items():
        marked = [each for each in role.tools if tool_options(each) is not None]
        sources.functions += [each for each in marked if each not in sources.functions]
        sources.roles[name] = role._document(
            tools=[tool_name(each) if callable(each) else each for each in role.tools]
        )
    for task, name in tasks.items():
        context = None if task.context is None else names(task.context)
        sources.tasks[name] = task._document(
            agent=roles.get(task.agent, task.agent), context=context
        )
    data = {name: crew._document(tasks=names(crew.tasks)).data for name, crew in crews.items()}
    sources.settings = Document(place[0], settings | {"crews": data}, {(): place[1]})
    return sources


def _named(parts: list[W], sources: Sources) -> dict[W, str]:
    names: dict[W, str] = {}
    for number, part in enumerate(dict.fromkeys(parts), start=1):
        slug = re.sub(r"\W+", "_", str(part.role).lower()) if isinstance(part, Role) else "task"
        unique = slug != "task" and slug not in names.values()
        name = part.name or (slug if unique else f"{slug}_{number}")
        if name in names.values():
            message = f"Another {type(part).__name__} is named '{name}'."
            sources.findings.error(part._document(), (), message, "Rename this one.")
        names[part] = name
    return names
