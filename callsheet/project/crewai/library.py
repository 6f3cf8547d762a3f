"""CrewAI itself, for the shapes that need it. Building a crew here contacts nothing."""

import contextlib
import importlib.util
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any
from unittest.mock import patch

from callsheet.project.crewai.written import ToolHooks

_SILENT = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "ANONYMIZED_TELEMETRY": "False",
}
MISSING = "CrewAI's Python needs Callsheet's extra 'crewai', which is not installed"


def crewai() -> ModuleType:
    """Raises ValueError if it is not installed."""
    if not importlib.util.find_spec("crewai"):
        raise ValueError(MISSING)
    os.environ.update(_SILENT)
    return importlib.import_module("crewai")


class KickedOff(BaseException):
    """A script started its crew as it was imported. No `except Exception` of its sees this."""


@dataclass(frozen=True)
class Origin:
    """Where an object was made, and the keys that it was given, which CrewAI may have dropped."""

    made: object
    file: str
    line: int
    keys: list[str]


@dataclass
class Build:
    origins: dict[int, Origin] = field(default_factory=dict)
    kicked_off: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)


@cache
def stand_in() -> Any:
    """An LLM that only keeps its arguments, so that a build needs no provider's SDK or key."""
    from crewai import LLM
    from crewai.llms.base_llm import BaseLLM

    class StandIn(BaseLLM):  # type: ignore[misc]
        given: dict[str, Any] = {}

        def call(self, *args: Any, **kwargs: Any) -> Any:
            return LLM(**self.given).call(*args, **kwargs)  # A tool may use it by itself.

    return StandIn


def registered_hooks() -> tuple[ToolHooks, list[str]]:
    """The hooks around tools, and the names of the other points that have any."""
    from crewai.hooks.dispatch import InterceptionPoint as Point, get_hooks

    ours = (Point.PRE_TOOL_CALL, Point.POST_TOOL_CALL)
    others = [point.value for point in Point if point not in ours and get_hooks(point)]
    return ToolHooks(*(list(get_hooks(point)) for point in ours)), others


@contextlib.contextmanager
def own_hooks() -> Iterator[None]:
    """CrewAI's hooks are global, and one project's must not reach the next."""
    from crewai.hooks.dispatch import InterceptionPoint as Point, get_global_hook_list

    lists = [get_global_hook_list(point) for point in Point]
    saved = [list(each) for each in lists]
    try:
        for each in lists:
            each.clear()
        yield
    finally:
        for each, hooks in zip(lists, saved, strict=True):
            each[:] = hooks


@contextlib.contextmanager
def building() -> Iterator[Build]:
    library, build = crewai(), Build()

    def new_llm(_: type, model: str, **given: Any) -> Any:
        return stand_in()(model=model, given={"model": model, **given})

    def kickoff(crew: Any, inputs: Any = None, *_: Any, **__: Any) -> None:
        build.kicked_off.append((crew, inputs if isinstance(inputs, dict) else {}))
        raise KickedOff

    def recording(kind: type) -> Any:
        original: Any = kind.__init__  # type: ignore[misc]

        def init(self: object, /, *args: Any, **given: Any) -> None:
            keys, frame = [*given, *(given.get("config") or ())], sys._getframe(1)
            while frame.f_back and "site-packages" in frame.f_code.co_filename:
                frame = frame.f_back
            original(self, *args, **given)
            build.origins[id(self)] = Origin(self, frame.f_code.co_filename, frame.f_lineno, keys)

        return init

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(patch.object(library.LLM, "__new__", new_llm))
        for kind in (library.Agent, library.Task, library.Crew):
            enter(patch.object(kind, "__init__", recording(kind)))
        for name in [
            name for name in dir(library.Crew) if name.startswith(("kickoff", "akickoff"))
        ]:
            enter(patch.object(library.Crew, name, kickoff))
        # These would send the project's files to an embedding service.
        enter(patch("crewai.crew.Knowledge"))
        enter(patch("crewai.memory.unified_memory.Memory"))
        enter(patch("crewai.rag.embeddings.factory.build_embedder"))
        enter(patch("sys.stdin", io.StringIO()))
        yield build
