"""CrewAI projects, run by CrewAI and by Callsheet on a scripted model, and compared.

The argument is a folder of projects. Their code is run, so use a sandbox with no network. Tools,
guardrails and callbacks are stubbed after translation, so the schemas are the real ones.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.crewai_reference import observe, sample, ways_in
from callsheet import Project
from callsheet.base.errors import InvalidInput, ProjectError
from callsheet.contracts.tools import Adapter
from callsheet.project.checks.project import check
from callsheet.project.crewai import library
from callsheet.project.loader import read_folder
from callsheet.roles.settings import Choices
from callsheet.testing import Runtime, ScriptedModel, runtime

SECONDS = 40
STUBS = {
    "guardrail": lambda args, _: (True, None),
    "model": lambda args, _: (True, args["value"]),
    "callback": lambda args, _: None,
    "after": lambda args, _: args["value"]["output"],
}
# Each side's own, for what the keys `memory` and `knowledge_sources` do.
BUILT_IN = {
    "search_knowledge",
    "search_memory",
    "save_to_memory",
    "remember",
    "stop_without_acting",
}


def forked(function, project, *args):
    """In a copy of the project, and a process of its own: importing one changes both."""

    def work(pipe, folder):
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        root = Path(shutil.copytree(project, Path(folder, "project"), symlinks=True))
        texts = b"".join(each.read_bytes() for each in root.rglob("*.py") if each.is_file())
        for name in {b"OPENAI_API_KEY", *re.findall(rb"\b[A-Z_]+_(?:KEY|TOKEN)\b", texts)}:
            os.environ[name.decode()] = "not-a-real-key"
        try:
            pipe.send(function(root, *args))
        except Exception as error:
            pipe.send(([], repr(error)))

    here, there = multiprocessing.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("fork").Process(target=work, args=(there, folder))
        process.start()
        there.close()
        try:
            return here.recv() if here.poll(SECONDS) else ([], "It did not end.")
        except EOFError:
            return [], "Its process ended."
        finally:
            process.kill()
            process.join()


def reference(project):
    """By the place where each crew is made, the runs that CrewAI gave it."""
    runs, errors = {}, []
    for file, *names in ways_in(project):
        inside = file.relative_to(project)
        found, error = forked(lambda root: observe(root, (root / inside, *names)), project)  # noqa: B023
        errors += filter(None, [error])
        for run in found:
            runs.setdefault(run["site"], []).append(run)
    return runs, errors


def words(text):
    return "".join(re.findall(r"[^\W_]", text)).lower()


class Script:
    """Calls a task's first tool, and then gives an answer of the shape that is asked for."""

    def __init__(self):
        self.steps = []

    def __call__(self, request):
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
        options, first = schema.get("anyOf") or [schema], len(request["messages"]) == 2
        calls = {
            sample(o["properties"]["tool"]): o for o in options if "tool" in o.get("properties", ())
        }
        texts = [str(each["content"]) for each in request["messages"]]
        is_delegate = "DELEGATED" in texts[1]
        if first and not is_delegate and "valid" not in schema.get("properties", ()):
            self.steps.append({"role": texts[0], "task": texts[1], "tools": set(calls)})
        if first and is_delegate:
            self.steps[-1]["delegated"] = set(calls)
        if first and calls and not is_delegate:
            chosen = sample(next(iter(calls.values())))
            delegating = {
                k: "DELEGATED" for k in ("task", "question") if "coworker" in chosen["tool"]
            }
            chosen["arguments"] = {k: delegating.get(k, v) for k, v in chosen["arguments"].items()}
            return json.dumps(chosen)
        return json.dumps(sample(options[-1])) if schema else "Text."


def difference(theirs, ours):
    """None if the tasks are the same, in the same order, with the same roles and tools."""
    if len(theirs["steps"]) != len(ours):
        return f"{len(ours)} tasks ran, not {len(theirs['steps'])}"
    ours = list(ours)
    for step in theirs["steps"]:
        among = ours if theirs["unordered"] else ours[:1]
        same = next((each for each in among if words(step["task"]) in words(each["task"])), None)
        if not same:
            return f"the task {step['task'][:60]!r} differs"
        ours.remove(same)
        if step["role"] != "Crew Manager" and words(step["role"]) not in words(same["role"]):
            return f"the role {step['role']!r} differs"
        # Two tools of one name are numbered here.
        a, b = (
            {words(re.sub(r"_\d$", "", n)) for n in s["tools"] if n not in BUILT_IN}
            for s in (step, same)
        )
        if "delegate_work_to_coworker" in step["tools"]:
            # CrewAI's manager has its worker's tools. Here the worker must be offered them.
            b |= a & set(map(words, same.get("delegated", ())))
        if a != b:
            return f"the tools differ: {sorted(a ^ b)}"
    return None


def compare(root, references):
    """For each of CrewAI's crews, what differs and whether `check` said so."""
    try:
        sources = read_folder(root, Choices(model="scripted"))
        for role in filter(None, sources.roles.values()):
            role.data.pop("max_rpm", None)  # It would only make this wait.
        findings, compiled = sources.findings, check(sources).unwrap()
    except ProjectError as error:
        return [(f"refused: {str(error.faults[0])[:300]}", True)], ""
    stubs = dict.fromkeys(sources.imported, Adapter(lambda args, context: "Stubbed."))
    for name in (name for crew in compiled.crews.values() for name in crew.functions):
        if stub := STUBS.get(name.partition("_")[0]):
            stubs[name] = Adapter(stub)
    project, script = Project.__new__(Project), Script()
    project.compiled = replace(compiled, functions=compiled.functions | stubs)
    said = " ".join(each.message for each in findings.translated + findings.warnings)
    with (
        contextlib.chdir(compiled.root),
        Runtime(project, ScriptedModel(script, repeat_last=True)) as service,
    ):

        def attempt(theirs, name):
            info, script.steps = compiled.crews[name].info, []
            needed = {k: sample(v) for k, v in info.inputs.items() if "default" not in v}
            given = {
                k: v for k, v in theirs["inputs"].items() if k in info.inputs or info.any_input
            }
            try:
                run = service.run(name, needed | given)
            except InvalidInput as error:
                return str(error)
            while run.waiting:
                run = service.resume(run.id, "approve", run.waiting.id)
            if run.status != "completed":
                return f"{run.status}: {run.reason and run.reason.message}"
            return difference(theirs, script.steps)

        results = []
        for site, runs in references.items():
            found = ["no such crew"]
            for theirs, name in ((run, name) for run in runs for name in compiled.crews):
                if found[-1] and len(compiled.crews[name].tasks) == len(theirs["steps"]):
                    found.append(attempt(theirs, name))
            if found[-1]:
                left_out = f"{site.partition(':')[0]} is left out"
                why = next((w.message for w in findings.warnings if left_out in w.message), None)
                unread = (w for w in findings.warnings if "not read" in w.message)
                why = why or next((w.message for w in unread if site.startswith(w.file)), None)
                if found[-1] == "the tools differ: ['runpython']" and "'run_python'" in said:
                    why = "it has 'run_python' too, as check says"
                loud = why or all(each.startswith("failed") for each in found[1:] or [""])
                results.append((f"{site}: {why or found[1:4] or found}", bool(loud)))
            elif lost := [key for key in runs[0]["keys"] if key not in said]:
                results.append((f"{site}: nothing is said of {lost}", False))
    return results, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="A pattern for the projects' names.")
    parser.add_argument(
        "--keep", type=Path, help="A folder that keeps CrewAI's side, to use again."
    )
    options, counts = parser.parse_args(), Counter()
    library.crewai()
    with contextlib.suppress(ImportError):  # Imported once, for every process.
        import crewai_tools  # noqa: F401
    runtime.scratch_address()
    for project in sorted(each for each in options.folder.resolve().iterdir() if each.is_dir()):
        if not re.search(options.only, project.name):
            continue
        kept = options.keep and options.keep / f"{project.name}.json"
        runs, errors = (
            json.loads(kept.read_text()) if kept and kept.exists() else reference(project)
        )
        if kept:
            kept.write_text(json.dumps([runs, errors]))
        if not runs:
            verdict, details = "not built by CrewAI", errors[:1]
        else:
            faults, error = forked(compare, project, runs)
            details = [each for each, _ in faults] + [error] * bool(error)
            silent = not all(named for _, named in faults)
            verdict = "lost in silence" if silent else "not whole" if details else "the same"
        counts[verdict] += 1
        print(f"{project.name}: {verdict}, {len(runs)} crews", *details, sep="\n    ", flush=True)
    print(dict(counts), file=sys.stderr)


if __name__ == "__main__":
    main()
