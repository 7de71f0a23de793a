import asyncio
import json

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import FunctionCall
from autogen_core.models import ChatCompletionClient, CreateResult, FunctionExecutionResultMessage, RequestUsage

from .script import Chat


class Model(ChatCompletionClient):
    model_info = {"function_calling": True, "vision": False}
    capabilities = create_stream = close = actual_usage = total_usage = count_tokens = remaining_tokens = None

    def __init__(self, chat):
        self.chat = chat

    async def create(self, messages, **_):
        answers = [message for message in messages if isinstance(message, FunctionExecutionResultMessage)]
        calls = await self.chat.arespond([result.content for answer in answers for result in answer.content])
        content = [FunctionCall(call.id, json.dumps(call.arguments), call.tool) for call in calls]
        return CreateResult(finish_reason="stop", content=content or "Done.", usage=RequestUsage(0, 0), cached=False)


class Agent(Chat):
    def build(self, name="clerk", **settings):
        return AssistantAgent(name, Model(self), tools=list(self.tools), max_tool_iterations=20, **settings)

    async def ask(self):
        await self.build().run(task="Please.")

    def submit(self):
        asyncio.run(self.ask())


class Team(Agent):
    async def ask(self):
        await RoundRobinGroupChat([self.build()], max_turns=1).run(task="Please.")
