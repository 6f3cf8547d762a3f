"""Checking that a project's parts fit together, and building its crews."""

import os
from dataclasses import dataclass

from callsheet.contracts.errors import ProjectError, suggest
from callsheet.contracts.tasks import TaskContract
from callsheet.contracts.templates import placeholders
from callsheet.contracts.tools import BUILT_IN, ToolFunction, ToolSpec, tool_name
from callsheet.contracts.values import JsonObject, same
from callsheet.roles.definition import Blueprint, Definition, ModelPolicy
from callsheet.roles.documents import UNKNOWN, Document, Findings, M, validate
from callsheet.roles.loader import Sources
from callsheet.roles.references import References
from callsheet.roles.settings import (
    HOSTED_KEYS,
    URL_KEYS,
    VLLM_KEYS,
    CrewSpec,
    ModelSpec,
    RoleSpec,
    Settings,
)
from callsheet.roles.toolfiles import describe_tool

_WORDING = ("description", "examples")


@dataclass(frozen=True)
class Checked:
    findings: Findings
    blueprint: Blueprint

    def unwrap(self) -> Blueprint:
        if self.findings.errors:
            raise ProjectError(self.findings.errors)
        return self.blueprint


def check(sources: Sources) -> Checked:
    checked = _Checker(sources).run()
    checked.findings.errors.sort(key=lambda fault: (fault.file, fault.line))
    return checked


class _Checker:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.findings = sources, sources.findings
        self.error = self.findings.error
        self.main = sources.settings or Document("callsheet.yaml", None, pruned={()})
        readable = sources.settings and validate(Settings, self.main, self.findings)
        if not readable:
            self.main.pruned.add(())
        self.settings = readable or Settings()
        self.role_docs, self.roles = self._validated(RoleSpec, sources.roles)
        self.task_docs, self.tasks = self._validated(TaskContract, sources.tasks)
        self.functions: dict[str, ToolFunction] = {}
        self.tool_docs, self.tools = self._validated(ToolSpec, self._tool_documents())

    def _validated(
        self, model: type[M], documents: dict[str, Document | None]
    ) -> tuple[dict[str, Document], dict[str, M]]:
        read = {name: each for name, each in documents.items() if each}
        parsed = {name: validate(model, each, self.findings) for name, each in read.items()}
        return read, {name: each for name, each in parsed.items() if each}

    def _tool_documents(self) -> dict[str, Document | None]:
        documents: dict[str, Document | None] = {}
        for function in self.sources.functions:
            name = tool_name(function)
            document = describe_tool(function, self.sources.root, self.findings)
            if document and (name in documents or name in BUILT_IN):
                self.error(document, (), f"Another tool is named '{name}'.", "Rename this one.")
            else:
                documents[name], self.functions[name] = document, function
        return documents

    def run(self) -> Checked:
        for name, model in self.settings.models.items():
            self._model(name, model)
        for name, role in self.roles.items():
            self._role(self.role_docs[name], role)
        for name, spec in self.tools.items():
            self._tool(self.tool_docs[name], spec)
        for name, task in self.tasks.items():
            if task.agent not in (*self.sources.roles, UNKNOWN):
                mend = suggest(task.agent, self.sources.roles, f"Or add roles/{task.agent}.yaml.")
                self.error(self.task_docs[name], ("agent",), f"Unknown role '{task.agent}'.", mend)
        if not self.settings.crews and not self.main.damaged("crews"):
            mend = "Add one, as in `crews: {main: {tasks: [my_task]}}`."
            self.error(self.main, ("crews",), "The project has no crew.", mend)
        crews = {name: self._crew(name, crew) for name, crew in self.settings.crews.items()}
        self._unused()
        blueprint = Blueprint(self.sources.root, self.settings, crews, self.functions)
        return Checked(self.findings, blueprint)

    def _model(self, name: str, model: ModelSpec) -> None:
        at, models = ("models", name), self.settings.models
        if self.main.damaged(*at, "source") or self.main.damaged(*at, "url"):
            return
        if (model.source is None) == (model.url is None):
            mend = "Give 'source' to host a model, or 'url' to reach a server."
            self.error(self.main, at, f"'{name}' needs exactly one of 'source' and 'url'.", mend)
            return
        for key in model.model_fields_set.intersection(URL_KEYS if model.hosted else HOSTED_KEYS):
            kind = "source" if model.hosted else "url"
            self.error(self.main, (*at, key), f"'{key}' has no effect with '{kind}'.", "Remove it.")
        for key in model.model_fields_set.intersection(VLLM_KEYS):
            if model.hosted and model.engine == "embedded":
                message = f"The embedded engine has no '{key}'."
                self.error(self.main, (*at, key), message, "Use `engine: vllm`, or remove it.")
        if model.url and not model.name and not self.main.damaged(*at, "name"):
            self.error(self.main, at, "'name' is missing.", "Add the model's name on that server.")
        if model.api_key_env and not os.environ.get(model.api_key_env):
            message = f"{model.api_key_env} is not set."
            self.findings.warn(self.main, (*at, "api_key_env"), message, "Set it, or use .env.")
        if model.fallback:
            self._model_name(self.main, (*at, "fallback"), model.fallback)
        if name in _fallbacks(models, model.fallback):
            self.error(self.main, (*at, "fallback"), "The fallbacks form a circle.", "Remove one.")

    def _model_name(self, document: Document, place: tuple[str, ...], name: str) -> None:
        if name not in self.settings.models and not self.main.damaged("models", name):
            mend = suggest(name, self.settings.models, "Add it under 'models'.")
            self.error(document, place, f"Unknown model '{name}'.", mend)

    def _role(self, document: Document, role: RoleSpec) -> None:
        if not document.damaged("llm"):
            self._model_name(document, ("llm",), role.llm)
        for index, name in enumerate(role.tools):
            if name not in self.functions and self.sources.all_tools_known:
                mend = suggest(name, self.functions, "Mark a function in tools.py with @tool.")
                self.error(document, ("tools", index), f"Unknown tool '{name}'.", mend)

    def _tool(self, document: Document, spec: ToolSpec) -> None:
        arguments = spec.parameters["properties"]
        for option, names in (("once_per", spec.once_per), ("lock_on", spec.lock_on)):
            for index, name in enumerate(names):
                if name not in arguments:
                    message = f"'{option}' names '{name}', which is no argument of '{spec.name}'."
                    self.error(document, (option, index), message, suggest(name, arguments))
        for option in ("once_per", "lock_on", "reconcile"):
            if getattr(spec, option) and spec.effect != "write":
                message = f"'{option}' has no effect on a tool whose effect is '{spec.effect}'."
                self.error(document, (option,), message, "Use effect='write'.")
        if not spec.description:
            message = f"'{spec.name}' has no description."
            self.findings.warn(document, (), message, "Give it a docstring: models choose by it.")

    def _crew(self, name: str, crew: CrewSpec) -> Definition:
        for index, task in enumerate(crew.tasks):
            place = ("crews", name, "tasks", index)
            if task not in self.sources.tasks:
                mend = suggest(task, self.sources.tasks, f"Or add contracts/{task}.yaml.")
                self.error(self.main, place, f"Unknown task '{task}'.", mend)
            elif task in crew.tasks[:index]:
                self.error(self.main, place, f"'{task}' is listed twice.", "Keep one of the two.")
        tasks = {each: self.tasks[each] for each in crew.tasks if each in self.tasks}
        roles = {t.agent: self.roles[t.agent] for t in tasks.values() if t.agent in self.roles}
        tools = {t: self.tools[t] for role in roles.values() for t in role.tools if t in self.tools}
        models = {
            each: ModelPolicy(narrow=m.hosted and m.narrow, retries=m.retries, fallback=m.fallback)
            for role in roles.values()
            for each, m in _fallbacks(self.settings.models, role.llm).items()
        }
        # With a task missing, it is unknown what the others may name.
        whole = len(tasks) == len(set(crew.tasks))
        whole = whole and not any(self.task_docs[each].damaged("inputs") for each in tasks)
        inputs = self._inputs(tasks, roles, whole)
        definition = Definition.model_construct(
            name=name,
            crew=crew,
            tasks=tasks,
            roles=roles,
            tools=tools,
            models=models,
            inputs=inputs,
        )
        self._references(definition, whole).check_crew()
        return definition

    def _references(self, definition: Definition, whole: bool) -> References:
        return References(
            definition, self.task_docs, self.tool_docs, self.tools, self.findings, whole
        )

    def _inputs(
        self, tasks: dict[str, TaskContract], roles: dict[str, RoleSpec], whole: bool
    ) -> dict[str, JsonObject]:
        """The declared inputs. In a crew that declares none, each placeholder is one."""
        inputs: dict[str, JsonObject] = {}
        for name, task in tasks.items():
            for key, schema in task.inputs.items():
                inputs[key] = self._merged(name, key, inputs.get(key, {}), schema)
        declared = bool(inputs)
        texts = [
            (self.task_docs[name], (key,), getattr(task, key))
            for name, task in tasks.items()
            for key in ("description", "expected_output")
        ] + [
            (self.role_docs[name], (key,), getattr(role, key))
            for name, role in roles.items()
            for key in ("role", "goal", "backstory")
        ]
        for document, place, text in texts:
            for key in placeholders(text):
                if not declared:
                    inputs[key] = {}
                elif key not in inputs and whole:
                    mend = suggest(key, inputs, "Or declare it under a task's 'inputs'.")
                    self.error(document, place, f"Unknown placeholder '{{{key}}}'.", mend)
        return inputs

    def _merged(self, task: str, key: str, earlier: JsonObject, schema: JsonObject) -> JsonObject:
        for word in earlier.keys() & schema.keys() - set(_WORDING):
            if not same(earlier[word], schema[word]):
                message = f"An earlier task gives the input '{key}' another '{word}'."
                self.error(self.task_docs[task], ("inputs", key), message, "Make them agree.")
        return schema | earlier

    def _unused(self) -> None:
        """A task or tool that no crew uses is checked as far as it can be on its own."""
        used = {task for crew in self.settings.crews.values() for task in crew.tasks}
        spare = {name: task for name, task in self.tasks.items() if name not in used}
        if not self.main.damaged("crews"):
            for name in spare:
                mend = "Add it to a crew's 'tasks'."
                self.findings.warn(self.task_docs[name], (), f"No crew uses '{name}'.", mend)
        loose = Definition.model_construct(tasks=spare, inputs={})
        self._references(loose, whole=False).check_loose()


def _fallbacks(models: dict[str, ModelSpec], first: str | None) -> dict[str, ModelSpec]:
    chain: dict[str, ModelSpec] = {}
    while first is not None and first in models and first not in chain:
        chain[first] = models[first]
        first = chain[first].fallback
    return chain
