"""A crew in CrewAI's own keys. A value is what a file says, or the Python object that it names."""

from dataclasses import dataclass, field
from typing import Any

from callsheet.base.values import JsonObject
from callsheet.project.documents import Document


@dataclass
class ToolHooks:
    before: list[object] = field(default_factory=list)
    after: list[object] = field(default_factory=list)


@dataclass
class WrittenCrew:
    """`defaults` are for its inputs. `inputs` has the schemas of those that code asks for.

    An `inner` one is only for a flow's steps. One that is a `flow`, or a part of one, has no tasks.
    """

    name: str
    crew: Document
    agents: dict[str, Document]
    tasks: dict[str, Document]
    defaults: JsonObject = field(default_factory=dict)
    inputs: dict[str, JsonObject] = field(default_factory=dict)
    tool_hooks: ToolHooks = field(default_factory=ToolHooks)
    inner: bool = False
    flow: Any = None
