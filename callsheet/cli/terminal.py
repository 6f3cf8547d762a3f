"""Writing to a terminal. Text from users, models and tools is never markup or an escape."""

import io
import json
import re
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Part = str | tuple[str, str]
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(text.split())


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):  # A result must not be lost to the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def styled(*parts: Part) -> "Text":
    from rich.text import Text

    return Text.assemble(*(inert(p) if isinstance(p, str) else (inert(p[0]), p[1]) for p in parts))


def say(*parts: Part, end: str = "\n") -> None:
    """The result, on stdout."""
    console().print(styled(*parts), end=end)


def note(*parts: Part, end: str = "\n") -> None:
    """Progress and errors, on stderr."""
    console(stderr=True).print(styled(*parts), end=end)


def emit(document: Any) -> None:
    print(json.dumps(document, indent=2))
