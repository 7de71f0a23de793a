import asyncio
import json

import pydantic_ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from .script import Chat


class Agent(Chat):
    capabilities = ()

    def __init__(self, *tools, **settings):
        super().__init__(*tools)
        model = FunctionModel(self.whole, stream_function=self.pieces)
        self.agent = pydantic_ai.Agent(model, name="clerk", tools=tools, capabilities=self.capabilities, **settings)

    async def calls(self, messages):
        parts = [part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
        return await self.arespond([part.model_response_str() for part in parts])

    async def whole(self, messages, _):
        return ModelResponse([ToolCallPart(*call) for call in await self.calls(messages)] or [TextPart("Done.")])

    async def pieces(self, messages, _):
        calls = await self.calls(messages)
        deltas = [DeltaToolCall(call.tool, json.dumps(call.arguments), tool_call_id=call.id) for call in calls]
        yield dict(enumerate(deltas)) or "Done."

    async def ask(self):
        await self.agent.run("Please.")

    def submit(self):
        asyncio.run(self.ask())


class Streamed(Agent):
    async def ask(self):
        async with self.agent.run_stream("Please.") as stream:
            await stream.get_output()


class Apology(AbstractCapability):
    async def on_tool_execute_error(self, ctx, **_):
        return "It failed."


class HandlingErrors(Agent):
    capabilities = (Apology(),)
