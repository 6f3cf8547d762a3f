"""Types of setting that several kinds of project file share."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from callsheet.contracts.values import Json


def _listed(value: Json) -> Json:
    return [value] if isinstance(value, str) else value


def _joined(value: Json) -> Json:
    lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "\n".join(value) if lines else value


Text = Annotated[str, StringConstraints(strip_whitespace=True), BeforeValidator(_joined)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_listed)]
Seconds = Annotated[float, Field(gt=0, le=10**7, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
