import asyncio
import json

import ag2
from ag2.events import ModelMessage, ModelResponse, TextInput, ToolCallEvent, ToolCallsEvent, ToolResultsEvent

from .script import Chat


def text(result):
    return "\n".join(part.content if isinstance(part, TextInput) else json.dumps(part.data) for part in result.parts)


class Model:
    """It is its own config."""

    def __init__(self, chat):
        self.chat = chat

    def create(self):
        return self

    async def __call__(self, messages, context, **_):
        answers = [message for message in messages if isinstance(message, ToolResultsEvent)]
        calls = await self.chat.arespond([text(event.result) for answer in answers for event in answer.results])
        if not calls:
            return ModelResponse(ModelMessage("Done."))
        events = [ToolCallEvent(id=call.id, name=call.tool, arguments=json.dumps(call.arguments)) for call in calls]
        return ModelResponse(tool_calls=ToolCallsEvent(events))


class Agent(Chat):
    def __init__(self, *tools):
        super().__init__(*tools)
        self.agent = ag2.Agent("clerk", config=Model(self), tools=tools)

    async def ask(self):
        await self.agent.ask("Please.")

    def submit(self):
        asyncio.run(self.ask())
