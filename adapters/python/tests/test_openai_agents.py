import asyncio

import pytest
from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool
from chats import on_openai
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from idempotency_sidecar import RunIncomplete, run
from idempotency_sidecar.openai_agents import with_step


class Scripted(Model):
    """Calls the named tools, one a turn."""

    def __init__(self, *tools):
        self.tools = list(tools)

    async def get_response(self, *args, **kwargs):
        if self.tools:
            id, name = f"call-{len(self.tools)}", self.tools.pop(0)
            item = ResponseFunctionToolCall(type="function_call", call_id=id, name=name, arguments="{}")
        else:
            text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
            item = ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text])
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def buying(shop, name, **settings):
    return with_step(function_tool(lambda: shop.post(item=name).text, name_override=name, **settings))


def test_with_step_names_the_agent_and_the_tool(shop):
    agent = Agent("clerk", model=Scripted("buy", "buy", "gift"), tools=[buying(shop, "buy"), buying(shop, "gift")])
    with run("trip") as saga:
        asyncio.run(Runner.run(agent, "Tea, please."))
    assert [e["step"] for e in shop.run("trip")["effects"]] == ["clerk/buy", "clerk/gift"]
    assert (saga.state, shop.count()) == ("committed", 2)


def test_a_wait_for_approval_stays_open_until_it_is_resumed(shop):
    tools = [buying(shop, "buy"), buying(shop, "gift", needs_approval=True)]
    agent = Agent("clerk", model=Scripted("buy", "gift"), tools=tools)
    with run("trip") as first:
        result = asyncio.run(Runner.run(agent, "Tea, please."))
    assert (first.state, shop.count()) == ("open", 1)
    state = result.to_state()
    state.approve(result.interruptions[0])
    with run("trip") as second:
        asyncio.run(Runner.run(agent, state))
    assert (second.state, shop.count()) == ("committed", 2)


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
def test_a_stream_that_is_cancelled_after_its_first_tool_stays_open(shop, mode):
    def post(collection: str) -> str:
        """Adds to a collection."""
        return shop.post(collection).text

    class Cancelling(on_openai.Agent):
        def submit(self):
            async def read():
                result = Runner.run_streamed(self.agent, "Please.")
                async for event in result.stream_events():
                    if getattr(event, "name", None) == "tool_output":
                        result.cancel(mode)

            asyncio.run(read())
            self._script.clear()

    with pytest.raises(RunIncomplete, match="cancelled"), run("trip"):
        Cancelling(post).turn(*(("post", {"collection": each}) for each in ("mails", "orders", "leases")))
    assert (shop.run("trip")["state"], shop.count("mails")) == ("open", 0)


def test_a_stream_whose_error_was_caught_commits_only_after_another_try(shop):
    def outage():
        raise ConnectionError

    agent = on_openai.Streamed()
    with pytest.raises(RunIncomplete, match="ConnectionError"), run("trip"), pytest.raises(ConnectionError):
        agent.turn(outage)
    with run("trip") as saga:
        with pytest.raises(ConnectionError):
            agent.turn(outage)
        agent.turn()
    assert saga.state == "committed"
