"""What a Python tool has returned, as a result that a journal can hold."""

import contextlib

from callsheet.base.binary import described
from callsheet.base.plain import Converter, Inexact, NoResult
from callsheet.base.values import Json, as_text, dumps, shorten, storable
from callsheet.contracts.tools import Partial
from callsheet.tools.base import BadResult

_KEPT_FIELDS = 100
_KEPT_CHARS = 2000


def result_of(returned: object, writes: bool, files: bool = False) -> Json:
    """A write that has returned has happened, so as much of its result is kept as can be."""
    lacks = None
    if isinstance(returned, Partial):
        returned, lacks = returned.result, Converter().convert(str(returned.lacks))
    converter = Converter(files)
    try:
        result = converter.convert(returned)
    except NoResult as error:
        raise BadResult(str(error)) from None
    try:
        storable(plain := described(result) if converter.has_files else result)
    except ValueError as error:
        if not writes:
            raise BadResult(shorten(str(error))) from None
        return Inexact(Partial(_abridged(plain), f"The result was cut, since {error}."))
    if not converter.whole:
        lacks = f"{lacks or ''} What is nested too deeply, or within itself, is shown as ….".strip()
    result = result if lacks is None else Partial(result, lacks)
    return result if converter.exact else Inexact(result)


def _abridged(result: Json) -> Json:
    """An object keeps its small fields, which are its ids."""
    if isinstance(result, dict):
        fields = list(result.items())[:_KEPT_FIELDS]
        kept = {shorten(k): v if len(dumps(v)) <= _KEPT_CHARS else "…" for k, v in fields}
        with contextlib.suppress(ValueError):
            return storable(kept)
    return shorten(as_text(result), _KEPT_CHARS)
