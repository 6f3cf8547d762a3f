"""The shape that is Python: building a project's crews, and reading a `Crew` object."""

import contextlib
import importlib
import inspect
import os
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from callsheet.base.values import JsonObject
from callsheet.contracts.tools import identifier
from callsheet.project.crewai import keys, library
from callsheet.project.crewai.library import Build, KickedOff
from callsheet.project.crewai.written import WrittenCrew
from callsheet.project.documents import Document, Findings
from callsheet.project.importing import also_look_in, importing


def read_scripts(root: Path, files: list[Path], findings: Findings) -> list[WrittenCrew]:
    crews: list[WrittenCrew] = []
    empty: list[Document] = []
    with library.building() as build, library.own_hooks(), contextlib.chdir(root):
        for file in files:
            with importing(root, file, findings):
                crews += (found := _read_script(root, file, build, findings))
                if not found and not findings.errors:
                    empty.append(Document(str(file.relative_to(root)), None))
    for document in empty:
        mend = "Build it at module level, or in a function `crew()` that returns it."
        (findings.warn if crews else findings.error)(document, (), "No crew is found here.", mend)
    return crews


def _read_script(root: Path, file: Path, build: Build, findings: Findings) -> list[WrittenCrew]:
    try:
        makers = list(_makers(_import(root, file)))
    except KickedOff:
        crew, inputs = build.kicked_off[-1]
        return [replace(read_crew(crew, "main", build, root), defaults=inputs)]
    try:
        return [read_crew(maker, name, build, root) for name, maker in makers]
    except KeyError as error:
        if "crew_base" not in traceback.extract_tb(error.__traceback__)[-1].filename:
            raise
        message = f"Its agents.yaml or tasks.yaml names {error}, and the class has no such method."
        mend = "CrewAI needs that even for a task that is not used. Correct the name, or remove it."
        findings.error(Document(str(file.relative_to(root)), None), (), message, mend)
        return []


def _import(root: Path, file: Path) -> ModuleType:
    base = root / "src" if file.is_relative_to(root / "src") else root
    parts = file.relative_to(base).with_suffix("").parts
    if parts[:-1]:  # First, since its folder may hold a module with its package's name.
        importlib.import_module(".".join(parts[:-1]))
    also_look_in(file.parent)  # As when the file is run as a script.
    return importlib.import_module(".".join(parts))


def _makers(module: ModuleType) -> Iterator[tuple[str, Any]]:
    crew_type = library.crewai().Crew
    for name, value in list(vars(module).items()):
        own = getattr(value, "__module__", None) == module.__name__
        if isinstance(value, crew_type):
            yield "main" if name == "crew" else identifier(name), value
        elif own and inspect.isclass(value) and hasattr(value, "is_crew_class"):
            yield identifier(name), value
        elif own and inspect.isfunction(value) and not inspect.signature(value).parameters:
            returns = value.__annotations__.get("return")
            if name == "crew" or returns in (crew_type, "Crew"):
                yield "main" if name == "crew" else identifier(name), value


def read_crew(maker: Any, name: str, build: Build, root: Path) -> WrittenCrew:
    """`maker` is a `Crew`, a `@CrewBase` class or one of its objects, or a function."""
    crew_type = library.crewai().Crew
    made = maker() if callable(maker) else maker
    owner = None if isinstance(made, crew_type) else made
    if not isinstance(crew := _crew_of(owner) if owner else made, crew_type):
        raise TypeError(f"{maker!r} does not give a CrewAI Crew")
    members = [*crew.agents, *(task.agent for task in crew.tasks), crew.manager_agent]
    methods = getattr(owner, "__crew_metadata__", {}).get("original_agents", {})
    given = {id(getattr(owner, method)()): method for method in methods}
    agents = _named(
        [each for each in members if each], lambda a, _: given.get(id(a)) or identifier(a.role)
    )
    tasks = _named(crew.tasks, lambda t, n: identifier(t.name) if t.name else f"task_{n}")
    names = {id(each): key for key, each in [*agents.items(), *tasks.items()]}

    def document(made: Any) -> Document:
        origin = build.origins.get(id(made))
        data = {key: _referring(value, names) for key, value in _settings(made).items()}
        dropped = [k for k in (origin.keys if origin else ()) if k not in type(made).model_fields]
        if not origin:
            return Document(f"<{type(made).__name__}>", data)
        file = os.path.relpath(origin.file, root)
        return Document(file, data | dict.fromkeys(dropped, True), {(): origin.line})

    hooks, others = library.registered_hooks()
    written = document(crew)
    written.data |= {"hooks": others} if others else {}
    written.data["tasks"] = None
    written.data["after_kickoff_callbacks"] = [
        each for each in crew.after_kickoff_callbacks if not _is_crewais_own(each)
    ] or None
    return WrittenCrew(
        name=name,
        crew=written,
        agents={key: document(each) for key, each in agents.items()},
        tasks={key: document(each) for key, each in tasks.items()},
        tool_hooks=hooks,
    )


def _is_crewais_own(callback: Any) -> bool:
    """`@CrewBase` adds one that closes its MCP server, which later runs still need."""
    wrapped = (cell.cell_contents for cell in getattr(callback, "__closure__", None) or ())
    return any(getattr(each, "__name__", "") == "close_mcp_server" for each in wrapped)


def _crew_of(owner: Any) -> Any:
    """`@crew` leaves no mark on its method, and not every project calls that method `crew`."""
    if hasattr(owner, "crew"):
        return owner.crew()
    crew_type = library.crewai().Crew
    for name, method in vars(type(owner)).items():
        if getattr(method, "__annotations__", {}).get("return") in (crew_type, "Crew"):
            return getattr(owner, name)()
    return None


def _named(parts: list[Any], name_of: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for number, part in enumerate({id(each): each for each in parts}.values(), start=1):
        name = name_of(part, number)
        named[f"{name}_{number}" if name in named else name] = part
    return named


def _settings(made: Any) -> JsonObject:
    """The fields that are not as CrewAI would have them anyway."""
    found = {}
    for key, field in type(made).model_fields.items():
        value = vars(made).get(key)  # Not `getattr`, which warns of each deprecated field.
        default = [] if field.default_factory else field.default
        if key not in keys.RUNTIME and value not in (None, {}, default):
            found[key] = getattr(value, "value", value) if key == "process" else value
    if getattr(made, "context", ...) is None:  # Unlike leaving it out, this means none.
        found["context"] = []
    # A task takes over its agent's tools when it is made, which is not a choice of the project's.
    if (
        "description" in found
        and made.agent
        and list(made.tools or ()) == list(made.agent.tools or ())
    ):
        found.pop("tools", None)
    return found


def _referring(value: Any, names: dict[int, str]) -> Any:
    if isinstance(value, list):
        return [_referring(each, names) for each in value]
    return names.get(id(value), value)
