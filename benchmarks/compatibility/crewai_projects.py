"""CrewAI projects in the layouts that the older manual lists, run with a scripted model."""

import os
import runpy
from pathlib import Path

from callsheet import Crew, Project
from callsheet.testing import Runtime, ScriptedModel, call
from tests.desk import write_project

from .examples import MODELS, blocks
from .service import command

TOOLS = '''
from crewai import Agent, Crew, Task
from crewai.tools import tool

@tool("look_up")
def look_up(order_id: str) -> str:
    """Fetch an order."""
    return "It cost 600."

@tool("send_refund")
def send_refund(order_id: str, amount: int) -> str:
    """Pay a refund."""
    if order_id == "ORD-2":
        raise ConnectionError("The reply was lost.")
    return "Paid."
'''
CREW_BASE = """
from crewai.project import CrewBase, after_kickoff, agent, before_kickoff, crew, task

@CrewBase
class Desk:
    @before_kickoff
    def prepare(self, inputs):
        return {"order_id": inputs["order_id"].upper()}

    @after_kickoff
    def sign(self, output):
        output.raw += " The desk"
        return output

    @agent
    def clerk(self) -> Agent:
        return Agent(config=self.agents_config["clerk"], tools=[look_up, send_refund])

    @task
    def refund(self) -> Task:
        return Task(config=self.tasks_config["refund"])

    @crew
    def crew(self) -> Crew:
        return Crew(agents=self.agents, tasks=self.tasks)
"""
PLAIN = """
clerk = Agent(role="Clerk", goal="Refund", backstory="None", tools=[look_up, send_refund])
refund = Task(description="Refund {order_id}.", expected_output="A line", agent=clerk)
crew = Crew(agents=[clerk], tasks=[refund])
"""
FLOW = """
from crewai.flow.flow import Flow, start
from crew import Desk

class Refunds(Flow):
    @start()
    def refund(self):
        return Desk().crew().kickoff(inputs={"order_id": "ORD-1"})

if __name__ == "__main__":
    Refunds().kickoff()
"""
DESK = {
    "crew.py": TOOLS + CREW_BASE,
    "config/agents.yaml": "clerk: {role: Clerk, goal: Refund, backstory: None}",
    "config/tasks.yaml": (
        "refund: {description: 'Refund {order_id}.', expected_output: A line, agent: clerk}"
    ),
}
LAYOUTS = {
    "class": DESK,
    "plain": {"crew.py": TOOLS + PLAIN},
    "script": {"main.py": TOOLS + PLAIN + 'crew.kickoff(inputs={"order_id": "ORD-1"})'},
    "flow": DESK | {"main.py": FLOW},
}


def clerk(order_id="ORD-1", amount=5):
    paying = call("send_refund", order_id=order_id, amount=amount)
    return ScriptedModel(call("look_up", order_id=order_id), paying, "That is all.")


def crewai_projects(manual):
    os.environ.update(
        OPENAI_API_KEY="none",
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_TRACING_ENABLED="false",
        OTEL_SDK_DISABLED="true",
    )
    order = {"order_id": "ORD-1"}
    for name, files in LAYOUTS.items():
        folder = write_project(Path(f"crewai-{name}").resolve(), files)
        yield f"{name} check", command("check", folder)
        with Runtime(folder, clerk()) as runtime:
            named = "desk" if name == "flow" else None
            yield name, runtime.run(named, {} if name == "script" else order)

    desk = Path("crewai-class").resolve()
    with Runtime(desk, clerk("ORD-2")) as runtime:
        yield "a write that raises", runtime.run(input={"order_id": "ord-2"})
    yield "import", command("import", desk, "crewai-imported")
    with Runtime(Path("crewai-imported").resolve(), clerk()) as runtime:
        yield "imported", runtime.run(input=order)
    write_project(desk, {"callsheet.yaml": blocks(manual, "crewai.md", "yaml")[0]})
    with Runtime(desk, clerk(amount=600)) as runtime:
        yield "with settings", (run := runtime.run(input=order))
        yield "approved", runtime.resume(run.id, "approve", run.waiting.id)

    crew = Crew.from_crewai(runpy.run_path("crewai-plain/crew.py")["crew"])
    with Runtime(Project(models=MODELS, crews={"main": crew}), clerk()) as runtime:
        yield "from_crewai", runtime.run(input=order)
