import json
from typing import Any

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from examples.stage.crew_model import finish, use

from .script import Chat


class NativeModel(BaseLLM):
    chat: Any

    def supports_function_calling(self):
        return True

    def call(self, messages, *args, **kwargs):
        calls = self.chat.respond([message["content"] for message in messages if message["role"] == "tool"])
        functions = [(call.id, {"name": call.tool, "arguments": json.dumps(call.arguments)}) for call in calls]
        return [{"id": id, "type": "function", "function": function} for id, function in functions] or "Done."


class TextModel(BaseLLM):
    """A model with no function calling, which makes one call in each response."""

    chat: Any

    def call(self, messages, *args, **kwargs):
        own = [message["content"] for message in messages if message["role"] == "assistant"]
        calls = self.chat.respond([text.partition("Observation: ")[2] for text in own if "Observation: " in text])
        # CrewAI drops an argument that the tool does not have, but then does not see that the call is a repeat.
        return use(calls[0].tool, **calls[0].arguments, thought=calls[0].id) if calls else finish("Done.")


class Native(Chat):
    model = NativeModel

    def agent(self, role="Clerk", **settings):
        llm, tools = self.model(model="scripted", chat=self), [tool(function) for function in self.tools]
        return Agent(role=role, goal="Help", backstory="A clerk.", llm=llm, tools=tools, max_retry_limit=0, **settings)

    def submit(self):
        agent = self.agent()
        Crew(agents=[agent], tasks=[Task(description="Please.", expected_output="A reply.", agent=agent)]).kickoff()


class Text(Native):
    model = TextModel
