"""Whether a step's code may have changed anything, which decides if it is replayed unasked.

Its own code may call only what is known to compute or read. Any other call counts as a change.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from callsheet.project.crewai import effects

_HARMLESS = {
    *("abc", "asyncio", "builtins", "codecs", "collections", "collections_abc", "contextlib"),
    *("copy", "csv", "dataclasses", "datetime", "decimal", "encodings", "enum", "functools"),
    *("genericpath", "importlib", "frozen_importlib", "io", "itertools", "json", "logging", "math"),
    *("operator", "os", "pathlib", "posixpath", "random", "re", "statistics", "string", "textwrap"),
    *("time", "typing", "uuid", "warnings", "callsheet", "crewai", "dotenv", "pydantic", "yaml"),
}
_ACTING = {"write", "writelines", "writerow", "writerows", "dump", "to_thread", "run_in_executor"}
_ACTING |= {"run", "arun", "call", "acall"}


@cache
def _is_own(file: str, root: Path) -> bool:
    """A declared script has a name in place of a file."""
    return effects.is_projects(file, root) or file[0] not in "/<"


def _is_harmless(module: object, name: str) -> bool:
    return str(module).partition(".")[0].lstrip("_") in _HARMLESS and name not in _ACTING


@contextlib.contextmanager
def watched(root: Path, acted: Callable[..., None]) -> Iterator[None]:
    """For the current thread."""

    def on_event(frame: FrameType, event: str, called: Any) -> None:
        code = frame.f_code
        if event == "c_call" and _is_own(code.co_filename, root):
            module = called.__module__ or type(called.__self__).__module__
            harmless = _is_harmless(module, called.__name__)
        elif event == "call" and frame.f_back and _is_own(frame.f_back.f_code.co_filename, root):
            own = _is_own(code.co_filename, root) or code.co_filename == "<string>"
            harmless = own or _is_harmless(frame.f_globals.get("__name__"), code.co_name)
        else:
            return
        if not harmless:
            sys.setprofile(None)
            acted()

    sys.setprofile(on_event)
    with effects.noticed(root, acted):
        yield
