"""Each operation of a document as a tool: its contract, and its endpoint."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urljoin

from callsheet.base.values import Json, JsonObject, shorten
from callsheet.contracts.tools import identifier
from callsheet.project.openapi import swagger
from callsheet.project.openapi.arguments import Arguments, constant, is_json
from callsheet.project.openapi.documents import is_url, resolved
from callsheet.project.openapi.schemas import Results
from callsheet.project.openapi.security import access_for
from callsheet.roles.remote import ANY_ANSWER, EFFECTS, URL_PLACEHOLDER, Endpoint
from callsheet.roles.settings import Toolset


class Operation(NamedTuple):
    name: str
    method: str
    path: str
    given: JsonObject


class Api:
    def __init__(self, document: JsonObject, toolset: Toolset) -> None:
        self._document, self._toolset, self._results = document, toolset, Results(document)

    def operations(self) -> list[Operation]:
        """Those whose ids come to the same name are told apart by their methods and paths."""
        found = list(self._listed())
        counts = Counter(identifier(each.name) for each in found)
        return [
            each._replace(name=f"{each.name} {each.method.lower()} {each.path}")
            if counts[identifier(each.name)] > 1
            else each
            for each in found
        ]

    def _listed(self) -> Iterator[Operation]:
        for path, given in (self._document.get("paths") or {}).items():
            item = resolved(self._document, given)
            usual = {k.upper(): v for k, v in item.items() if k.upper() in EFFECTS}
            for method, own in (usual | (item.get("additionalOperations") or {})).items():
                own = resolved(self._document, own)
                both = [*(item.get("parameters") or ()), *(own.get("parameters") or ())]
                name = str(own.get("operationId") or f"{method.lower()} {path}")
                servers = own.get("servers") or item.get("servers") or self._document.get("servers")
                yield Operation(name, method, path, own | {"parameters": both, "servers": servers})

    def describe(self, operation: Operation) -> tuple[JsonObject, Endpoint]:
        """Raises ValueError for an operation that a model could not call."""
        document, toolset, given = self._document, self._toolset, operation.given
        listed = (resolved(document, each) for each in given["parameters"])
        given = given | {"parameters": list({(p["in"], p["name"]): p for p in listed}.values())}
        if "swagger" in document:
            given = swagger.as_openapi(document, given, toolset.openapi or "")
        # A fragment only tells apart two operations that have the same path.
        if not (path := operation.path.partition("#")[0]).startswith("/"):
            raise ValueError("its path does not start with /")
        server = self._server(given["servers"])
        access = access_for(document, given, toolset, server)
        arguments = Arguments(document, access, toolset.header_args)
        in_path = dict.fromkeys(URL_PLACEHOLDER.findall(path))
        declared = {each["name"] for each in given["parameters"] if each["in"] == "path"}
        for name in (each for each in in_path if each not in declared):
            arguments.add_parameter({"name": name, "in": "path", "schema": {"type": "string"}})
        for each in given["parameters"]:
            if each["in"] != "path" or each["name"] in in_path:
                arguments.add_parameter(each)
        body = arguments.add_body(resolved(document, given.get("requestBody")), operation.method)
        answers = self._answers(given)
        words = filter(None, [given.get("summary"), given.get("description")])
        spec = {
            "description": shorten("\n".join(map(str, words)), 1000),
            "effect": EFFECTS.get(operation.method, "write"),
            "parameters": arguments.schema,
            "sends_defaults": False,
            "returns": self._returns(answers, may_be_empty=operation.method != "GET"),
        }
        access = replace(access, headers=arguments.headers | access.headers, fixed=arguments.fixed)
        accept = self._accept(given, answers)
        return spec, Endpoint(
            operation.method, server + path, arguments.parameters, access, body, accept
        )

    def _server(self, servers: Json) -> str:
        server: Json = servers[0] if servers else {"url": "/"}
        named = self._toolset.url or URL_PLACEHOLDER.sub(
            lambda match: str(server["variables"][match[1]]["default"]), server["url"]
        )
        if not is_url(url := urljoin(self._toolset.openapi or "", named)):
            raise ValueError("the document names no server, so the toolset needs a 'url'")
        return url.rstrip("/")

    def _answers(self, given: JsonObject) -> list[JsonObject]:
        """The `content` of each response that is a success."""
        good = [v for k, v in (given.get("responses") or {}).items() if str(k)[:1] == "2"]
        return [resolved(self._document, each).get("content") or {} for each in good]

    def _accept(self, given: JsonObject, answers: list[JsonObject]) -> str:
        """OpenAPI has no `Accept` parameter, but an API that names its version there uses one."""
        for each in given["parameters"]:
            if (each["in"], each["name"].lower()) == ("header", "accept") and (
                value := constant(resolved(self._document, each.get("schema")))
            ):
                return str(value)
        kinds = list(dict.fromkeys(kind for content in answers for kind in content))
        # Among types of JSON the plain one is the API's usual form, and the rest are variants.
        best = [k for k in kinds if k == "application/json"] or [k for k in kinds if is_json(k)][:1]
        lesser = [f"{kind};q=0.5" if best else kind for kind in kinds if not is_json(kind)]
        return ", ".join([*best, *lesser]) or ANY_ANSWER

    def _returns(self, answers: list[JsonObject], may_be_empty: bool) -> JsonObject:
        outlines: list[JsonObject] = []
        for content in answers:
            kind = min(filter(is_json, content), key=len, default="")
            if not (outline := self._results.outline((content.get(kind) or {}).get("schema"))):
                return {}
            outlines += [outline] * (outline not in outlines)
        outlines += [{"type": "null"}] * bool(outlines and may_be_empty)
        return {"anyOf": outlines} if outlines[1:] else next(iter(outlines), {})
