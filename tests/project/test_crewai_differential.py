"""The same crews in real CrewAI and in Callsheet, against one scripted server."""

import json
import re

import pytest

from callsheet import Crew, Project
from callsheet.project.crewai import library
from callsheet.testing import Reply, call
from tests.models.test_url_models import OverHttp
from tests.project.test_crewai_python import pytestmark  # noqa: F401


def respond(body):
    """A task is known by its TASK-x. The answer names the task, and what it has heard of."""
    text, turns = json.dumps(body["messages"]), [m for m in body["messages"] if m["role"] == "tool"]
    if "RULE-" in text:
        verdict = {"valid": "OUT-" in text, "feedback": None}
        return Reply(content=json.dumps(verdict))
    name = re.findall(r"TASK-(\w+)", text)[-1]
    offered = [each["function"]["name"] for each in body.get("tools", ())]
    if not turns and "delegate_work_to_coworker" in offered:
        return call(
            "delegate_work_to_coworker", task=f"TASK-{name}_part", context="", coworker="helper\n"
        )
    if not turns and offered:
        return call(offered[0], topic=name)
    if "TYPED" in text:
        return Reply(content=json.dumps({"text": f"OUT-{name}"}))
    return Reply(content=f"OUT-{name}{'!' * ('SHOUT' in text)}")


def observed(requests):
    """In order of first appearance, each task and the outputs that it was given to begin with."""
    seen = {}
    for text in (json.dumps(body["messages"]) for body in requests):
        if "RULE-" not in text:
            seen.setdefault(re.findall(r"TASK-(\w+)", text)[-1], re.findall(r"OUT-\w+", text))
    return list(seen.items())


def build(shape, url, calls):
    crewai = library.crewai()
    from crewai.tasks.conditional_task import ConditionalTask
    from crewai.tools import tool
    from pydantic import BaseModel

    class Typed(BaseModel):
        text: str

    @tool("Look Up")
    def look_up(topic: str) -> str:
        """Look a topic up."""
        calls.append(topic)
        return f"about {topic}"

    llm = crewai.LLM(model="openai/gpt-4o", base_url=url, api_key="not-a-real-key")

    def agent(role, **more):
        return crewai.Agent(
            role=role, goal="Work on {topic}", backstory="Old hand.", llm=llm, **more
        )

    def task(name, by, kind=crewai.Task, words="", **more):
        return kind(
            description=f"TASK-{name} {{topic}} {words}", expected_output="Text", agent=by, **more
        )

    def shout(output):
        return (True, output.raw.lower()) if output.raw.endswith("!") else (False, "SHOUT")

    helper, writer, options = agent("Helper", tools=[look_up]), agent("Writer"), {}
    first = task("a", helper)
    match shape:
        case "sequential":
            tasks = [first, task("b", writer), task("c", writer, tools=[look_up])]
        case "context":
            tasks = [first, task("b", writer, context=[]), task("c", writer, context=[first])]
        case "async":
            side = [
                task("b", writer, async_execution=True),
                task("c", agent("Other"), async_execution=True, context=[first]),
            ]
            tasks = [first, *side, task("d", writer)]
        case "conditional":
            wanted = task(
                "b", writer, ConditionalTask, condition=lambda output: "OUT-a" in output.raw
            )
            tasks = [
                first,
                wanted,
                task("c", writer, ConditionalTask, condition=lambda output: "OUT-a" in output.raw),
            ]
        case "delegation":
            tasks = [first, task("b", agent("Lead", allow_delegation=True))]
        case "hierarchical":
            tasks, options = (
                [task("a", None), task("b", helper)],
                {"process": "hierarchical", "manager_llm": llm},
            )
        case "guardrail":
            tasks = [first, task("b", writer, guardrail=shout)]
        case "judged":
            tasks = [task("a", writer, guardrail="RULE-1")]
        case "typed":
            tasks = [task("a", writer, words="TYPED", output_pydantic=Typed)]
    agents = list(
        {id(each): each for each in [helper, writer, *(t.agent for t in tasks if t.agent)]}.values()
    )
    return crewai.Crew(agents=agents, tasks=tasks, **options)


@pytest.mark.parametrize(
    "shape",
    [
        "sequential",
        "context",
        "async",
        "conditional",
        "delegation",
        "hierarchical",
        "guardrail",
        "judged",
        "typed",
    ],
)
def test_a_crew_does_the_same_here_with_no_more_model_calls(
    shape, server, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    server.respond, their_calls, our_calls = respond, [], []
    result = build(shape, server.url, their_calls).kickoff({"topic": "tea"})
    theirs, server.requests = server.requests, []

    project = Project(crews={"main": Crew.from_crewai(build(shape, server.url, our_calls))})
    models = {name: OverHttp(spec) for name, spec in project.compiled.models.items()}
    run = start(project, model=models).run(input={"topic": "tea"})

    order = sorted if shape == "async" else list  # Tasks side by side start in any order.
    assert order(observed(server.requests)) == order(observed(theirs))
    assert (our_calls, run.output) == (their_calls, result.to_dict() or result.raw)
    assert len(server.requests) <= len(theirs)
