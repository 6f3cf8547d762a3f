"""The operations of an OpenAPI 3 document, as tools."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from pydantic_core import from_json

from callsheet.base.schemas import adopted, object_of, pointed
from callsheet.base.values import Json, JsonObject, shorten
from callsheet.project.documents import Findings
from callsheet.project.yamlfile import parse_yaml
from callsheet.roles.remote import EFFECTS, URL_PLACEHOLDER, Endpoint, Place, expanded
from callsheet.roles.settings import Toolset

MAX_BYTES = 20_000_000
_FORM = "application/x-www-form-urlencoded"


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def read_document(source: str, toolset: Toolset, root: Path) -> JsonObject:
    """Raises ValueError, LookupError or OSError."""
    if is_url(source):
        from callsheet.project.download import download  # Most projects never need to load httpx.

        own = urlsplit(toolset.url or source)[:2] == urlsplit(source)[:2]
        data = download(source, expanded(toolset.headers) if own else {}, MAX_BYTES)
    else:
        with open(root / source, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    if (text := data.decode("utf-8-sig")).lstrip().startswith("{"):
        document = from_json(text)
    else:
        findings = Findings()
        parsed = parse_yaml(data, source, findings, MAX_BYTES)
        if findings.errors or not parsed:
            raise ValueError(f"line {findings.errors[0].line}: {findings.errors[0].message}")
        document = parsed.data
    if not (isinstance(document, dict) and str(document.get("openapi")).startswith("3")):
        raise ValueError("it is not OpenAPI 3")
    return document


def operations(document: JsonObject) -> Iterator[tuple[str, str, str]]:
    """Each one's name, method and path."""
    for path, item in (document.get("paths") or {}).items():
        for method, operation in _resolved(document, item).items():
            if method.upper() in EFFECTS:
                yield str(operation.get("operationId") or f"{method} {path}"), method, path


def _resolved(document: JsonObject, node: Json) -> JsonObject:
    for _ in range(10):
        node = (
            pointed(document, node["$ref"]) if isinstance(node, dict) and "$ref" in node else node
        )
    return node if isinstance(node, dict) else {}


def describe(
    document: JsonObject, toolset: Toolset, method: str, path: str
) -> tuple[JsonObject, Endpoint]:
    """Raises ValueError for an operation that a model could not call."""
    item = _resolved(document, document["paths"][path])
    operation, arguments = item[method], _Arguments(document)
    listed = [*(item.get("parameters") or ()), *(operation.get("parameters") or ())]
    resolved = (_resolved(document, each) for each in listed)
    for parameter in {(each["in"], each["name"]): each for each in resolved}.values():
        arguments.add_parameter(parameter, toolset)
    form = arguments.add_body(_resolved(document, operation.get("requestBody")))
    words = filter(None, [operation.get("summary"), operation.get("description")])
    spec = {
        "description": shorten("\n".join(map(str, words)), 1000),
        "effect": EFFECTS[method.upper()],
        "parameters": object_of(arguments.fields, arguments.required),
        "sends_defaults": False,
        "returns": _returns(document, operation),
    }
    if not path.startswith("/"):
        raise ValueError("its path does not start with /")
    url = _base(toolset, operation.get("servers") or item.get("servers") or document.get("servers"))
    return spec, Endpoint(method.upper(), url + path, arguments.places, toolset.headers, form)


def _base(toolset: Toolset, servers: Json) -> str:
    server: Json = servers[0] if servers else {"url": "/"}
    named = toolset.url or URL_PLACEHOLDER.sub(
        lambda match: str(server["variables"][match[1]]["default"]), server["url"]
    )
    if not is_url(url := urljoin(toolset.openapi or "", named)):
        raise ValueError("the document names no server, so the toolset needs a 'url'")
    return url.rstrip("/")


def _media(part: JsonObject) -> tuple[str, Json]:
    content = part.get("content") or {}
    kinds = [kind for kind in content if "json" in kind] or list(content) or [""]
    return kinds[0], (content.get(kinds[0]) or {}).get("schema") or {}


def _returns(document: JsonObject, operation: JsonObject) -> JsonObject:
    responses = operation.get("responses") or {}
    good = [_media(_resolved(document, v)) for k, v in responses.items() if str(k).startswith("2")]
    if not good or not all("json" in kind and schema for kind, schema in good):
        return {}
    schemas = [adopted(schema, document) for _, schema in good]
    return {"anyOf": schemas} if schemas[1:] else schemas[0]


class _Arguments:
    def __init__(self, document: JsonObject) -> None:
        self._document = document
        self.fields: dict[str, JsonObject] = {}
        self.required: list[str] = []
        self.places: dict[str, Place] = {}

    def _add(self, name: str, schema: JsonObject, place: Place, required: bool) -> None:
        if name in self.fields:
            raise ValueError(f"two of its parameters are named '{name}'")
        self.fields[name], self.places[name] = schema, place
        self.required += [name] * required

    def add_parameter(self, parameter: JsonObject, toolset: Toolset) -> None:
        name, where, required = parameter["name"], parameter["in"], bool(parameter.get("required"))
        if where in ("header", "cookie"):  # These are the project's to set, never a model's.
            given = {each.lower() for each in (*toolset.headers, "Idempotency-Key")}
            if required and (name.lower() if where == "header" else where) not in given:
                raise ValueError(f"it needs the {where} '{name}' among the toolset's 'headers'")
            return
        schema = adopted(parameter.get("schema") or {}, self._document)
        if parameter.get("style", "form") not in ("form", "simple") or "content" in parameter:
            if required:
                raise ValueError(f"'{name}' is written in a style that is not supported")
            return
        if parameter.get("description"):
            schema["description"] = shorten(str(parameter["description"]), 500)
        query: Place = "commas" if parameter.get("explode") is False else "query"
        self._add(name, schema, "url" if where == "path" else query, required or where == "path")

    def add_body(self, body: JsonObject) -> bool:
        """Returns whether it is a form."""
        if not body:
            return False
        kind, schema = _media(body)
        if "json" not in kind and kind != _FORM:
            raise ValueError(f"its body is {kind}, which is neither JSON nor a form")
        schema = adopted(schema, self._document)
        fields = {k: v for k, v in schema.get("properties", {}).items() if not v.get("readOnly")}
        if fields and not (fields.keys() & self.fields.keys() or "allOf" in schema):
            for name, field in fields.items():
                self._add(name, field, "field", name in schema.get("required", ()))
        else:
            self._add("body", schema, "body", bool(body.get("required")))
        return kind == _FORM
