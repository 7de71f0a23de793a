"""Writes an article and publishes it. The first start dies between the publishing and its checkpoint."""

import os
import sys
from typing import TypedDict

import requests
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

model = FakeListChatModel(responses=["Agents retry."])
first_start = not os.path.exists("checkpoints.db")


class State(TypedDict, total=False):
    topic: str
    text: str
    article: str


def write(state: State) -> State:
    return {"text": model.invoke(f"Write about {state['topic']}.").text}


def publish(state: State) -> State:
    response = requests.post(f"{sys.argv[1]}/blog/articles", json={"text": state["text"]}, timeout=60)
    response.raise_for_status()
    if first_start:
        os._exit(9)
    return {"article": response.json()["id"]}


with SqliteSaver.from_conn_string("checkpoints.db") as saver:
    graph = StateGraph(State).add_sequence([write, publish]).add_edge(START, "write").compile(checkpointer=saver)
    config: RunnableConfig = {"configurable": {"thread_id": "article-1"}}
    graph.invoke(State(topic="retries") if first_start else None, config, durability="sync")
