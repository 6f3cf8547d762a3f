"""Loads published API documents, and has an independent validator judge our requests for them.

    uv run --with openapi-core,bravado-core,qs-codec,rstr python -m benchmarks.openapi DOCUMENT...

Nothing is sent. Each operation is called twice: with only what its tool requires, and with all that
it offers. `least` and `most` count the valid requests of each kind.
"""

import argparse
import collections
import json
import logging
import multiprocessing
import random
import re
import time
from pathlib import Path

from benchmarks.openapi_judges import judge_for
from benchmarks.openapi_values import example
from callsheet import Crew, Project, Role, Task
from callsheet.base.errors import Problem
from callsheet.base.schemas import mismatches
from callsheet.contracts.tools import identifier
from callsheet.engine.policy.calls.arguments import arguments
from callsheet.project.openapi.documents import read_document, resolved
from callsheet.project.openapi.operations import Api
from callsheet.remote.requests import request_for
from callsheet.roles.settings import Toolset

SERVER = "http://127.0.0.1"
MODELS = {"default": {"url": "http://127.0.0.1:1/v1", "name": "none"}}
# What the documents' own guides tell a user to send with every call.
HEADERS = {"From": "a@example.com", "token": "t"}


def loaded(settings, names):
    task = Task(description="Go.", agent=Role("Worker", tools=names))
    began = time.process_time()
    project = Project(models=MODELS, crews={"main": Crew([task])}, toolsets={"api": settings})
    return project.compiled, time.process_time() - began


def measure(path):
    settings = {"openapi": str(path), "url": SERVER, "headers": HEADERS}
    document = read_document(str(path), toolset := Toolset(**settings), Path())
    api, usable, faults = Api(document, toolset), {}, collections.defaultdict(list)
    for operation in (operations := api.operations()):
        try:
            api.describe(operation)
            usable[identifier(operation.name)] = operation
        except ValueError as error:
            faults[f"not loaded: {error}"].append(operation.name)
    compiled, seconds = loaded(settings, list(usable))
    specs, judge, passed = compiled.crew(None).tools, judge_for(path), collections.Counter()
    for name, operation in usable.items():
        endpoint = compiled.functions[name]
        for kind, wrong in own_examples(document, operation, specs[name], endpoint):
            passed[f"{kind}s"] += 1
            passed[f"{kind}s taken"] += not wrong
            if wrong:
                faults[f"an example {kind} is refused"].append(f"{name}: {wrong[0][-120:]}")
        for full in (False, True):
            try:
                request = _request(specs[name], endpoint, full)
                sent = request._replace(headers=request.headers | endpoint.access.headers)
                wrong = judge(operation.method, operation.path, sent)
            except ValueError as error:
                sent, wrong = None, f"no arguments: {str(error)[-100:]}"
            passed["most" if full else "least"] += not wrong
            if wrong:
                faults[_kind(wrong, judge, operation, sent)].append(f"{name}{'+' * full}")
    counts = {"operations": len(operations), "loaded": len(usable), "seconds": round(seconds, 2)}
    print(path.name, json.dumps(counts | passed))
    for cause, names in sorted(faults.items(), key=lambda each: -len(each[1])):
        print(f"  {len(names):4} {' '.join(cause.split())} ({names[0]})")


def own_examples(document, operation, spec, endpoint):
    """For each example of a JSON request or answer: which it is, and why we would refuse it."""

    def values(part):
        media = resolved(document, part).get("content", {}).get("application/json", {})
        found = [resolved(document, each) for each in media.get("examples", {}).values()]
        return [each["value"] for each in found if "value" in each]

    places = {
        each.name: name
        for name, each in endpoint.parameters.items()
        if each.place in ("field", "body")
    }
    fields = {name: spec.parameters["properties"].get(name, {}) for name in places.values()}
    for value in values(operation.given.get("requestBody")):
        whole = any(each.place == "body" for each in endpoint.parameters.values())
        args = {"body": value} if whole or not isinstance(value, dict) else value
        required = [name for name in spec.parameters["required"] if name in fields]
        schema = spec.parameters | {"properties": fields, "required": required}
        yield "request", mismatches(schema, {places.get(k, k): v for k, v in args.items()})
    for status, response in operation.given.get("responses", {}).items():
        for value in values(response) if str(status)[0] == "2" else ():
            yield "answer", mismatches(spec.returns, value, formats=False)


def _kind(wrong, judge, operation, sent):
    """Where the document contradicts itself, its own example is refused in the same way."""
    kind = re.sub(r"(?<=read-only property).*|[{\['].*[}\]']", "…", wrong)[:160]
    media = operation.given.get("requestBody", {}).get("content", {}).get("application/json", {})
    for each in list(media.get("examples", {}).values())[:1]:
        if (
            sent
            and "value" in each
            and judge(
                operation.method,
                operation.path,
                sent._replace(body=json.dumps(each["value"]).encode()),
            )
        ):
            return f"{kind}; the document's own example is refused too"
    return kind


def _request(spec, endpoint, full):
    """As a model does, it tries again when the runtime refuses its arguments."""
    for attempt in range(30):
        random.seed(attempt)
        args = arguments(spec, example(spec.parameters, abs(full - attempt / 30)), ["*"])
        try:
            if isinstance(args, Problem):
                raise ValueError(args.message)
            return request_for(endpoint, args)
        except ValueError as error:
            refusal = error
    raise refusal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="+", type=Path, help="OpenAPI 3 or Swagger 2")
    logging.disable(logging.WARNING)
    for each in parser.parse_args().documents:
        # openapi-core registers schemas with jsonschema, which bravado-core would then look into.
        alone = multiprocessing.get_context("fork").Process(target=measure, args=[each.resolve()])
        alone.start()
        alone.join()
        if alone.exitcode:
            raise SystemExit(alone.exitcode)
