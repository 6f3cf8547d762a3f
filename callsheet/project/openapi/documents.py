"""Reading an API's document, with the files that it refers to, as one of OpenAPI 3."""

import math
import re
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import yaml
from pydantic_core import from_json

from callsheet.base.errors import last_line
from callsheet.base.files.text import file_text
from callsheet.base.references import dereferenced
from callsheet.base.values import Json, JsonObject, digest
from callsheet.project.yamlfile import plain_scalar
from callsheet.roles.remote import expanded, for_discovery
from callsheet.roles.settings import Toolset

MAX_BYTES = 50_000_000
MAX_FILES = 5000
_MAX_VALUES = 5_000_000
_MAX_DEPTH = 100
_MAX_HOPS = 10
_ELSEWHERE = re.compile(r"""\$ref["']?\s*:\s*+["']?+(?!#)""")


def is_url(source: str) -> bool:
    return urlsplit(source).scheme in ("http", "https")


def resolved(document: JsonObject, node: Json) -> JsonObject:
    """What a reference leads to, or the node itself. Raises ValueError."""
    for _ in range(_MAX_HOPS):
        if not (isinstance(node, dict) and isinstance(ref := node.get("$ref"), str)):
            return node if isinstance(node, dict) else {}
        if unread := document.get("x-unread", {}).get(ref):
            raise ValueError(unread)
        node = dereferenced(document, node)
    raise ValueError(f"'{ref}' leads back to itself")


def read_document(source: str, toolset: Toolset, root: Path) -> JsonObject:
    """Raises ValueError, LookupError or OSError."""
    document = _Reader(source, toolset, root).whole()
    version = str(document.get("openapi", document.get("swagger")))
    if version.partition(".")[0] not in ("2", "3"):
        raise ValueError("it is neither OpenAPI 3 nor Swagger 2")
    return document


class _Reader:
    """Other files go under `x-files`. They must be on the same server, or in the same folder."""

    def __init__(self, source: str, toolset: Toolset, root: Path) -> None:
        self._toolset, self._left = toolset, MAX_BYTES
        self._main = source if is_url(source) else (root / source).resolve().as_uri()
        self._folders = [root.resolve(), (root / source).resolve().parent]

    def whole(self) -> JsonObject:
        text = self._text(self._main)
        if not isinstance(document := _parsed(text), dict):
            return {}
        files: JsonObject = {}
        unread: dict[str, str] = {}
        failed: dict[str, str] = {}
        pending = [(self._main, document)] if _ELSEWHERE.search(text) else []
        while pending:
            base, content = pending.pop()
            for node in _references(content):
                url, pointer = urldefrag(urljoin(base, node["$ref"]))
                key = digest(url) if url != self._main else ""
                if key and key not in files and key not in failed:
                    try:
                        files[key] = self._other(url, len(files) + len(failed))
                        pending.append((url, files[key]))
                    except (ValueError, OSError) as error:
                        failed[key] = last_line(error)
                if key in failed:  # Only the operations that need it are lost.
                    unread[node["$ref"]] = f"'{node['$ref']}' cannot be read: {failed[key]}"
                else:
                    node["$ref"] = f"#/x-files/{key}{pointer}" if key else f"#{pointer}"
        return document | {"x-files": files, "x-unread": unread}

    def _other(self, url: str, count: int) -> Json:
        path = Path(unquote(urlsplit(url).path))
        near = is_url(url) or any(map(path.resolve().is_relative_to, self._folders))
        if urlsplit(url)[:2] != urlsplit(self._main)[:2] or not near:
            raise ValueError(
                "it is not in the document's folder or the project's, or on its server"
            )
        if count >= MAX_FILES:
            raise ValueError(f"the document has more than {MAX_FILES:,} files")
        return _parsed(self._text(url))

    def _text(self, url: str) -> str:
        if is_url(url):
            from callsheet.project.download import download  # Most projects never load httpx.

            own = urlsplit(self._toolset.url or url)[:2] == urlsplit(url)[:2]
            headers = for_discovery(self._toolset.headers) if own else {}
            data = download(url, expanded(headers | self._toolset.discovery_headers), self._left)
        else:
            with open(unquote(urlsplit(url).path), "rb") as file:
                data = file.read(self._left + 1)
        if len(data) > self._left:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        self._left -= len(data)
        return file_text(data)


def _references(content: Json) -> list[JsonObject]:
    found, pending, seen = [], [content], set[int]()
    while pending:
        if id(node := pending.pop()) in seen or not isinstance(node, dict | list):
            continue
        seen.add(id(node))  # A YAML alias is the same object again.
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            found.append(node)
        children = node.values() if isinstance(node, dict) else node
        pending += [each for each in children if isinstance(each, dict | list)]
    return found


def _parsed(text: str) -> Json:
    if text.lstrip()[:1] == "{":
        return from_json(text, allow_inf_nan=False)
    try:
        return _from_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"it is not text: {error.reason}") from None


def _from_yaml(text: str) -> Json:
    """From libyaml's events, which is ten times as quick as a project's files with their lines."""
    anchors: dict[str | None, tuple[Json, float]] = {}
    outer: list[tuple[list[Json], str | None, float]] = []
    items: list[Json] = []
    count: float = 0
    is_key = [False]
    value: Json
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            as_written = event.style or (is_key[-1] and len(items) % 2 == 0)
            value, anchor, since = event.value, event.anchor, count
            value = value if as_written else plain_scalar(value)
        elif isinstance(event, yaml.CollectionStartEvent):
            outer.append((items, event.anchor, count))
            is_key.append(isinstance(event, yaml.MappingStartEvent))
            items = []
            if len(outer) > _MAX_DEPTH:
                raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _mapping(items) if is_key.pop() else items
            items, anchor, since = outer.pop()
        elif isinstance(event, yaml.AliasEvent):
            value, size = anchors.get(event.anchor, (None, math.inf))
            if size == math.inf:
                raise ValueError(f"the alias *{event.anchor} comes before the end of its anchor")
            anchor, count = None, count + size
        else:
            continue
        items.append(value)
        if (count := count + 1) > _MAX_VALUES:
            raise ValueError(f"with its aliases it has more than {_MAX_VALUES:,} values")
        if anchor:
            anchors[anchor] = value, count - since
    return items[0] if items else None


def _mapping(items: list[Json]) -> JsonObject:
    own = dict(zip(map(str, items[::2]), items[1::2], strict=True))
    bases = own.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        own = base | own if isinstance(base, dict) else own
    return own
