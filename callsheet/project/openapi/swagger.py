"""The parts of a Swagger 2 document, as OpenAPI 3 would have them."""

from urllib.parse import urlsplit

from callsheet.base.values import JsonObject
from callsheet.project.openapi.documents import resolved

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_NOT_SCHEMA = ("name", "in", "required", "collectionFormat", "allowEmptyValue")


def as_openapi(document: JsonObject, operation: JsonObject, source: str) -> JsonObject:
    """The operation's `parameters` are resolved already, and include those of its path."""
    places: dict[str, list[JsonObject]] = {"body": [], "formData": []}
    parameters: list[JsonObject] = []
    for each in operation["parameters"]:
        places.get(each["in"], parameters).append(each)
    consumes, produces = (
        operation.get(key) or document.get(key) or ["application/json"]
        for key in ("consumes", "produces")
    )
    responses = {}
    for status, given in (operation.get("responses") or {}).items():
        schema = resolved(document, given).get("schema")
        responses[status] = {"content": {kind: {"schema": schema} for kind in produces}}
    return operation | {
        "servers": [{"url": _server(document, operation, source)}],
        "parameters": [each | _style(each) | {"schema": _schema(each)} for each in parameters],
        "requestBody": _body(places["body"], places["formData"], consumes),
        "responses": responses,
    }


def security_schemes(document: JsonObject) -> JsonObject:
    schemes = dict(document.get("securityDefinitions") or {})
    for name, scheme in schemes.items():
        if scheme.get("flow") == "application":
            schemes[name] = scheme | {"flows": {"clientCredentials": scheme}}
    return schemes


def _server(document: JsonObject, operation: JsonObject, source: str) -> str:
    """What it leaves out is as in the address that it came from."""
    served, path = urlsplit(source), str(document.get("basePath") or "/")
    if not (host := document.get("host") or served.netloc):
        return path
    schemes = operation.get("schemes") or document.get("schemes") or [served.scheme or "https"]
    return f"{'https' if 'https' in schemes else schemes[0]}://{host}{path}"


def _schema(parameter: JsonObject) -> JsonObject:
    own = {key: value for key, value in parameter.items() if key not in _NOT_SCHEMA}
    return dict(parameter.get("schema") or own)


def _style(parameter: JsonObject) -> JsonObject:
    kind = parameter.get("collectionFormat")
    return {"explode": kind == "multi"} | ({"style": _STYLES[kind]} if kind in _STYLES else {})


def _body(whole: list[JsonObject], fields: list[JsonObject], consumes: list[str]) -> JsonObject:
    if whole:
        content = {kind: {"schema": whole[0].get("schema")} for kind in consumes}
        return {"required": whole[0].get("required"), "content": content}
    if not fields:
        return {}
    required = [each["name"] for each in fields if each.get("required")]
    properties = {each["name"]: _schema(each) for each in fields}
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {each["name"]: _style(each) for each in fields},
    }
    files = any(each.get("type") == "file" for each in fields)
    kind = MULTIPART if files or (MULTIPART in consumes and FORM not in consumes) else FORM
    return {"required": bool(required), "content": {kind: media}}
