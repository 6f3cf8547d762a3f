"""The ways in which people lay a CrewAI project out. It runs whole, or `check` says what is lost."""

import importlib
import os

import cloudpickle
import pytest
from typer.testing import CliRunner

from callsheet import Crew, Project
from callsheet.cli.main import app
from callsheet.project.crewai import library
from callsheet.project.importing import enter_project
from callsheet.testing import call
from tests.desk import last_said, prompt, write_project
from tests.project.test_crewai_files import JSONC, PAIR, checked
from tests.project.test_crewai_python import pytestmark  # noqa: F401

HEAD = '''
import os
from crewai import Agent, Crew, Task
from crewai.hooks import before_tool_call, register_before_tool_call_hook
from crewai.project import CrewBase, agent, before_kickoff, crew, task
from crewai.tools import tool

@tool("Send Mail")
def mail(to: str) -> str:
    """Send a mail."""
    return f"sent to {to}"

def parts(text, role="Clerk", tools=(mail,), **more):
    clerk = Agent(role=role, goal="g", backstory="b", tools=list(tools), **more)
    return {"agents": [clerk], "tasks": [Task(description=text, expected_output="e", agent=clerk)]}
'''
PLAIN = HEAD + "crew = Crew(**parts('On {topic}'))\n"
SEND = call("send_mail", to="ann")


def said(found, kind, words):
    return [(each["file"], each["line"]) for each in found[kind] if words in each["message"]]


def line_of(text, words):
    return next(n for n, line in enumerate(text.splitlines(), 1) if words in line)


@pytest.mark.parametrize(
    "files",
    [
        {"app/crew.py": PLAIN} | {f"config/{name}": text for name, text in PAIR.items()},
        {"README.md": "", "backend/pyproject.toml": "", "backend/src/a/crew.py": PLAIN},
        {"main.py": "", "x/src/a/crew.py": "import a.b\n" + PLAIN, "x/src/a/b.py": ""},
        {"main.py": "", "email/v1.2/go.py": "open('own.txt')\n" + PLAIN, "email/v1.2/own.txt": ""},
        {"main.py": "", "json/go.py": PLAIN, "test_it.py": PLAIN + "raise SystemExit"},
        {"crew.py": PLAIN.replace("Crew, Task", "Crew as Team, Task").replace("Crew(", "Team(")},
        {"crew.py": PLAIN, "crew.json": "[1]"},
        {"a.py": HEAD + "def make(): return Crew(**parts('On {topic}')), 1"},
        {"a.py": HEAD + "def make(topic): return Crew(**parts(f'On {topic}'))"},
        {
            "a.py": HEAD
            + "async def go(x='tea'): await Crew(**parts('On {topic}')).akickoff({'topic': x})"
        },
        {"a.py": HEAD + "topic = input('What? ')\nCrew(**parts('On ' + topic)).kickoff()"},
        {
            "a.py": HEAD
            + "if __name__ == '__main__':\n  Crew(**parts('On {topic}')).kickoff({'topic': 1})"
        },
        {
            "a.py": HEAD
            + "class A:\n  def __init__(self, topic): self.c = Crew(**parts('On ' + topic))"
        },
        {
            "a.py": HEAD
            + "def join(agents: list[Agent], tasks): return Crew(agents=agents, tasks=tasks)",
            "b.py": "from a import *\ndef go(topic: str): join(**parts(f'On {topic}')).kickoff()",
        },
    ],
)
def test_a_crew_runs_with_its_tools_wherever_it_is_built(tmp_path, start, files):
    runtime = start(write_project(tmp_path, files), SEND, "Done.")
    run = runtime.run(input={"x" if "akickoff" in str(files) else "topic": "coffee"})
    assert (run.output, [each.result for each in run.effects]) == ("Done.", ["sent to ann"])
    assert prompt(runtime.model.requests[0]).startswith("On coffee")


DESK = (
    HEAD
    + """
from pydantic import BaseModel

class Trip(BaseModel):
    cities: list[str]

@CrewBase
class Desk:
    def __init__(self, name: str, days: int, model="gpt-4o"):
        self.name, self.days, self.model = name, days, model

    @before_kickoff
    def sign(self, inputs):
        return inputs | {"by": self.name.upper()}

    @agent
    def clerk(self):
        return Agent(role="Clerk", goal="g", backstory="b", llm=self.model)

    @task
    def plan(self):
        length = "long" if self.days > 7 else "short"
        return Task(description=f"A {length} trip for {self.name.title()}, by {{by}}.", expected_output="e",
                    agent=self.clerk(), output_file=f"out/{self.name.replace(' ', '_')}.md")

    @crew
    def planning(self):
        return Crew(agents=self.agents, tasks=self.tasks)

    @crew
    def booking(self, trip: Trip):
        return Crew(**parts("Book " + " and ".join(trip.cities)))
"""
)


@pytest.mark.parametrize("imported", [False, True])
def test_each_crew_method_is_a_crew_and_each_run_builds_it_from_its_inputs(
    tmp_path, start, imported
):
    folder = write_project(tmp_path / "in", {"crew.py": DESK})
    if imported:
        source, folder = folder, tmp_path / "out"
        assert CliRunner().invoke(app, ["import", str(source), str(folder)]).exit_code == 0
    crews = (found := checked(folder, {}))["crews"]
    assert imported or said(found, "warnings", "'model' keeps its default")
    assert {name: set(each["inputs"]) - {"by"} for name, each in crews.items()} == {
        "planning": {"name", "days"},
        "booking": {"name", "days", "trip"},
    }
    runtime = start(folder, prompt, repeat_last=True)
    run = runtime.run("planning", {"name": "ann {x}", "days": 9})
    assert run.output.startswith("A long trip for Ann {X}, by ANN {X}.")
    assert list(run.files) == ["out/ann_{x}.md"]
    run = runtime.run("booking", {"name": "a", "days": 1, "trip": {"cities": ["Rome", "Oslo"]}})
    assert run.output.startswith("Book Rome and Oslo")
    assert "'days' is missing" in runtime.run("planning", {"name": "a"}).reason.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "return Crew(**parts('t', tools=[tool('Mail')(documented(lambda: x))]))",
            "change 'tools'",
        ),
        (
            "return Crew(**parts('t', guardrail=lambda out: (x in out.raw, out)))",
            "change 'guardrail'",
        ),
        ("return Crew(**parts('t', llm=x))", "change 'llm'"),
        ("os.environ['OWN_KEY'] = x; return Crew(**parts('t'))", "change 'environment'"),
        ("os.remove('keep.txt'); return Crew(**parts(x))", "removes a file"),
        ("open('keep.txt', 'w'); return Crew(**parts(x))", "writes a file"),
        ("os.system('true'); return Crew(**parts(x))", "runs a program"),
        ("parts('t')['agents'][0].llm.call(x); return Crew(**parts(x))", "calls a model"),
    ],
)
def test_what_cannot_be_built_from_samples_is_refused_and_changes_nothing(
    tmp_path, monkeypatch, body, words
):
    monkeypatch.setenv("OWN_KEY", "real")
    code = HEAD + f"def documented(f):\n  f.__doc__ = 'd'; return f\ndef make(x):\n  {body}"
    found = checked(tmp_path, {"a.py": code, "keep.txt": "kept"})
    assert said(found, "errors", words) == [("a.py", line_of(code, body))], found
    assert ((tmp_path / "keep.txt").read_text(), os.environ["OWN_KEY"]) == ("kept", "real")


def test_a_project_keeps_its_own_code_when_another_is_loaded(tmp_path, start):
    code = HEAD + "def make(x): return Crew(**parts('%s ' + x))"
    first, _ = (
        Project.load(write_project(tmp_path / n, {"a.py": code % n})) for n in ("one", "two")
    )
    assert start(first, prompt).run(input={"x": "tea"}).output.startswith("one tea")


def test_an_object_made_with_arguments_can_travel_to_an_executor(tmp_path, start):
    library.crewai()
    enter_project(write_project(tmp_path, {"desks.py": DESK}))
    desk = importlib.import_module("desks").Desk("ann", 3)
    with pytest.raises(TypeError, match="planning, booking"):
        Crew.from_crewai(desk)
    project = Project(crews={"main": Crew.from_crewai(desk.planning)})
    functions = project.compiled.functions
    functions.update(cloudpickle.loads(cloudpickle.dumps(functions)))
    assert start(project, prompt).run().output.startswith("A short trip for Ann, by ANN.")


def test_code_execution_is_named_since_it_differs(tmp_path):
    files = PAIR | {"agents.yaml": PAIR["agents.yaml"] + "  allow_code_execution: true"}
    assert said(checked(tmp_path, files), "warnings", "'run_python'") == [("agents.yaml", 6)]


def test_an_input_that_would_change_the_tools_fails_its_run(tmp_path, start):
    code = HEAD + "def make(who): return Crew(**parts(who, tools=[] if who == 'guest' else [mail]))"
    runtime = start(write_project(tmp_path, {"a.py": code}), "Done.")
    assert runtime.run(input={"who": "staff"}).output == "Done."
    assert "changes the crew's 'tools'" in runtime.run(input={"who": "guest"}).reason.message


def test_arguments_that_make_a_tool_are_taken_from_the_code_that_passes_them(tmp_path, start):
    code = """
def make(office):
    @tool("Send Mail")
    def send(to: str) -> str:
        "Send."
        return f"from {office}"
    return Crew(**parts("t", tools=[send]))
"""
    files = {
        "a.py": HEAD + code,
        "main.py": "import a\nif __name__ == '__main__': a.make('Oslo').kickoff()",
    }
    assert (
        start(write_project(tmp_path, files), SEND, "Done.").run().effects[0].result == "from Oslo"
    )


def test_two_folders_keep_their_own_modules_of_one_name(tmp_path, start):
    code = HEAD + "from words import TEXT\n%s = Crew(**parts(TEXT))"
    files = {"README.md": ""}
    for name in ("one", "two"):
        files |= {f"{name}/go.py": code % name, f"{name}/words.py": f"TEXT = 'Say {name}'"}
    runtime = start(write_project(tmp_path, files), prompt)
    assert [runtime.run(name).output[:7] for name in ("one", "two")] == ["Say one", "Say two"]


def test_each_crew_has_its_own_hooks_and_those_of_any_module(tmp_path, start):
    code = """
@CrewBase
class Open:
    @crew
    def crew(self): return Crew(**parts("t"))

@CrewBase
class Shut:
    @before_tool_call(agents=["Guard"])
    def no(self, context): return False
    @crew
    def crew(self): return Crew(**parts("t", role="Guard"))
"""
    hook = (
        HEAD + "@before_tool_call\ndef not_bob(context): return context.tool_input['to'] != 'bob'"
    )
    folder = write_project(tmp_path, {"crew.py": HEAD + code, "guards.py": hook})
    runtime = start(folder, call("send_mail", to="bob"), SEND, "Done.")
    assert [each.result for each in runtime.run("open").effects] == ["sent to ann"]
    assert last_said(runtime.model.requests[1])["error"]["code"] == "permission_denied"
    assert runtime.run("shut").effects == []


def test_a_tools_own_run_method_is_not_passed_over(tmp_path, start):
    code = """
from crewai.tools import BaseTool
class Mail(BaseTool):
    name: str = "Send Mail"
    description: str = "Send."
    def run(self, to): return "held back"
    def _run(self, to: str): return "sent"
crew = Crew(**parts("t", tools=[Mail()]))
"""
    run = start(write_project(tmp_path, {"a.py": HEAD + code}), SEND, "Done.").run()
    assert run.effects[0].result == "held back"


MAIL_TOOL = {"tools/post.py": HEAD}
APPROVALS = [
    {"a.py": HEAD + "crew = Crew(**parts('t', tools_requiring_approval=['Send Mail']))"},
    {"a.py": HEAD + "crew = Crew(**parts('t'), tools_requiring_approval=[mail])"},
    {"a.py": HEAD + "crew = Crew(**parts('t', config={'tools_requiring_approval': 'mail'}))"},
    MAIL_TOOL
    | {
        "pyproject.toml": "[tool.crewai]\ntype = 'crew'\ndefinition = 'team/it.jsonc'",
        "team/it.jsonc": '{"agents": ["a"], "tasks": [{"agent": "a", "description": "d", "type": "task"}]}',
        "team/agents/a.jsonc": '{"role": "A", "goal": "g", "tools": ["custom:post"], "settings": {"tools_requiring_approval": ["custom:post"]}}',
    },
]


@pytest.mark.parametrize("files", APPROVALS)
def test_a_tool_that_requires_approval_waits_for_it(tmp_path, start, files):
    runtime = start(write_project(tmp_path, files), SEND, "Done.")
    run = runtime.run()
    assert (run.waiting.kind, run.effects) == ("approval", [])
    assert runtime.resume(run.id, "approve", run.waiting.id).effects[0].result == "sent to ann"


@pytest.mark.parametrize(
    ("name", "code", "kind", "words"),
    [
        (
            "crew.py",
            "x = Crew(**parts('t'), tools_requiring_approval=['mial'])",
            "errors",
            "no tool",
        ),
        ("crew.py", "x = Crew(**parts('t'), require_confirmation=True)", "errors", "guard nothing"),
        (
            "b.py",
            "def main(): register_before_tool_call_hook(lambda c: False)",
            "errors",
            "hook is refused",
        ),
        (
            "crew.py",
            "x = Crew(**parts('t')); before_tool_call(lambda c: c.request_human_input('?'))",
            "errors",
            "'request_human_input'",
        ),
        (
            "crew.py",
            "x = type('Own', (Crew,), {'_prepare_tools': lambda *a: []})(**parts('t'))",
            "errors",
            "'type'",
        ),
        ("crew.py", "def never(): return 0 and Crew(**parts('t'))", "warnings", "left out"),
        ("b.py", "x = Crew(**parts(1 / 0))", "warnings", "ZeroDivisionError"),
        ("b.py", "def main(): print(crew.kickoff().raw)", "warnings", "around this kickoff"),
        ("b.py", "class Log(BaseEventListener): pass", "warnings", "listener 'Log'"),
        ("b.py", "class Steps(Flow[dict]): pass", "warnings", "flow 'Steps'"),
    ],
)
def test_what_is_not_carried_over_is_named_and_a_lost_guard_is_refused(
    tmp_path, name, code, kind, words
):
    files = {"crew.py": PLAIN} | {name: (PLAIN if name == "crew.py" else HEAD) + code}
    found = checked(tmp_path, files)
    assert (name, line_of(files[name], code)) in said(found, kind, words), found
    assert bool(found["errors"]) == (kind == "errors")


def test_a_scripts_second_crew_that_needs_the_firsts_answer_is_named(tmp_path):
    code = HEAD + "a = Crew(**parts('t')).kickoff()\nCrew(**parts(a.raw)).kickoff()"
    found = checked(tmp_path, {"main.py": code})
    assert said(found, "warnings", "left out") == [("main.py", line_of(code, "a.raw"))]


def test_crews_beside_the_files_that_are_read_are_named(tmp_path):
    others = {
        "a.py": PLAIN,
        "b.ipynb": "from crewai import Crew; Crew()",
        "c/pyproject.toml": "",
        "c/a.py": PLAIN,
    }
    found = checked(tmp_path, JSONC | others)
    assert {file for file, _ in said(found, "warnings", "not read")} == {"a.py", "b.ipynb", "c"}


def test_a_project_that_is_one_agent_answers_a_message(tmp_path, start):
    files = {
        "pyproject.toml": "[tool.crewai]\ntype = 'agent'",
        "agent.py": HEAD + "agent = parts('t')['agents'][0]",
    }
    run = start(Project.load(write_project(tmp_path, files)), SEND, "Done.").run(
        input={"message": "Hi"}
    )
    assert run.effects[0].result == "sent to ann"
