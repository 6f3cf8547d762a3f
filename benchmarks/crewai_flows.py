"""CrewAI flow projects, run by CrewAI and by Callsheet on a scripted model, and compared.

The argument is a folder of projects, such as flows/ in crewAIInc/crewAI-examples. Their code is
run, so use a sandbox with no network.
"""

import argparse
import builtins
import importlib
import json
import os
import re
import sys
from pathlib import Path

from benchmarks import crewai_examples
from benchmarks.crewai_examples import forked, words
from benchmarks.crewai_reference import Observer, sample
from callsheet import Project
from callsheet.project.crewai import library
from callsheet.project.crewai.flows import program
from callsheet.testing import Runtime, ScriptedModel, runtime

TYPED = "3"
"""The answer to every question, and every text that a model gives."""


def mend(root):
    """Corrects two lines that CrewAI 1.15 no longer takes, for both sides."""
    for file in root.rglob("*.py"):
        text = re.sub(r"(?m)^    initial_state = \w+$", "", file.read_text())
        file.write_text(
            text.replace("crewai_tools import BaseTool", "crewai.tools import BaseTool")
        )


def files_in(root):
    kept = (each for each in root.rglob("*") if each.is_file() and each.suffix != ".pyc")
    return {str(each.relative_to(root)): each.read_text(errors="replace") for each in kept}


def written_since(before, root):
    return {name: text for name, text in files_in(root).items() if before.get(name) != text}


def in_crewai(root, mended):
    os.chdir(root)
    sys.path.insert(0, str(root / "src"))
    mend(root) if mended else None
    observer, before, steps, tasks = Observer(root), files_in(root), [], []
    execute = observer.execute
    observer.execute = lambda agent, task, *a, **k: (
        tasks.append(task.description) or execute(agent, task, *a, **k).replace("Text.", TYPED)
    )
    crewai = library.crewai()
    crewai.Crew.kickoff = observer.kickoff
    builtins.input = lambda *_: TYPED
    main = next(root.glob("src/*/main.py"))
    module = importlib.import_module(f"{main.parent.name}.main")
    kinds = (each for each in vars(module).values() if isinstance(each, type))
    flow = next(k for k in kinds if issubclass(k, crewai.Flow) and k is not crewai.Flow)()
    output = flow.kickoff()
    steps = [each["method"] for each in flow._method_outputs]
    found = {"steps": sorted(steps), "output": program.shown(output), "tasks": tasks}
    return found | {"files": written_since(before, root)}, ""


def in_callsheet(root, mended):
    os.chdir(root)
    mend(root) if mended else None
    before, tasks = files_in(root), []

    def answer(request):
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
        tasks.append(request["messages"][1]["content"])
        last = (schema.get("anyOf") or [schema])[-1]
        return json.dumps(sample(last, schema)) if schema else TYPED

    project = Project.load(root, model="scripted")
    crews = project.compiled.crews
    flows = (name for name, each in crews.items() if any(t.flow for t in each.tasks.values()))
    if not (name := next(flows, None)):
        return [], "check leaves the flow out"
    with Runtime(project, ScriptedModel(answer, repeat_last=True)) as service:
        run = service.run(name)
        while run.waiting:
            run = service.resume(run.id, "answer", run.waiting.id, text=TYPED)
        events = [each.event for each in service.trace(run.id)]
    if run.status != "completed":
        details = [each.detail for each in events if getattr(each, "detail", "")]
        return [], f"{run.status}: {run.reason.message} {details[-1:]}"
    ended = [each.after for each in events if each.type == "flow_advanced" and each.after][1:]
    steps = sorted(re.split("[/#]", each)[1] for each in ended)
    found = {"steps": steps, "output": run.output, "tasks": tasks}
    return found | {"files": written_since(before, root)}, ""


def verdict(project, mended):
    theirs, their_error = forked(in_crewai, project, mended)
    ours, our_error = forked(in_callsheet, project, mended)
    if their_error or our_error:
        return f"CrewAI: {their_error[:300] or 'runs'}\n    Callsheet: {our_error[:300] or 'runs'}"
    differing = [key for key in ("steps", "output", "files") if theirs[key] != ours[key]]
    asked = list(map(words, ours["tasks"]))
    missing = [each for each in theirs["tasks"] if not any(words(each) in one for one in asked)]
    differing += ["tasks"] * bool(missing or len(asked) != len(theirs["tasks"]))
    counts = ", ".join(f"{len(theirs[key])} {key}" for key in ("steps", "tasks", "files"))
    return f"differs in {differing} {missing[:1]}" if differing else f"the same: {counts}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="A pattern for the projects' names.")
    parser.add_argument("--mended", action="store_true", help=mend.__doc__)
    options, crewai_examples.SECONDS = parser.parse_args(), 200
    library.crewai()
    runtime.scratch_address()
    for project in sorted(options.folder.resolve().glob("*/pyproject.toml")):
        if re.search(options.only, project.parent.name):
            print(f"{project.parent.name}: {verdict(project.parent, options.mended)}", flush=True)


if __name__ == "__main__":
    main()
