# /// script
# dependencies = ["pydantic-ai-slim[openai]==2.85.0", "openai[aiohttp]"]
# ///
"""An agent for each role, made once and called in turn."""

import asyncio

from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rounds import GOAL, ROLES, URL, prompt, take_part


async def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"


async def main():
    client = AsyncOpenAI(base_url=f"{URL}/v1", api_key="none", http_client=DefaultAioHttpClient())
    model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=client))
    agents = [Agent(model, instructions=f"You are {r}. {GOAL}", tools=[lookup]) for r in ROLES]

    async def run(topic):
        answers = []
        for agent in agents:
            answers.append((await agent.run(prompt(topic, answers))).output)
        return answers[-1]

    await take_part(run)


asyncio.run(main())
