# /// script
# dependencies = ["aiohttp==3.14.5"]
# ///
"""The floor: the same requests, with no framework and nothing stored."""

import asyncio
import json

import aiohttp
from rounds import GOAL, ROLES, URL, prompt, take_part

SCHEMA = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
LOOKUP = {"name": "lookup", "description": "Look a topic up.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": LOOKUP}]


async def main():
    async def ask(messages):
        body = {"model": "mock", "messages": messages, "tools": TOOLS}
        async with session.post(f"{URL}/v1/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]

    async def run(topic):
        answers = []
        for role in ROLES:
            messages = [
                {"role": "system", "content": f"You are {role}. {GOAL}"},
                {"role": "user", "content": prompt(topic, answers)},
            ]
            while (reply := await ask(messages)).get("tool_calls"):
                call = reply["tool_calls"][0]
                result = f"about {json.loads(call['function']['arguments'])['topic']}"
                messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
            answers.append(reply["content"])
        return answers[-1]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await take_part(run)


asyncio.run(main())
