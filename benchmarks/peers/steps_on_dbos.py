# /// script
# dependencies = ["dbos==3.9.0"]
# ///
"""One workflow of ten steps. With `threads` they are plain functions, and else coroutines."""

import asyncio
import sys

from dbos import DBOS
from rounds import FLOW_STEPS, URL, take_part

DBOS(config={"name": "steps", "system_database_url": URL, "log_level": "WARNING"})


@DBOS.step()
def mark(text):
    return f"{text}."


@DBOS.workflow()
def flow(text):
    for _ in range(FLOW_STEPS):
        text = mark(text)
    return text


@DBOS.step()
async def async_mark(text):
    return f"{text}."


@DBOS.workflow()
async def async_flow(text):
    for _ in range(FLOW_STEPS):
        text = await async_mark(text)
    return text


async def run(topic):
    text = f"about {topic}"
    return await (asyncio.to_thread(flow, text) if "threads" in sys.argv else async_flow(text))


DBOS.launch()
asyncio.run(take_part(run))
