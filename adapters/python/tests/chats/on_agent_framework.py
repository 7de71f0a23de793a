import asyncio

import agent_framework
from agent_framework import (
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
)

from .script import Chat


class Model(FunctionInvocationLayer, BaseChatClient):
    def __init__(self, chat):
        super().__init__()
        self.chat = chat

    async def contents(self, messages):
        results = [content for message in messages for content in message.contents if content.type == "function_result"]
        assert all(result.result == "\n".join(item.text for item in result.items) for result in results)
        calls = await self.chat.arespond([result.result for result in results])
        contents = [Content.from_function_call(call.id, call.tool, arguments=call.arguments) for call in calls]
        return contents or [Content.from_text("Done.")]

    def _inner_get_response(self, *, messages, stream, **_):
        async def whole():
            return ChatResponse(messages=[Message("assistant", await self.contents(messages))])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=await self.contents(messages))

        return self._build_response_stream(updates()) if stream else whole()


class Agent(Chat):
    def __init__(self, *tools):
        super().__init__(*tools)
        self.agent = agent_framework.Agent(client=Model(self), name="clerk", tools=list(tools))

    async def ask(self):
        await self.agent.run("Please.")

    def submit(self):
        asyncio.run(self.ask())


class Streamed(Agent):
    async def ask(self):
        async for _ in self.agent.run("Please.", stream=True):
            pass


class Workflow(Agent):
    async def ask(self):
        await WorkflowBuilder(start_executor=self.agent).build().run("Please.")
