"""A crew with everything that it names resolved. A run keeps the one that it started with."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from callsheet.base.errors import InvalidInput, suggest
from callsheet.base.values import Frozen, JsonObject, shorten
from callsheet.contracts.attachments import as_sent
from callsheet.contracts.built_in import SEARCH_KNOWLEDGE, Interpreter
from callsheet.contracts.routes import Routing
from callsheet.contracts.runs import CrewInfo
from callsheet.contracts.tasks import AddedInputs, TaskContract
from callsheet.contracts.tools import Adapter, ToolFunction, ToolSpec
from callsheet.roles.remote import Endpoint, McpTool, variables
from callsheet.roles.settings import Choices, CrewSpec, ModelSpec, RoleSpec, Screen, Settings
from callsheet.roles.tool_choice import may_hold_back
from callsheet.roles.tree import Function, Tree, compile_crew

T = TypeVar("T")
MANAGER = "(manager)"
Code = ToolFunction | Adapter | Interpreter | Endpoint | McpTool


class ModelPolicy(Frozen):
    """The part of a model's settings that the engine decides by. It holds no address."""

    narrow: bool
    retries: int
    fallback: str | None
    timeout: float = 0  # 0 if it is not on record.
    skip_forced: bool = False  # A run of format 1 goes on as it began, and so does a script.


def fallbacks(models: dict[str, ModelSpec], first: str | None) -> dict[str, ModelSpec]:
    chain: dict[str, ModelSpec] = {}
    while first is not None and first in models and first not in chain:
        chain[first] = models[first]
        first = chain[first].fallback
    return chain


def policies(models: dict[str, ModelSpec], llms: list[str | None]) -> dict[str, ModelPolicy]:
    return {
        name: ModelPolicy(
            narrow=m.hosted and m.narrow,
            retries=m.retries,
            fallback=m.fallback,
            timeout=m.timeout,
            skip_forced=True,
        )
        for llm in llms
        for name, m in fallbacks(models, llm).items()
    }


class Definition(Frozen):
    """A router is a crew too. It has `routes`: the text of each definition that it can lead to."""

    name: str
    crew: CrewSpec
    tasks: dict[str, TaskContract]
    roles: dict[str, RoleSpec]
    tools: dict[str, ToolSpec]
    models: dict[str, ModelPolicy]
    inputs: dict[str, JsonObject]
    screen: Screen = Screen()
    routing: Routing | None = None
    routes: dict[str, str] = {}
    knowledge: dict[str, dict[str, str]] = {}  # By role, each file's digest.
    notes: dict[str, str] = {}  # By digest, the knowledge that is no file.
    functions: dict[str, ToolSpec] = {}  # How executors run the project's own.
    children: dict[str, str] = {}  # The text of each crew that one of its tasks names.
    compiled: Tree | None = None

    @cached_property
    def tree(self) -> Tree:
        return self.compiled or compile_crew(self.crew, self.tasks, self.screen, bool(self.routes))

    @cached_property
    def destinations(self) -> dict[str, "Definition"]:
        return {name: Definition.from_text(text) for name, text in self.routes.items()}

    @cached_property
    def child_crews(self) -> dict[str, "Definition"]:
        return {name: Definition.from_text(text) for name, text in self.children.items()}

    @cached_property
    def family(self) -> list["Definition"]:
        """Itself, and every crew that can run inside it."""
        below = {d.digest: d for child in self.child_crews.values() for d in child.family}
        return [self, *below.values()]

    @cached_property
    def awaits(self) -> set[str]:
        """The names of the events that its tasks, or its child crews', wait for."""
        return {t.wait_for.event for d in self.family for t in d.tasks.values() if t.wait_for}

    @cached_property
    def function_names(self) -> dict[str, str]:
        """By key, as the project has written them."""
        nodes, found = [each.tree.root for each in self.family], dict[str, str]()
        for node in nodes:  # It grows as it is read.
            nodes += node.children
            named = (node.condition, *node.checks, *node.functions)
            found |= {each.key: each.name for each in named if isinstance(each, Function)}
        return found

    @cached_property
    def undoes(self) -> bool:
        return any(task.undo for each in self.family for task in each.tasks.values())

    @cached_property
    def reads_said(self) -> bool:
        """Whether any rule may read the user's words, which are otherwise not sent around."""
        return "said" in self.text

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Keeps the stored text, and so the digest, even if this release would write another."""
        definition = cls.model_validate_json(text)
        if not definition.compiled:  # Format 1 had no tree, and kept functions among the tools.
            tools = {name: each for name, each in definition.tools.items() if each.parameters}
            functions = {name: each for name, each in definition.tools.items() if name not in tools}
            definition = definition.model_copy(update={"tools": tools, "functions": functions})
        definition.__dict__["text"] = text
        return definition

    @cached_property
    def text(self) -> str:
        return self.model_copy(update={"compiled": self.tree}).model_dump_json()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    def lead(self, task: str) -> str:
        """The role that answers for a task, if one does."""
        if self.tasks[task].performer:
            return ""
        if self.crew.process == "hierarchical":
            return self.crew.manager_agent or MANAGER
        return self.tasks[task].agent or ""

    def team(self, task: str) -> list[str]:
        """Every role that can come to work on a task."""
        if self.tasks[task].performer:
            return []
        found = [self.lead(task), *(self.workers if self.is_planned(task) else ())]
        for role in found:  # It grows as it is read.
            if role in self.roles:
                found += [each for each in self.coworkers(task, role) if each not in found]
                found += [each for each in self.roles[role].handoffs if each not in found]
        return list(dict.fromkeys(found))

    @cached_property
    def workers(self) -> list[str]:
        named = [*self.crew.agents, *(task.agent for task in self.tasks.values())]
        return [r for r in dict.fromkeys(named) if r in self.roles and r != self.crew.manager_agent]

    def coworkers(self, task: str, role: str) -> list[str]:
        if self.crew.process == "hierarchical" and role == self.lead(task):
            agent = self.tasks[task].agent
            return [agent] if agent and agent != role else self.workers
        return [r for r in self.workers if r != role and self.roles[role].allow_delegation]

    def tool_names(self, task: str, role: str) -> list[str]:
        """A task's own `tools` are for whoever does its work, which is never a manager."""
        contract = self.tasks[task]
        if self.crew.process == "hierarchical" and role == self.lead(task):
            return []
        theirs = contract.agent in (role, None, self.crew.manager_agent)
        names = contract.tools if theirs and contract.tools is not None else self.roles[role].tools
        return [*names, SEARCH_KNOWLEDGE.name] if role in self.knowledge else names

    def tools_of(self, task: str) -> list[str]:
        """All that can be called in a task's work, by it, its roles or its crew."""
        contract = self.tasks[task]
        if children := [self.child_crews[n] for n in contract.crews if n in self.child_crews]:
            return [name for c in children for each in c.tasks for name in c.tools_of(each)]
        team = (role for role in self.team(task) if role in self.roles)
        names = [name for role in team for name in self.tool_names(task, role)]
        return [contract.tool] if contract.tool else names

    def is_planned(self, task: str) -> bool:
        return self.crew.process == "planned" and task == self.crew.tasks[-1]

    def remembers(self, user: str | None) -> bool:
        return self.crew.memory and user is not None

    @cached_property
    def needs_governor(self) -> bool:
        lists = [each.tools or () for each in self.tasks.values()]
        lists += [each.tools for each in self.roles.values()]
        many = may_hold_back(self.crew, max(map(len, lists), default=0))
        below = any(each.needs_governor for each in self.child_crews.values())
        return many or self.crew.memory or bool(self.knowledge) or below

    @property
    def documents(self) -> dict[str, str]:
        """By digest, the name of each of its roles' files and notes."""
        return {name: label for files in self.knowledge.values() for label, name in files.items()}

    @cached_property
    def added_inputs(self) -> AddedInputs:
        return AddedInputs(self.tasks)

    @cached_property
    def handlers(self) -> dict[str, str]:
        """For each task that has one, the task that runs on its error."""
        return {name: each.handler for name, each in self.tasks.items() if each.handler}

    def context_of(self, task: str) -> list[str]:
        contract = self.tasks[task]
        if contract.context is not None or contract.async_execution:
            return contract.context or []
        return self.earlier(task)

    def earlier(self, task: str) -> list[str]:
        """A task that runs on an error comes after the last one that names it."""
        if task in self.crew.tasks:
            return self.crew.tasks[: self.crew.tasks.index(task)]
        failing = (name for name, each in self.tasks.items() if each.handler == task)
        return max(map(self.earlier, failing), key=len, default=[])

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """A cache of what other modules work out from it, such as each assignment's agent."""
        return {}

    @cached_property
    def info(self) -> CrewInfo:
        return CrewInfo(
            name=self.name,
            description=self.crew.description,
            tasks=self.crew.tasks,
            inputs={k: as_sent(v) for k, v in self.inputs.items() if not v.get("readOnly")},
            any_input=bool(self.crew.before_kickoff) or any(t.flow for t in self.tasks.values()),
        )


@dataclass(frozen=True)
class CompiledProject:
    """A project that has passed its checks. `root` is None for one defined in code."""

    root: Path | None
    settings: Settings
    crews: dict[str, Definition]
    functions: dict[str, Code]
    choices: Choices = field(default_factory=Choices)
    workdir: Path | None = None  # The current folder that its tools expect.
    knowledge: tuple[Path, ...] = ()
    version: str | None = None  # What a service has it as.

    @property
    def models(self) -> dict[str, ModelSpec]:
        """Those that a crew uses."""
        used = {name for crew in self.crews.values() for name in crew.models}
        used.update(fallbacks(self.settings.models, self.settings.routing.llm))
        if self.needs_governor and self.settings.memory.embedder:
            used.add(self.settings.memory.embedder)
        if self.routes_by_examples:
            used.update(self.settings.routing.embedders)
        return {name: each for name, each in self.settings.models.items() if name in used}

    @property
    def needs_governor(self) -> bool:
        return self.routes_by_examples or any(crew.needs_governor for crew in self.crews.values())

    @property
    def routes_by_examples(self) -> bool:
        routes = [each.crew.route for each in self.crews.values() if each.crew.route]
        return len(routes) > 1 and any(each.examples for each in routes)

    @property
    def secrets(self) -> list[str]:
        """The variables that the runtime itself has to find wherever it runs."""
        webhook = [self.settings.webhook.secret_env] if self.settings.webhook else []
        keys = [name for each in self.models.values() for name in each.variables]
        entries, toolsets = self.settings.tools.values(), self.settings.toolsets.values()
        texts = [text for each in toolsets for text in (*each.env.values(), *each.fixed.values())]
        texts += [text for each in self.models.values() for text in each.headers.values()]
        texts += filter(None, [self.settings.archive.index])
        for headers, auth in [(e.headers, e.auth) for e in entries] + [
            (t.headers, t.auth) for t in toolsets
        ]:
            texts += [*headers.values(), *(auth.templates.values() if auth else ())]
        return list(dict.fromkeys([*keys, *webhook, *variables(texts)]))

    @cached_property
    def routers(self) -> dict[Hashable, Definition]:
        """Where `router.py` keeps those that it has made."""
        return {}

    def only(self, crew: str) -> "CompiledProject":
        """The project with one crew, so that no other's models are started for it."""
        return replace(self, crews={crew: self.crews[crew]})

    def crew(self, name: str | None) -> Definition:
        return chosen(self.crews, name)


def chosen(crews: dict[str, T], name: str | None) -> T:
    if name is None and len(crews) == 1:
        return next(iter(crews.values()))
    if name is None:
        raise InvalidInput(f"Name the crew to run: {', '.join(crews)}.", "crew")
    if name not in crews:
        told = f"There is no crew {shorten(name, 100)!r}. {suggest(name, crews)}"
        raise InvalidInput(told, "crew")
    return crews[name]
