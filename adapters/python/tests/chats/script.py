import inspect
import uuid
from typing import NamedTuple


class Call(NamedTuple):
    tool: str
    arguments: dict
    id: str


class Chat:
    """`tools` are plain functions. Subclasses have `submit`, which runs the agent on one message from the user."""

    def __init__(self, *tools):
        self.tools, self.read, self._script = tools, [], []

    def turn(self, *responses):
        """Runs one turn, and returns the tools' results as the model last read them.

        A response is a tool's name and arguments, a list of those, or a function to run in the model's place.
        """
        self.expect(*responses)
        self.submit()
        assert not self._script, "the agent stopped before its model did"
        return self.read

    def expect(self, *responses):
        """Sets the script, for a test that runs the agent itself."""
        self._script, self.read = list(responses), []

    async def arespond(self, results):
        """Also awaits an async function that is next in the script."""
        while self._script and inspect.iscoroutinefunction(self._script[0]):
            await self._script.pop(0)()
        return self.respond(results)

    def respond(self, results):
        """Returns the model's next tool calls. None are left for its final answer."""
        self.read = results
        while self._script and callable(self._script[0]):
            self._script.pop(0)()
        response = self._script.pop(0) if self._script else []
        calls = response if isinstance(response, list) else [response]
        return [Call(tool, arguments, f"call_{uuid.uuid4().hex}") for tool, arguments in calls]
