"""Types of setting that several kinds of project file share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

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
_SENTENCE = re.compile(rf"{HOOK}\s+\S+\s")  # As in "python: the code has no syntax error".


class FunctionRef(str):
    """One of the project's functions, as against a rule or a sentence.

    It is written `{python: module.name}`, and stored as the text "python:module.name".
    """

    @property
    def name(self) -> str:
        return self.removeprefix(HOOK)


def _typed(text: str) -> str:
    """The one place where the stored form is read."""
    return FunctionRef(text) if text.startswith(HOOK) and not _SENTENCE.match(text) else text


def _hooked(value: Json) -> Json:
    named = isinstance(value, dict) and list(value) == ["python"]
    return f"{HOOK}{value['python']}" if named else value


def _hook_only(value: Json) -> Json:
    value = _hooked(value)
    return f"{HOOK}{value.strip().removeprefix(HOOK)}" if isinstance(value, str) else value


def _several(value: Json) -> Json:
    return [value] if isinstance(value, str | dict) else value


Hook = Annotated[Name, BeforeValidator(_hook_only), AfterValidator(FunctionRef)]
Hooks = Annotated[list[Hook], BeforeValidator(_several)]
TextOrHook = Annotated[Name, BeforeValidator(_hooked), AfterValidator(_typed)]
TextsOrHooks = Annotated[list[TextOrHook], BeforeValidator(_several)]
