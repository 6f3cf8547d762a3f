# /// script
# dependencies = ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"]
# ///
"""One graph of ten nodes, with a checkpoint in SQLite after each."""

import asyncio
import uuid
from typing import TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from rounds import FLOW_STEPS, take_part


class State(TypedDict):
    text: str


async def mark(state):
    return {"text": f"{state['text']}."}


async def main():
    steps = StateGraph(State).add_sequence([(f"step{n}", mark) for n in range(FLOW_STEPS)])
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = steps.add_edge(START, "step0").compile(checkpointer=saver)

        async def run(topic):
            thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
            return (await graph.ainvoke({"text": f"about {topic}"}, thread))["text"]

        await take_part(run)


asyncio.run(main())
