"""Other people's validators of requests. Each reads the document for itself."""

import json
import re
from email import policy
from email.parser import BytesParser
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import yaml

_FORM = "application/x-www-form-urlencoded"


class _Loader(yaml.CSafeLoader):
    """Dates stay text, as OpenAPI asks of YAML."""

    yaml_implicit_resolvers = {
        first: [each for each in resolvers if not each[0].endswith(":timestamp")]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def judge_for(path):
    """A function that gives what is wrong with a request, or None."""
    text = path.read_text()
    document = json.loads(text) if path.suffix == ".json" else yaml.load(text, _Loader)
    return _swagger(document) if "swagger" in document else _openapi(document)


def _cause(error):
    while error.__cause__:
        error = error.__cause__
    first = next(iter(getattr(error, "schema_errors", ())), error)
    return f"{type(error).__name__}: {getattr(first, 'message', first)}"


def _openapi(document):
    from jsonschema_path import SchemaPath
    from openapi_core.testing import MockRequest
    from openapi_core.validation.request import validators
    from werkzeug.datastructures import ImmutableMultiDict

    newer = not document["openapi"].startswith("3.0")
    kind = validators.V31RequestValidator if newer else validators.V30RequestValidator

    def judge(method, path, request):
        url, item = urlsplit(request.url), document["paths"][path]
        operation = {
            k: v for k, v in item[method.lower()].items() if k not in ("servers", "security")
        }
        pairs, body = parse_qsl(url.query, keep_blank_values=True), request.body
        try:
            operation, pairs, body = _without_nesting(document, operation, pairs, body)
        except ValueError as error:
            return f"qs: {error}"
        own = {"parameters": item.get("parameters", []), method.lower(): operation}
        spec = document | {"paths": {path: own}, "servers": [{"url": "/"}], "security": []}
        sent = MockRequest(
            f"{url.scheme}://{url.netloc}",
            method.lower(),
            unquote(url.path.replace("%2F", "%252F")),
            headers=request.headers,
            data=body,
            content_type=request.headers.get("Content-Type", ""),
        )
        sent.parameters.query = ImmutableMultiDict(pairs)
        return next(map(_cause, kind(SchemaPath.from_dict(spec)).iter_errors(sent)), None)

    return judge


def _without_nesting(document, operation, pairs, body):
    """openapi-core reads one level of a `deepObject`. So qs reads these, to be checked here."""
    import qs_codec

    def read(text):
        options = qs_codec.DecodeOptions(depth=20, parameter_limit=10**6, list_limit=1000)
        return qs_codec.decode(text, options)

    deep = [each for each in operation.get("parameters", ()) if each.get("style") == "deepObject"]
    for each in deep:
        own = [pair for pair in pairs if pair[0].partition("[")[0] == each["name"]]
        if own or each.get("required"):
            _require_fit(document, each["schema"], read(urlencode(own)).get(each["name"]))
        pairs = [pair for pair in pairs if pair not in own]
    operation = operation | {
        "parameters": [p for p in operation.get("parameters", ()) if p not in deep]
    }
    form = operation.get("requestBody", {}).get("content", {}).get(_FORM, {})
    if any(each.get("style") == "deepObject" for each in form.get("encoding", {}).values()):
        _require_fit(document, form["schema"], read((body or b"").decode()))
        operation, body = {k: v for k, v in operation.items() if k != "requestBody"}, None
    return operation, pairs, body


def _require_fit(document, schema, value):
    """In a form, numbers and truth values are text."""
    import jsonschema
    from openapi_schema_validator import OAS30WriteValidator

    spellings = {"integer": r"-?\d+", "number": r"-?\d+(\.\d+)?", "boolean": "true|false"}
    types = OAS30WriteValidator.TYPE_CHECKER.redefine_many(
        {
            name: lambda _, text, spelt=spelt: (
                isinstance(text, str) and bool(re.fullmatch(spelt, text))
            )
            for name, spelt in spellings.items()
        }
    )
    kind = jsonschema.validators.extend(OAS30WriteValidator, type_checker=types)
    for error in kind(schema | {"components": document["components"]}).iter_errors(value):
        raise ValueError(error.message)


def _offline(request):
    raise LookupError(f"{request['url']} is not in the document, and nothing is fetched.")


def _swagger(document):
    from bravado_core.request import unmarshal_request
    from bravado_core.spec import Spec

    for item in document["paths"].values():
        for operation in item.values():
            operation.pop("security", None) if isinstance(operation, dict) else None
    config = {"validate_swagger_spec": False, "use_models": False}
    spec = Spec.from_dict(document, http_client=SimpleNamespace(request=_offline), config=config)

    def judge(method, path, request):
        url, kind = urlsplit(request.url), request.headers.get("Content-Type", "")
        form = dict(parse_qsl((request.body or b"").decode(), keep_blank_values=True))
        if "multipart" in kind:
            head = f"Content-Type: {kind}\r\n\r\n".encode()
            parts = BytesParser(policy=policy.HTTP).parsebytes(head + request.body).iter_parts()
            form = {
                p.get_param("name", header="Content-Disposition"): p.get_payload(
                    decode=True
                ).decode()
                for p in parts
            }
        steps = zip(path.split("/"), url.path.split("/"), strict=True)
        sent = SimpleNamespace(
            path={name.strip("{}"): unquote(value) for name, value in steps},
            query=dict(parse_qsl(url.query, keep_blank_values=True)),
            headers=request.headers,
            form=form,
            files=form,
            json=lambda: json.loads(request.body),
        )
        operation = spec.get_op_for_request(method, document.get("basePath", "").rstrip("/") + path)
        if kind and kind.partition(";")[0] not in operation.consumes:
            return f"It does not consume {kind.partition(';')[0]}"
        try:
            unmarshal_request(sent, operation)
        except Exception as error:
            return _cause(error)
        return None

    return judge
