"""A flow of each shape. CrewAI and Callsheet both run this file as it is."""

import asyncio
import enum
import functools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from crewai import Agent, Crew, Task
from crewai.flow import Flow, and_, human_feedback, listen, or_, router, start
from crewai.project import CrewBase, after_kickoff, agent, before_kickoff, crew, task
from crewai.tools import tool
from pydantic import BaseModel

LOG = []


def did(name, *given):
    LOG.append((name, *map(repr, given)))
    return name


class Chain(Flow):
    @start()
    def first(self, crewai_trigger_payload=None):
        self.state["seen"] = [self.state["topic"], crewai_trigger_payload]
        self.state["spare"] = 1
        return did("first")

    @listen(first)
    async def second(self, before):
        del self.state["spare"]
        return did("second", before)

    @listen("second")
    def third(self):
        return [did("third", sorted(self.state), self.method_outputs), self.state["seen"]]


class Size(enum.Enum):
    BIG = "big"
    SMALL = "small"


class Line(BaseModel):
    price: Decimal
    size: Size = Size.SMALL


@dataclass(frozen=True)
class Stamp:
    day: date


class Basket(BaseModel):
    topic: str = ""
    lines: list[Line] = []
    tags: set[str] = set()
    other: object = None


class Typed(Flow[Basket]):
    def __init__(self):
        super().__init__()
        self.visits, self.cached = 0, functools.cache(str.upper)

    @start()
    def fill(self):
        self.state.lines.append(Line(price="0.10", size=Size.BIG))
        self.state.tags.add(self.cached(self.state.topic))
        self.state.other = {1: (b"\0", Counter("aab")), "$": float("inf")}
        self.visits += 1
        return Stamp(date(2025, 1, 2))

    @listen(fill)
    def total(self, stamp):
        did("total", stamp, self.state.lines, self.state.tags, self.state.other, self.visits)
        return str(self.state.lines[0].price * 3)


class Joins(Flow):
    @start()
    def left(self):
        self.state.setdefault("by", []).append("left")
        return did("left")

    @start()
    def right(self):
        self.state.setdefault("by", []).append("right")
        return did("right")

    @listen(or_(left, right))
    def either(self):
        return did("either")

    @listen(and_(or_("never", either), left, right))
    def both(self):
        return did("both", sorted(self.state["by"]))


class Routes(Flow):
    @start()
    def look(self):
        return did("look")

    @router(look)
    def size(self, found):
        did("size", found)
        return Size.BIG

    @router("big")
    def price(self, given):
        did("price", given)
        return "dear"

    @router(look)
    def silent(self):
        did("silent")

    @listen("small")
    def wrap(self):
        return did("wrap")

    @listen("big")
    def crate(self, given):
        return did("crate", given)

    @listen("dear")
    def insure(self, given):
        return did("insure", given)


class Loops(Flow):
    @start("retry")
    def draft(self):
        self.state["round"] = self.state.get("round", 0) + 1
        return did("draft", self.state["round"])

    @listen(or_(draft, "polish"))
    def edit(self, given):
        self.state["edits"] = self.state.get("edits", 0) + 1
        return did("edit", given)

    @router(edit)
    def judge(self):
        return ["retry", "polish", "retry", "polish", "good"][self.state["edits"] - 1]

    @listen("good")
    def publish(self):
        return did("publish", self.state["round"], self.state["edits"])


class Race(Flow):
    @start()
    def begin(self):
        return did("begin")

    @listen(begin)
    def broken(self):
        raise ValueError(did("broken"))

    @listen(begin)
    def sound(self):
        return did("sound")

    @listen(or_(broken, sound))
    def use(self, given):
        return did("use", given)


class Feedback(Flow):
    @start()
    @human_feedback(message="Any notes?")
    def outline(self):
        return did("outline")

    @listen(or_(outline, "revise"))
    @human_feedback(message="Good?", emit=["approved", "revise"], llm="openai/gpt-4o")
    def write(self, notes):
        return did("write", notes.output, notes.feedback, notes.outcome)

    @listen("approved")
    def send(self, verdict):
        to, copy = input("To whom?"), self.ask("And a copy?")
        return did(
            "send", verdict.output, to, copy, [h.outcome for h in self.human_feedback_history]
        )


@tool("Look Up")
def look_up(topic: str) -> str:
    """Look a topic up."""
    return did("look_up", topic)


class Note(BaseModel):
    text: str


@CrewBase
class Research:
    @before_kickoff
    def shout(self, inputs):
        return inputs | {"loud": inputs["topic"].upper()}

    @after_kickoff
    def count(self, output):
        did("after", len(output.tasks_output))
        return output

    @agent
    def helper(self):
        return Agent(config=self.agents_config["helper"], tools=[look_up])

    @task
    def gather(self):
        return Task(config=self.tasks_config["gather"])

    @task
    def condense(self):
        return Task(config=self.tasks_config["condense"], output_pydantic=Note)

    @crew
    def crew(self):
        return Crew(agents=self.agents, tasks=self.tasks)


class Declared(Flow):
    @start()
    def research(self):
        did("before")
        result = Research().crew().kickoff(inputs={"topic": self.state["topic"]})
        did("after it", result.pydantic, result["text"], result.tasks_output[0].raw)
        return result

    @listen(research)
    def keep(self, result):
        return did("keep", result.to_dict(), result.json_dict)


def writer():
    return Agent(role="Writer", goal="Write.", backstory="Old hand.")


def one_task(name):
    by = writer()
    job = Task(description=f"TASK-{name} {{n}}", expected_output="Text", agent=by)
    return Crew(agents=[by], tasks=[job])


class Inline(Flow):
    @start()
    def write(self):
        self.state["drafts"] = drafts = []
        by = Agent(role=f"{self.state['topic']} critic", goal="g", backstory="b", tools=[look_up])
        for number in range(2):
            job = Task(description=f"TASK-d{number} after {drafts}", expected_output="e", agent=by)
            drafts.append(Crew(agents=[by], tasks=[job]).kickoff().raw)
        return did("write", self.state["drafts"])

    @listen(write)
    def alone(self):
        return (
            writer()
            .kickoff(f"TASK-lone TYPED {self.state['drafts']}", response_format=Note)
            .pydantic
        )


class Together(Flow):
    @start()
    async def gathered(self):
        async def one(name):
            result = await one_task(name).kickoff_async({"n": 1})
            self.state[name] = result.raw

        await asyncio.gather(one("x"), one("y"))
        return did("gathered", self.state["x"], self.state["y"])

    @listen(gathered)
    def pooled(self):
        with ThreadPoolExecutor(2) as pool:
            return did("pooled", *pool.map(lambda name: one_task(name).kickoff({"n": 2}).raw, "uv"))

    @listen(pooled)
    def listed(self):
        return [each.raw for each in one_task("w").kickoff_for_each([{"n": 3}, {"n": 4}])]
