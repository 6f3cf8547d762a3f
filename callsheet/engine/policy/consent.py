"""The words in which a user is shown a call, and what counts as their yes. Code makes both."""

import contextlib
import re
from collections.abc import Callable
from decimal import Decimal

from callsheet.base.exact import as_json
from callsheet.base.screening import fenced
from callsheet.base.templates import render, template_paths
from callsheet.base.values import Json, JsonObject, map_leaves, same
from callsheet.contracts.rules import is_false
from callsheet.contracts.subjects import number_in
from callsheet.contracts.tools import ToolSpec

SECONDS = 30 * 60
_AGAIN = "This has already been done, and would be done again."
_YES = (
    "y|yes|yeah|yep|yup|ok|okay|sure|alright|all right|correct|absolutely|certainly|of course"
    "|(?:i )?(?:agree|confirm)|agreed|confirmed|that(?: is|'s) (?:right|correct|fine)|sounds good"
    "|(?:please )?(?:go ahead|proceed|do it)|please do|ja|oui|d'accord|s[ií]|sim|vale|да|はい|네|예"
)
_POLITE = "please|thanks|thank you|again|once more|send it|bitte|danke|merci|gracias|por favor"
_CHINESE = "是的?|好的?|对的?|嗯|行|可以|确认|确定|同意|没问题"
_ASSENT = re.compile(
    rf"(?:{_YES}|(?:{_CHINESE})+[吧啊]?)"
    rf"(?: (?:{_YES}|{_POLITE}|(?:{_CHINESE})+[吧啊]?|谢谢|お願いします))*"
)
_PAUSES = re.compile(r"[\s,.!，。！、]+")
_FIGURE = re.compile(r"\d[\d,]*(?:\.\d+)?")


def is_assent(text: str) -> bool:
    """Only a plain yes. One with anything more to it, even a sign, is for the model to read."""
    words = _PAUSES.sub(" ", text.casefold().replace("’", "'")).strip()
    return len(text) < 100 and bool(_ASSENT.fullmatch(words))


def is_needed(spec: ToolSpec, scope: JsonObject) -> bool:
    """A rule that cannot be evaluated asks."""
    return not is_false(spec.confirm, scope) if isinstance(spec.confirm, str) else spec.confirm


def wording(
    spec: ToolSpec, args: JsonObject, scope: JsonObject, mask: Callable[[Json], Json], again: bool
) -> str:
    """An argument that the template does not show exactly is added, since the yes covers it."""
    text = f"Please confirm: {spec.name.replace('_', ' ')}{_listed(spec, args)}."
    if template := spec.confirm_text:
        paths = template_paths(template)
        others = {path[0] for path in paths} - {"args", *args}
        values = mask(as_json({name: scope.get(name) for name in others})) | {"args": args} | args
        with contextlib.suppress(ValueError):  # A value is missing, so the plain words stay.
            own = render(template, map_leaves(values, _inert))
            named = {path[-1] for path in paths if path[:-1] in ([], ["args"])}
            rest = {k: v for k, v in args.items() if not (k in named and _is_exact(v, own))}
            text = own + _listed(spec, rest)
    return f"{_AGAIN} {text}" if again else text


def _inert(value: Json) -> Json:
    """A line break in a model's text must not pass for another line of ours."""
    return value if not isinstance(value, str) or value.isprintable() else fenced(value)


def _is_exact(value: Json, text: str) -> bool:
    """A format can round a number."""
    if (number := number_in(value)) is None:
        return True
    return abs(number) in (Decimal(each.replace(",", "")) for each in _FIGURE.findall(text))


def _listed(spec: ToolSpec, args: JsonObject) -> str:
    fields = spec.parameters.get("properties", {})
    told = [
        f"{name.replace('_', ' ')}: {fenced(value)}"
        for name, value in args.items()
        if not (value in (None, "") and same(value, fields.get(name, {}).get("default", 0)))
    ]
    return f" ({', '.join(told)})" if told else ""
