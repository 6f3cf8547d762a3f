"""CrewAI's example projects, checked and then run on a scripted model.

Each argument is a folder. Tools are stubbed by replacing their code after translation, so the
schemas are the real ones and nothing reaches the network.
"""

import argparse
import json
import multiprocessing
from dataclasses import replace
from pathlib import Path

from callsheet import Project
from callsheet.base.errors import ProjectError
from callsheet.contracts.tools import Adapter
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.roles.settings import Choices
from callsheet.testing import Runtime, ScriptedModel


def sample(schema):
    schema = (schema.get("anyOf") or [schema])[0]
    if "enum" in schema:
        return schema["enum"][0]
    fields = {
        k: v for k, v in schema.get("properties", {}).items() if k in schema.get("required", ())
    }
    return {
        "object": lambda: {name: sample(each) for name, each in fields.items()},
        "array": lambda: [sample(schema.get("items", {}))],
        "integer": lambda: 1,
        "number": lambda: 1,
        "boolean": lambda: True,
    }.get(schema.get("type"), lambda: "text")()


def step(request):
    """Calls one tool if there is one, and then gives an answer of the shape that is asked for."""
    options = (
        request.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("anyOf")
    )
    if not options:
        return "Text."
    first = len(request["messages"]) == 2
    return json.dumps(sample(options[0 if first else -1]))


def examine(folder):
    try:
        sources = read_folder(folder, Choices(model="scripted"))
        compiled = check(sources).unwrap()
    except ProjectError as error:
        return f"{len(error.faults)} faults, such as {str(error.faults[0])[:230]}"
    stubs = dict.fromkeys(sources.imported, Adapter(lambda args, context: "Stubbed."))
    project = Project.__new__(Project)
    project.compiled = replace(compiled, functions=compiled.functions | stubs)
    results = []
    with Runtime(project, ScriptedModel(step, repeat_last=True)) as runtime:
        for name, crew in compiled.crews.items():
            run = runtime.run(name, dict.fromkeys(crew.inputs, "text"))
            while run.waiting:
                run = runtime.resume(run.id, "approve", run.waiting.id)
            why = f" ({run.reason.message})" if run.reason else ""
            results.append(f"{name} {run.status} with {run.usage.tool_calls} tool calls{why}")
    return "; ".join(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for folder in parser.parse_args().folders:
        # A process each, since a project can change the environment as it is imported.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(f"{folder.name}: {pool.apply(examine, [folder])}", flush=True)
            pool.close()
            pool.join()


if __name__ == "__main__":
    main()
