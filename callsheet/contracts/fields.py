"""Types of setting that several kinds of project file share."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from callsheet.base.values import Json


def listed(value: Json) -> Json:
    return [value] if isinstance(value, str) else value


def _joined(value: Json) -> Json:
    lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "\n".join(value) if lines else value


Text = Annotated[str, StringConstraints(strip_whitespace=True), BeforeValidator(_joined)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[Name], BeforeValidator(listed)]
Seconds = Annotated[float, Field(gt=0, le=10**7, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]

HOOK = "python:"


def _hooked(value: Json) -> Json:
    named = isinstance(value, dict) and list(value) == ["python"]
    return f"{HOOK}{value['python']}" if named else value


def _hook_only(value: Json) -> Json:
    value = _hooked(value)
    return f"{HOOK}{value.strip().removeprefix(HOOK)}" if isinstance(value, str) else value


def _several(value: Json) -> Json:
    return [value] if isinstance(value, str | dict) else value


Hook = Annotated[Name, BeforeValidator(_hook_only)]
"""A function of the project's, written `{python: module.name}` and kept as "python:module.name"."""
Hooks = Annotated[list[Hook], BeforeValidator(_several)]
TextOrHook = Annotated[Name, BeforeValidator(_hooked)]
TextsOrHooks = Annotated[list[TextOrHook], BeforeValidator(_several)]
