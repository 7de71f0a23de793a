import asyncio
import json
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part, UserContent

from .script import Chat


class Model(BaseLlm):
    model: str = "scripted"
    chat: Any

    async def generate_content_async(self, llm_request, stream=False):
        results = []
        for part in (part for content in llm_request.contents for part in content.parts):
            if part.text == "Please.":
                results = []
            elif part.function_response:
                results.append(json.dumps(part.function_response.response))
        parts = [Part.from_function_call(name=call.tool, args=call.arguments) for call in self.chat.respond(results)]
        yield LlmResponse(content=Content(role="model", parts=parts or [Part(text="Done.")]))


class Agent(Chat):
    def __init__(self, *tools):
        super().__init__(*tools)
        self.use(self.agent("clerk"))

    def agent(self, name, **settings):
        return LlmAgent(name=name, model=Model(chat=self), tools=list(self.tools), **settings)

    def use(self, root):
        self.runner = InMemoryRunner(root)
        self.runner.auto_create_session = True

    def submit(self):
        async def read():
            async for event in self.runner.run_async(
                user_id="guest", session_id="chat", new_message=UserContent("Please.")
            ):
                if event.is_final_response() and not event.error_code and not self._script:
                    break  # as ADK's guides do

        asyncio.run(read())


class HandlingErrors(Agent):
    def agent(self, name, **settings):
        return super().agent(name, on_tool_error_callback=lambda error, **_: {"error": str(error)}, **settings)
