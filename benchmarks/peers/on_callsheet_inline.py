"""Callsheet in its caller's process, with its defaults: a local Redis that syncs every write."""

import asyncio

from rounds import take_part

from callsheet import Project


async def main():
    async def run(topic):
        ended = await project.arun("brief", {"topic": topic})
        assert ended.status == "completed", ended
        return ended.output

    async with Project.load(".") as project:
        await take_part(run)


asyncio.run(main())
