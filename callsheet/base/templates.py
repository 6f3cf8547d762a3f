"""Placeholders in texts. Substitution takes one pass, so a value is never read as a template."""

import decimal
import re
from collections.abc import Mapping

from callsheet.base import exact
from callsheet.base.values import Json, as_text, follow

_INPUT = re.compile(r"\{([A-Za-z_][A-Za-z0-9_-]*)\}")
_FIELD = re.compile(r"\{([A-Za-z_][\w-]*(?:\.[\w-]+)*)(?::(,?\.\df))?\}")


def placeholders(text: str) -> list[str]:
    return list(dict.fromkeys(_INPUT.findall(text)))


def fill(text: str, inputs: Mapping[str, Json]) -> str:
    """Put a run's inputs into a role's or task's text."""
    return _INPUT.sub(lambda match: as_text(inputs[match[1]]), text)


def template_paths(template: str) -> list[list[str]]:
    return [name.split(".") for name, _ in _FIELD.findall(template)]


def render(template: str, scope: Mapping[str, Json]) -> str:
    """Fill an answer's template. Raises ValueError naming a placeholder that has no value."""

    def value_of(match: re.Match[str]) -> str:
        try:
            value = follow(scope, match[1].split("."))
            if value is None:
                raise LookupError
            return _formatted(value, match[2]) if match[2] else as_text(value)
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{match[0]} has no {'number' if match[2] else 'value'}") from None

    return _FIELD.sub(value_of, template).strip()


def _formatted(value: Json, form: str) -> str:
    """Halves are rounded away from zero, as `math.round` does in a rule."""
    if (number := exact.number(value)) is None:
        raise ValueError
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        return format(exact.as_decimal(number), form)


def fill_path(template: str, inputs: Mapping[str, Json]) -> str:
    """As `fill`, but no value can add a folder, leave one or make a file hidden."""

    def part(name: str) -> str:
        return re.sub(r"[\x00-\x1f\x7f/\\:]|^[.~]|^$", "_", as_text(inputs[name])[:60])

    return fill(template, {name: part(name) for name in placeholders(template)})


def is_plain_path(path: str) -> bool:
    """Whether it names a file below the current folder that is not hidden."""
    parts = re.split(r"[/\\]", path.removeprefix("./"))
    return all(each and each[0] not in ".~" and "\0" not in each for each in parts)
