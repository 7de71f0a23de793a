import asyncio
import json

import agents
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from .script import Chat


class Model(agents.Model):
    def __init__(self, chat):
        self.chat = chat

    def output(self, input):
        calls = self.chat.respond([item["output"] for item in input if item.get("type") == "function_call_output"])
        text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
        return [
            ResponseFunctionToolCall(
                type="function_call", call_id=call.id, name=call.tool, arguments=json.dumps(call.arguments)
            )
            for call in calls
        ] or [ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])]

    async def get_response(self, system_instructions, input, *args, **kwargs):
        return agents.ModelResponse(output=self.output(input), usage=agents.Usage(), response_id=None)

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        response = Response.model_construct(id="r", output=self.output(input), usage=None)
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response, sequence_number=0)


class Agent(Chat):
    def __init__(self, *tools, **settings):
        super().__init__(*tools)
        self.agent = agents.Agent(
            "clerk", model=Model(self), tools=[agents.function_tool(t, **settings) for t in tools]
        )

    def submit(self):
        self.result = asyncio.run(agents.Runner.run(self.agent, "Please."))


class Streamed(Agent):
    def submit(self):
        async def read():
            return [event async for event in agents.Runner.run_streamed(self.agent, "Please.").stream_events()]

        asyncio.run(read())
