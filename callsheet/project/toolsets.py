"""Gathering a project's tools: its functions, its HTTP tools and those of its toolsets."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from callsheet.base.errors import last_line, suggest
from callsheet.base.schemas import object_of
from callsheet.base.values import JsonObject
from callsheet.contracts.built_in import BUILT_IN, RUN_PYTHON, Interpreter
from callsheet.contracts.subjects import Profile
from callsheet.contracts.tools import identifier, tool_name
from callsheet.project.documents import Document
from callsheet.project.sources import Imported, Sources
from callsheet.project.toolfiles import describe_tool
from callsheet.roles.definition import Code
from callsheet.roles.remote import (
    EFFECTS,
    URL_PLACEHOLDER,
    Access,
    Body,
    Endpoint,
    McpServer,
    Parameter,
    Place,
)
from callsheet.roles.settings import Settings, ToolEntry, Toolset

Built = tuple[JsonObject, Code]
Builders = list[tuple[str, Callable[[], Built]]]
_HTTP_KEYS = {"url", "method", "args", "headers", "auth"}
_REMOTE_KEYS = {"headers", "auth", "discovery_headers", "prefix", "on_error"}
_KEYS_BY_KIND = {
    "openapi": {*_REMOTE_KEYS, "url", "fixed", "header_args"},
    "mcp": {*_REMOTE_KEYS, "trust_annotations"},
    "command": {"env", "prefix", "on_error", "trust_annotations"},
    "crewai": set[str](),
}


class ToolCatalog:
    """Imported tools are built only once a role or a task uses them.

    `whole` is false if a fault may hide some tools, so that an unknown name is no second fault.
    """

    def __init__(self, sources: Sources, settings: Settings, main: Document) -> None:
        self._sources, self._entries, self._main = sources, settings.tools, main
        self._error = sources.findings.error
        self._offered: dict[str, list[Imported]] = {k: [v] for k, v in sources.imported.items()}
        self._sets: dict[str, list[str]] = {}
        self.fetched = dict(sources.choices.fetched)
        self.whole = sources.all_tools_known and not any(map(main.damaged, ("tools", "toolsets")))
        self.documents: dict[str, Document | None] = {}
        self.code: dict[str, Code] = {}
        for function in sources.functions:
            name, document = (
                tool_name(function),
                describe_tool(function, sources.root, sources.findings),
            )
            if document and (name in self.documents or name in BUILT_IN):
                self._error(document, (), f"Another tool is named '{name}'.", "Rename this one.")
            else:
                self.documents[name], self.code[name] = document, function
        for name, toolset in settings.toolsets.items():
            self._add_toolset(name, toolset, main.part("toolsets", name))
        if RUN_PYTHON.name not in self.names:
            own = Imported(main, lambda: (RUN_PYTHON.model_dump(), Interpreter()))
            self._offered[RUN_PYTHON.name] = [own]
        for name, entry in settings.tools.items():
            self._add_entry(name, entry, main.part("tools", name))

    @property
    def names(self) -> list[str]:
        return [*self.code, *self._offered, *self._sets]

    def use(self, names: Iterable[str]) -> list[str]:
        """Build these, and return them with each toolset's name replaced by those of its tools."""
        single = self.code.keys() | self._offered.keys()
        used = [
            n
            for name in names
            for n in ([name] if name in single else self._sets.get(name, [name]))
        ]
        for name in used:
            if name in self._offered:
                self._build(name, self._offered.pop(name))
        return list(dict.fromkeys(used))

    def use_backups(self) -> None:
        """A tool that is only another's fallback or alternative is on no role's list."""
        fallbacks = [each.data.get("fallback") for each in self.documents.values() if each]
        self.use(str(each.get("tool")) for each in fallbacks if isinstance(each, dict))
        equals = [each.data.get("alternatives") for each in self.documents.values() if each]
        self.use(str(name) for each in equals if isinstance(each, list | tuple) for name in each)

    def _build(self, name: str, offers: list[Imported]) -> None:
        origin, entry = offers[-1].origin, self._entries.get(name)
        if offers[1:] or name in self.code or name in BUILT_IN:
            hint = "Rename it, or give its toolset a 'prefix'."
            self._error(origin, (), f"Another tool is named '{name}'.", hint)
        try:
            spec, self.code[name] = offers[-1].build()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            hint = "Correct it, or give the role only other tools."
            self._error(origin, (), f"The tool '{name}' cannot be used: {cause}.", hint)
            self.whole = False
            return
        if entry:
            origin = self._main.part("tools", name)
            spec |= entry.model_dump(exclude_unset=True, exclude=_HTTP_KEYS)
        known = offers[-1].effect_known or (entry and "effect" in entry.model_fields_set)
        if not (known or Profile(name, "", spec.get("parameters", {}), ()).surely_changes):
            spec |= {"assumed": True}
            message = f"'{name}' does not say what it changes, so it counts as a write."
            line = f"{name}: {{effect: read}}"
            hint = f"If it only reads, put this under 'tools:' in callsheet.yaml:\n    {line}"
            self._sources.findings.warn(offers[-1].origin, (), message, hint)
        self.documents[name] = Document(origin.file, spec | {"name": name}, origin.lines)

    def _add_entry(self, name: str, entry: ToolEntry, origin: Document) -> None:
        if entry.url:
            self._offered.setdefault(name, []).append(Imported(origin, partial(_endpoint, entry)))
            self.use([name])
        elif origin_keys := entry.model_fields_set & _HTTP_KEYS:
            if not self._main.damaged("tools", name):
                self._error(origin, (), f"'{min(origin_keys)}' needs a 'url'.", "Add one.")
        elif name in self.code:
            self._error(origin, (), f"'{name}' is a function.", "Give these to its @tool.")
        elif name not in self._offered and self.whole:
            hint = suggest(name, self._offered, "Or give it a 'url'.")
            self._error(origin, (), f"No imported tool is named '{name}'.", hint)

    def _add_toolset(self, name: str, toolset: Toolset, origin: Document) -> None:
        kinds = [kind for kind in _KEYS_BY_KIND if getattr(toolset, kind)]
        try:
            if len(kinds) != 1:
                raise ValueError(f"it needs exactly one of {', '.join(_KEYS_BY_KIND)}")
            for key in toolset.model_fields_set - _KEYS_BY_KIND[kinds[0]] - set(kinds):
                self._error(
                    origin, (key,), f"'{key}' has no effect with '{kinds[0]}'.", "Remove it."
                )
            found = self._tools_of(name, toolset, origin)
        except (ValueError, LookupError, OSError, TypeError, AttributeError) as error:
            if not self._main.damaged("toolsets", name):
                message = f"The toolset '{name}' cannot be read: {last_line(error).rstrip('.')}."
                self._error(origin, (), message, "Correct that, and check again.")
            self.whole = False
            return
        self._sets[name] = [tool for tool, _ in found]
        for tool, imported in found:
            self._offered.setdefault(tool, []).append(imported)

    def _tools_of(
        self, name: str, toolset: Toolset, origin: Document
    ) -> list[tuple[str, Imported]]:
        root = self._sources.root or Path.cwd()
        if toolset.crewai:
            from callsheet.project.crewai.project import code_of

            return list(code_of(root / toolset.crewai, self._sources).items())
        builders = (
            self._openapi_tools(name, toolset, root)
            if toolset.openapi
            else self._mcp_tools(name, toolset, root, origin)
        )
        known = bool(toolset.openapi or toolset.trust_annotations)
        return [
            (
                toolset.prefix + identifier(each),
                Imported(origin, partial(_with_on_error, toolset, build), known),
            )
            for each, build in builders
        ]

    def _openapi_tools(self, name: str, toolset: Toolset, root: Path) -> Builders:
        from callsheet.project.openapi.documents import read_document
        from callsheet.project.openapi.operations import Api

        source = toolset.openapi or ""
        document = self.fetched.get(name) or read_document(source, toolset, root)
        self.fetched[name] = document
        api = Api(document, toolset)
        return [(each.name, partial(api.describe, each)) for each in api.operations()]

    def _mcp_tools(self, name: str, toolset: Toolset, root: Path, origin: Document) -> Builders:
        from callsheet.project import mcp

        access = Access.without_document(toolset.headers, toolset.auth)
        server = McpServer(name, toolset, str(root), access)
        if name not in self.fetched:
            self.fetched[name] = mcp.listing(server)
        listed = self.fetched[name]
        server = replace(server, revision=listed[0].get("revision") if listed else None)
        # It can read all that the server has, so a role gets it only by its own name.
        reader = Imported(origin, partial(mcp.describe_reader, server))
        own = [toolset.prefix + identifier(each["name"]) for each in listed]
        if (reads := identifier(f"read {name} resource")) not in (*self.names, *own):
            self._offered[reads] = [reader]
        return [(each["name"], partial(mcp.describe, each, server)) for each in listed]


def _with_on_error(toolset: Toolset, build: Callable[[], Built]) -> Built:
    spec, code = build()
    return spec | {"on_error": toolset.on_error}, code


def _endpoint(entry: ToolEntry) -> Built:
    in_url = URL_PLACEHOLDER.findall(entry.url or "")
    fields: dict[str, JsonObject] = {name: {"type": "string"} for name in in_url}
    fields |= entry.args
    rest: Place = "field" if entry.method in ("POST", "PUT", "PATCH") else "query"
    parameters = {
        name: Parameter(name, "url", "simple", False) if name in in_url else Parameter(name, rest)
        for name in fields
    }
    body = Body() if any(each.place == "field" for each in parameters.values()) else None
    required = [name for name, schema in fields.items() if "default" not in schema]
    spec = {"effect": EFFECTS[entry.method], "parameters": object_of(fields, required)}
    access = Access.without_document(entry.headers, entry.auth)
    return spec, Endpoint(entry.method, entry.url or "", parameters, access, body)
