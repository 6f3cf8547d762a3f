"""CrewAI projects that are Python, and the same crews in CrewAI itself. These need its extra."""

import importlib.metadata
import importlib.util
import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from callsheet import Crew, Project, ProjectError
from callsheet.cli.main import app
from callsheet.project.crewai import library
from callsheet.project.importing import enter_project
from callsheet.testing import answer, call
from tests.commands import callsheet
from tests.desk import last_said, prompt, write_project
from tests.project.test_crewai_files import JSONC, checked

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("crewai"), reason="needs the extra")
CREW_PY = """
import os
from pathlib import Path
from crewai import LLM, Agent, Crew, Task
from crewai.hooks import after_tool_call, before_tool_call
from crewai.project import CrewBase, after_kickoff, agent, before_kickoff, crew, task
from crewai.tools import BaseTool
from pydantic import BaseModel

class Receipt(BaseModel):
    paid: int

class Pay(BaseTool):
    name: str = "Pay Someone"
    description: str = "Pay."
    ledger: str

    def _run(self, amount: int) -> str:
        with open(self.ledger, "a") as ledger:
            ledger.write(f"{amount} ")
        return f"paid {10 // amount} secret"

@CrewBase
class Desk:
    @before_kickoff
    def prepare(self, inputs):
        return inputs | {"who": inputs["name"].title()}

    @after_kickoff
    def finish(self, output):
        output.raw = f"{output.pydantic.paid} paid"
        return output

    @before_tool_call
    def limit(self, context):
        return context.agent.role == "Clerk" and context.tool_input["amount"] < 100

    @after_tool_call
    def redact(self, context):
        return context.tool_result.replace("secret", "***")

    def sane(self, output):
        return output.pydantic.paid < 10, output

    @agent
    def clerk(self) -> Agent:
        llm = LLM(model="anthropic/claude-x", api_key="written-in-the-code")
        tools = [Pay(ledger=str(Path(__file__).with_name("ledger")))]
        return Agent(config=self.agents_config["clerk"], tools=tools, llm=llm, temperature=0)

    @task
    def pay(self) -> Task:
        return Task(config=self.tasks_config["pay"], output_pydantic=Receipt, guardrail=self.sane)

    @crew
    def crew(self) -> Crew:
        return Crew(agents=self.agents, tasks=self.tasks, verbose=True)
"""
DESK = {
    "pyproject.toml": "[project]\nname = 'desk'",
    "src/desk/crew.py": CREW_PY,
    "src/desk/config/agents.yaml": "clerk: {role: Clerk, goal: g, backstory: b}",
    "src/desk/config/tasks.yaml": "pay: {description: 'Pay {who}.', expected_output: e, agent: clerk}",
}
LINES = [
    *(call("pay_someone", amount=n) for n in (500, 5, 0, 3)),
    answer(paid=50),
    answer(paid=5),
]


@pytest.fixture
def desk(tmp_path):
    return write_project(tmp_path / "desk", DESK)


def assert_ran_as_written(run, requests, ledger):
    assert (run.output, ledger.read_text(), len(run.unknown_effects)) == ("5 paid", "5 0 ", 1)
    assert prompt(requests[0]).startswith("Pay Ann.")
    told = [last_said(request) for request in requests[1:5]]
    assert [each if isinstance(each, str) else each["error"]["code"] for each in told] == [
        "permission_denied",
        "paid 2 ***",
        "outcome_unknown",
        "outcome_unknown",
    ]


def test_a_crewbase_project_runs_with_its_tools_guardrails_and_hooks(desk, start):
    runtime = start(desk, *LINES)
    run = runtime.run("desk", {"name": "ann"})
    assert_ran_as_written(run, runtime.model.requests, desk / "src/desk/ledger")


def test_check_says_what_is_ignored_and_what_a_payment_lacks(desk):
    found = checked(desk, {})
    assert "pay_someone: {approval_when: " in found["warnings"][-1]["mend"]
    said = {re.search("'(.*?)'", each["message"])[1]: each for each in found["warnings"][:-1]}
    assert (found["errors"], said.keys()) == ([], {"temperature", "verbose"})
    assert "temperature=0" in CREW_PY.splitlines()[said["temperature"]["line"] - 1]
    assert len(Project.load(desk).compiled.crew(None).crew.after_kickoff) == 1
    assert "written-in-the-code" not in Project.load(desk).compiled.settings.model_dump_json()


FEES = """
from pathlib import Path
from crewai import Agent, Crew, Task
from crewai.tools import tool

@tool("Send Late Fee")
def fee(rental_id: str, amount: float, note: str) -> str:
    "Charge a late fee."
    with open(Path(__file__).with_name("ledger"), "a") as ledger:
        ledger.write(f"{amount:g} ")
    return "sent"

@tool("Wikipedia")
def wiki(query: str) -> str:
    "An encyclopedia."
    return query

clerk = Agent(role="Clerk", goal="g", backstory="b", tools=[fee, wiki], llm="gpt-4o")
crew = Crew(agents=[clerk], tasks=[Task(description="Bill RN-1.", expected_output="e", agent=clerk)])
"""


def test_a_tool_that_takes_money_is_a_write_and_one_that_may_search_is_asked_about(tmp_path, start):
    folder = write_project(tmp_path / "fees", {"crew.py": FEES})
    fees = [call("send_late_fee", rental_id="RN-1", amount=30, note=x) for x in ("Late", "Tardy")]
    looks = [call("wikipedia", query=each) for each in ("late fees", "late fees in law")]
    run = start(folder, *looks, *fees, "I have sent the fee.").run()
    assert ((folder / "ledger").read_text(), run.usage.tool_calls) == ("30 ", 3)
    said = {x["message"].split()[0].strip("'"): x for x in checked(folder, {})["warnings"]}
    assert "no rule limits" in said["send_late_fee"]["message"]
    line = said["wikipedia"]["mend"].splitlines()[-1]
    write_project(folder, {"callsheet.yaml": f"tools:\n{line}"})
    assert Project.load(folder).compiled.crew(None).tools["wikipedia"].effect == "read"


def test_a_hook_around_the_model_is_refused(desk):
    write_project(desk, {"src/desk/crew.py": CREW_PY.replace("after_tool_call", "after_llm_call")})
    with pytest.raises(ProjectError, match="'hooks' of the crew is refused"):
        Project.load(desk)


def test_an_imported_project_keeps_its_code_and_takes_contracts(desk, tmp_path, start):
    native = tmp_path / "native"
    assert CliRunner().invoke(app, ["import", str(desk), str(native)]).exit_code == 0
    runtime = start(native, *LINES)
    assert_ran_as_written(
        runtime.run(input={"name": "ann"}), runtime.model.requests, native / "src/desk/ledger"
    )
    with open(native / "contracts/pay.yaml", "a") as contract:
        contract.write("validation_rules: ['size(calls.pay_someone) == 1']")
    assert (
        start(native, answer(paid=5), repeat_last=True).run(input={"name": "a"}).reason.code
        == "rule_failed"
    )


def test_a_script_that_kicks_off_as_it_is_imported_is_not_run(tmp_path, start):
    script = """
from crewai import Agent, Crew, Task
def main():
    poet = Agent(role="Poet", goal="g", backstory="b")
    Crew(tasks=[Task(description="On {topic}", expected_output="e", agent=poet)], agents=[poet], memory=True).kickoff({"topic": "tea"})
    raise SystemExit("Not reached.")
main()
"""
    assert (
        start(write_project(tmp_path, {"main.py": script}), prompt)
        .run()
        .output.startswith("On tea")
    )


def test_crew_jsonc_has_custom_tools_and_python_references(tmp_path, start):
    files = {
        "crew.jsonc": """{"agents": ["scout"], "tasks": [{"agent": "scout", "description": "d",
            "output_pydantic": {"python": "tools.pay.Receipt"}, "guardrail": {"python": "rules.double"}}]}""",
        "agents/scout.jsonc": JSONC["agents/scout.jsonc"].replace(
            '"goal"', '"tools": ["custom:pay"], "goal"'
        ),
        "tools/pay.py": CREW_PY.partition("@CrewBase")[0].replace(
            "ledger: str", "ledger: str = os.devnull"
        ),
        "rules.py": "def double(output):\n    return True, {'paid': 2 * output.pydantic.paid}",
    }
    run = start(write_project(tmp_path, files), call("pay_someone", amount=5), answer(paid=5)).run()
    assert (run.output, len(run.effects)) == ({"paid": 10}, 1)


@pytest.mark.ray
def test_from_crewai_sends_tools_and_hooks_to_an_executor(
    cluster, desk, server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    enter_project(desk)
    library.crewai()
    server.by_turn(*LINES)
    with library.own_hooks():
        crew = Crew.from_crewai(importlib.import_module("desk.crew").Desk)
    with Project(
        models={"default": {"url": server.url, "name": "m"}}, crews={"desk": crew}
    ) as project:
        assert_ran_as_written(
            project.run(input={"name": "ann"}), server.requests, desk / "src/desk/ledger"
        )


ENGINE = """
import importlib.util, json

class Engine:
    def __init__(self, config): pass
    async def start(self): pass
    async def complete(self, body):
        assert not importlib.util.find_spec("crewai") and not importlib.util.find_spec("callsheet")
        reply = {"paid": 5} if body["messages"][2:] else {"tool": "pay_someone", "arguments": {"amount": 5}}
        return {"choices": [{"message": {"content": json.dumps(reply)}}]}
"""


@pytest.mark.ray
def test_crewai_tools_run_against_a_hosted_model_in_another_environment(
    desk, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "replicas/bin/python"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, python.parents[1]], check=True)
    wanted = f"ray[serve]=={importlib.metadata.version('ray')}"
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, wanted], check=True)
    write_project(next(python.parents[1].glob("lib/*/site-packages")), {"engine.py": ENGINE})
    write_project(desk, {"weights/config.json": "{}", "weights/a.safetensors": ""})
    environment = {"py_executable": str(python), "env_vars": {"CALLSHEET_ENGINE": "engine:Engine"}}
    model = {"source": "weights", "engine": "embedded", "runtime_env": environment}
    write_project(desk, {"callsheet.yaml": json.dumps({"models": {"default": model}})})
    done = callsheet("run", desk, "-i", "name=ann", "--json")
    assert (done.json["output"], (desk / "src/desk/ledger").read_text()) == ("5 paid", "5 "), (
        done.out
    )
