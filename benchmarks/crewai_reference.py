"""What CrewAI itself does with a project. It shares no code with Callsheet's reading of one.

The project is started in each way that it might be: its scripts, its `@CrewBase` methods, and its
functions that make a crew. CrewAI's own `kickoff` then runs, and no agent calls a model.
"""

import ast
import asyncio
import builtins
import importlib
import inspect
import json
import os
import re
import runpy
import sys
import time
import traceback
from pathlib import Path

from pydantic import TypeAdapter

FILLED_IN = {"agents", "tasks", "name", "config", "id", "agent", "llm", "tools", "crew"}
FILLED_IN |= {"after_kickoff_callbacks", "agent_executor", "tools_handler", "cache_handler"}


def sample(schema, root=None):
    root = root or schema
    schema = (schema.get("anyOf") or [schema])[0]
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    fields = {
        k: v for k, v in schema.get("properties", {}).items() if k in schema.get("required", ())
    }
    return {
        "object": lambda: {name: sample(each, root) for name, each in fields.items()},
        "array": lambda: (
            [sample(schema.get("items", {}), root)] * max(1, schema.get("minItems", 1))
        ),
        "integer": lambda: max(1, schema.get("minimum", 1)),
        "number": lambda: schema.get("minimum", 1),
        "boolean": lambda: True,
    }.get(schema.get("type"), lambda: "3".ljust(schema.get("minLength", 1), "3"))()


def ways_in(root):
    """Each is a file, and the names of a class and a function in it, or None to run the file."""
    if (root / "crew.jsonc").exists():
        return [(root / "crew.jsonc", None, None)]
    ways = []
    for file in sorted(root.rglob("*.py")):
        text = file.read_text(errors="replace")
        if re.search(r"(^|/)tests?[/_.]|site-packages", str(file.relative_to(root))):
            continue
        if not re.search(r"\bCrew\(|\.kickoff", text):
            continue
        try:
            tree = ast.parse(text.lstrip("\ufeff"))
        except SyntaxError:
            continue
        for node in tree.body:
            owner = node.name if isinstance(node, ast.ClassDef) else None
            for each in node.body if owner else [node]:
                is_function = isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
                if is_function and re.search(r"\bCrew\(", ast.unparse(each)):
                    ways.append((file, owner, each.name))
        ways.append((file, None, None))
    return sorted(ways, key=lambda way: way[2] is None)


def with_samples(function):
    target = function.__init__ if inspect.isclass(function) else function
    given = {}
    for name, each in inspect.signature(target, eval_str=True).parameters.items():
        if each.default is each.empty and name != "self" and each.kind < each.VAR_POSITIONAL:
            adapter = TypeAdapter(str if each.annotation is each.empty else each.annotation)
            given[name] = adapter.validate_python(sample(adapter.json_schema()))
    result = function(**given)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


class Observer:
    """Takes the place of the models, and notes what each agent is set to do."""

    def __init__(self, root):
        import crewai
        from crewai.llms.base_llm import BaseLLM

        class Silent(BaseLLM):
            def call(self, *_, **__):
                return "Text."

        self.root, self.crewai, self.made, self.runs, self.steps = root, crewai, {}, [], []
        self.kickoff, init = crewai.Crew.kickoff, crewai.Crew.__init__

        def made(crew, **given):
            frames = [f for f in traceback.extract_stack() if Path(f.filename).is_relative_to(root)]
            keys = {key for key, value in given.items() if value and value != "sequential"}
            if given.get("memory") is True:  # It would call an embedding service.
                given["memory"] = False
            init(crew, **given)
            file = os.path.relpath(frames[-1].filename, root) if frames else "crew.jsonc"
            self.made[id(crew)] = crew, f"{file}:{frames[-1].lineno if frames else 1}", keys

        crewai.Crew.__init__ = made
        crewai.LLM.__new__ = lambda _, model, **__: Silent(model=model)
        crewai.Crew.kickoff = lambda crew, inputs=None, **_: self.run(crew, inputs)
        crewai.Agent.execute_task = lambda *a, **k: self.execute(*a, **k)
        crewai.crew.Knowledge = lambda **_: None
        crewai.Agent.set_knowledge = lambda *_, **__: None
        time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.01))
        builtins.input = lambda *_: "3" if len(self.runs) < 3 else sys.exit()

    def execute(self, agent, task, context=None, tools=None):
        from crewai.utilities.string_utils import sanitize_tool_name

        names = {sanitize_tool_name(each.name) for each in tools or ()}
        self.steps.append({"task": task.description, "role": agent.role, "tools": sorted(names)})
        model = task.output_pydantic or task.output_json
        return json.dumps(sample(model.model_json_schema())) if model else "Text."

    def run(self, crew, inputs):
        _, site, keys = self.made.pop(id(crew), (0, None, set()))
        for part in (*crew.agents, *crew.tasks):
            fields = type(part).model_fields
            keys |= {
                key
                for key in part.model_fields_set & fields.keys()
                if vars(part)[key] and vars(part)[key] != fields[key].default
            }
        for task in crew.tasks:  # A script's words would not satisfy these.
            task.guardrail = task.guardrails = task._guardrail = task.callback = None
            task._guardrails, task.human_input = [], False
        crew.planning, crew.task_callback, crew.after_kickoff_callbacks = False, None, []
        self.steps, given = [], json.loads(json.dumps(inputs or {}, default=str))
        result = self.kickoff(crew, inputs)
        if site and self.steps:
            side_by_side = any(task.async_execution for task in crew.tasks)
            run = {"site": site, "inputs": given, "steps": self.steps, "unordered": side_by_side}
            self.runs.append(run | {"keys": sorted(keys - FILLED_IN)})
        return result

    def start(self, file, owner, function):
        root = self.root
        folders = [each for each in file.parents if each.is_relative_to(root)]
        base = next((each for each in folders if each.name == "src"), root)
        name = ".".join(file.relative_to(base).with_suffix("").parts)
        own = [] if (file.parent / "__init__.py").exists() else [file.parent]
        sys.path[:0], sys.argv = map(str, [*own, base, *folders]), [str(file)]
        try:
            if file.suffix == ".jsonc":
                from crewai.project.crew_loader import load_crew

                crew, inputs = load_crew(file)
                self.run(crew, self.inputs_of(crew) | inputs)
            elif not function:
                runpy.run_module(name, run_name="__main__")
            else:
                holder = importlib.import_module(name)
                holder = with_samples(getattr(holder, owner)) if owner else holder
                if function != "__init__":
                    with_samples(getattr(holder, function))
        except BaseException as error:
            self.error = f"{type(error).__name__}: {error}"[:200]
        for crew, _, _ in list(self.made.values()):  # Built, and left for its caller to start.
            try:
                self.run(crew, self.inputs_of(crew))
            except Exception as error:
                self.error = f"{type(error).__name__}: {error}"[:200]
        return self.runs, getattr(self, "error", "")

    def inputs_of(self, crew):
        texts = [(t.description, t.expected_output, t.output_file) for t in crew.tasks]
        texts += [(a.role, a.goal, a.backstory) for a in (*crew.agents, crew.manager_agent) if a]
        return dict.fromkeys(re.findall(r"\{([A-Za-z_][\w-]*)\}", str(texts)), "3")


def observe(root, way):
    """The runs that one way in leads to, and the last error. Call it in a process of its own."""
    os.chdir(root)
    return Observer(root).start(*way)
