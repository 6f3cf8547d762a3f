# /// script
# dependencies = ["crewai==1.15.30"]
# ///
"""A crew for each run, since one holds its run's state. The model's client is shared."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from rounds import GOAL, ROLES, TASK, URL, take_part


@tool
def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"


async def main():
    logging.disable(logging.WARNING)  # It would warn at each call of an unknown model.
    # It calls models from threads, and the default pool would allow six at a time.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1024))
    model = LLM(model="openai/mock", base_url=f"{URL}/v1", api_key="none")

    async def run(topic):
        agents = [Agent(role=r, goal=GOAL, backstory="", tools=[lookup], llm=model) for r in ROLES]
        tasks = [Task(description=TASK, expected_output="", agent=each) for each in agents]
        return (await Crew(agents=agents, tasks=tasks).akickoff({"topic": topic})).raw

    await take_part(run)


asyncio.run(main())
