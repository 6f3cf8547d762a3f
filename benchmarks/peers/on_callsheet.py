"""Callsheet's caller: one request for each run, to a `callsheet serve` with its defaults."""

import asyncio
import os

import aiohttp
from rounds import URL, take_part


async def main():
    async def run(topic):
        body = {"crew": "brief", "input": {"topic": topic}}
        async with session.post(f"{URL}/v1/runs?wait=600", json=body) as response:
            ended = await response.json()
        assert ended.get("status") == "completed", ended
        return ended["output"]

    headers = {"Authorization": f"Bearer {os.environ['CALLSHEET_API_KEY']}"}
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        await take_part(run)


asyncio.run(main())
