"""A project as it was written, in files or in code, before it is checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from callsheet.base.values import JsonObject
from callsheet.contracts.tools import ToolFunction
from callsheet.project.documents import Document, Findings
from callsheet.roles.definition import Code
from callsheet.roles.settings import Choices


@dataclass(frozen=True)
class Imported:
    """A tool from elsewhere. It is built only if a role uses it, and that can raise ValueError."""

    origin: Document
    build: Callable[[], tuple[JsonObject, Code]]
    effect_known: bool = True


@dataclass
class Sources:
    """None marks an unreadable document. `hooks` holds those that need no import, by name."""

    root: Path | None
    settings: Document | None = None
    roles: dict[str, Document | None] = field(default_factory=dict)
    tasks: dict[str, Document | None] = field(default_factory=dict)
    functions: list[ToolFunction] = field(default_factory=list)
    imported: dict[str, Imported] = field(default_factory=dict)
    hooks: dict[str, object] = field(default_factory=dict)
    inner_crews: set[str] = field(default_factory=set)  # Only a flow's steps can start these.
    all_tools_known: bool = True
    findings: Findings = field(default_factory=Findings)
    choices: Choices = field(default_factory=Choices)
    workdir: Path | None = None
