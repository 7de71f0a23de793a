import asyncio
import warnings
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition

from .script import Chat

THREAD = {"configurable": {"thread_id": "chat"}}


class Model(BaseChatModel):
    chat: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        asked = max(number for number, message in enumerate(messages) if isinstance(message, HumanMessage))
        calls = self.chat.respond([message.text for message in messages[asked:] if isinstance(message, ToolMessage)])
        tool_calls = [{"name": call.tool, "args": call.arguments, "id": call.id} for call in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=tool_calls))])


class CreateAgent(Chat):
    def __init__(self, *tools, **options):
        super().__init__(*tools)
        options = {"checkpointer": InMemorySaver()} | options
        self.graph = self.build(Model(chat=self), [tool(function) for function in tools], **options)

    def build(self, model, tools, **options):
        return create_agent(model, tools, **options)

    def submit(self):
        self.graph.invoke({"messages": [HumanMessage("Please.")]}, THREAD)


class Async(CreateAgent):
    def submit(self):
        async def read():
            return [part async for part in self.graph.astream({"messages": "Please."}, THREAD, stream_mode="messages")]

        asyncio.run(read())


class Prebuilt(CreateAgent):
    def build(self, model, tools, **options):
        with warnings.catch_warnings(action="ignore"):  # it is deprecated, and widely used
            return create_react_agent(model, tools, **options)


class WithToolNode(CreateAgent):
    def tool_node(self, tools):
        return ToolNode(tools)

    def build(self, model, tools, **options):
        builder = StateGraph(MessagesState).add_node("tools", self.tool_node(tools))
        builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
        builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return builder.compile(**options)


class ByHand(WithToolNode):
    """The tool node of LangGraph's quickstart, which gives the tool no call id."""

    def tool_node(self, tools):
        named = {each.name: each for each in tools}

        def answer(call):
            return ToolMessage(str(named[call["name"]].invoke(call["args"])), tool_call_id=call["id"])

        return lambda state: {"messages": [answer(call) for call in state["messages"][-1].tool_calls]}


class Functional(CreateAgent):
    def build(self, model, tools, **options):
        named = {each.name: each for each in tools}

        @task
        def call_tool(call):
            return named[call["name"]].invoke(call)

        @entrypoint(**options)
        def agent(state):
            messages = list(state["messages"])
            while (response := model.invoke(messages)).tool_calls:
                messages += [response, *(future.result() for future in [call_tool(c) for c in response.tool_calls])]

        return agent


class HandlingErrors(WithToolNode):
    def tool_node(self, tools):
        return ToolNode(tools, handle_tool_errors=True)
