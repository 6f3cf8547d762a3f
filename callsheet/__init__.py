"""Callsheet runs crews of LLM roles. The model proposes, the runtime decides."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callsheet.api.blocking import Client
    from callsheet.api.client import AsyncClient
    from callsheet.api.crews import Crew, Role, Task
    from callsheet.api.project import Project
    from callsheet.base.binary import Binary
    from callsheet.base.errors import (
        CallsheetError,
        Conflict,
        CrewFrozen,
        InvalidInput,
        NotFound,
        Overloaded,
        PermissionDenied,
        ProjectError,
        ToolError,
        Unavailable,
    )
    from callsheet.contracts.runs import Run
    from callsheet.contracts.tools import Partial, ToolContext, tool

# Imported on first use, so that `callsheet check` and a project's tools.py load only their part.
_HOMES = {
    "api.blocking": ("Client",),
    "api.client": ("AsyncClient",),
    "api.crews": ("Crew", "Role", "Task"),
    "api.project": ("Project",),
    "base.binary": ("Binary",),
    "base.errors": (
        *("CallsheetError", "Conflict", "CrewFrozen", "InvalidInput", "NotFound", "Overloaded"),
        *("PermissionDenied", "ProjectError", "ToolError", "Unavailable"),
    ),
    "contracts.runs": ("Run",),
    "contracts.tools": ("Partial", "ToolContext", "tool"),
}

__all__ = [
    "AsyncClient",
    "Binary",
    "CallsheetError",
    "Client",
    "Conflict",
    "Crew",
    "CrewFrozen",
    "InvalidInput",
    "NotFound",
    "Overloaded",
    "Partial",
    "PermissionDenied",
    "Project",
    "ProjectError",
    "Role",
    "Run",
    "Task",
    "ToolContext",
    "ToolError",
    "Unavailable",
    "tool",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"callsheet.{home}"), name)
    raise AttributeError(f"module 'callsheet' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
