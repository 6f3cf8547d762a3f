# /// script
# dependencies = [
#     "langgraph==1.3.6",
#     "langgraph-checkpoint-sqlite==3.2.0",
#     "langchain-openai==1.8.11",
#     "openai[aiohttp]",
# ]
# ///
"""One flat graph, which costs less than an agent for each role. `durable` adds SQLite."""

import asyncio
import contextlib
import sys
import uuid
from typing import TypedDict

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from openai import DefaultAioHttpClient
from rounds import GOAL, ROLES, URL, prompt, take_part


class State(TypedDict):
    topic: str
    answers: list
    turns: list


@tool
async def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"


def graph_for(model):
    async def think(state):
        system = SystemMessage(f"You are {ROLES[len(state['answers'])]}. {GOAL}")
        task = HumanMessage(prompt(state["topic"], state["answers"]))
        reply = await model.ainvoke([system, task, *state["turns"]])
        if reply.tool_calls:
            return {"turns": [*state["turns"], reply]}
        return {"turns": [], "answers": [*state["answers"], reply.content]}

    async def act(state):
        results = [await lookup.ainvoke(call) for call in state["turns"][-1].tool_calls]
        return {"turns": state["turns"] + results}

    async def then(state):
        return "act" if state["turns"] else END if len(state["answers"]) == len(ROLES) else "think"

    graph = StateGraph(State).add_node(think).add_node(act)
    return (
        graph.add_edge(START, "think").add_edge("act", "think").add_conditional_edges("think", then)
    )


async def main():
    model = ChatOpenAI(
        model="mock", base_url=f"{URL}/v1", api_key="none", http_async_client=DefaultAioHttpClient()
    )
    stored = AsyncSqliteSaver.from_conn_string("checkpoints.db")
    async with stored if "durable" in sys.argv else contextlib.nullcontext() as saver:
        graph = graph_for(model.bind_tools([lookup])).compile(checkpointer=saver)

        async def run(topic):
            thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
            state = await graph.ainvoke({"topic": topic, "answers": [], "turns": []}, thread)
            return state["answers"][-1]

        await take_part(run)


asyncio.run(main())
