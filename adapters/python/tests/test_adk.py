import asyncio

import pytest
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai.types import Content, Part, UserContent

from examples.stage.adk_model import ScriptedModel, use
from idempotency_sidecar import RunIncomplete, run


@pytest.fixture
def buy(shop):
    def buy() -> str:
        """Buys tea."""
        return shop.post().text

    return buy


def talk(tools, script, turns=1):
    runner = InMemoryRunner(LlmAgent(name="clerk", model=ScriptedModel(replies=script), tools=tools))
    asyncio.run(runner.run_debug(["Tea, please."] * turns, session_id="visit", quiet=True))


def test_a_repeat_is_one_effect_in_a_turn_and_another_in_the_next(shop, buy):
    talk([buy], [use("buy"), use("buy"), Part(text="Done.")] * 2, turns=2)
    assert (shop.count(), len(shop.run("visit")["effects"])) == (2, 2)


def test_a_wait_for_confirmation_stays_open(shop, buy):
    def pay() -> str:
        """Pays."""
        return shop.post(item="bill").text

    with run("trip"):
        talk([buy, FunctionTool(pay, require_confirmation=True)], [use("buy"), use("pay"), Part(text="Waiting.")])
    assert (shop.run("trip")["state"], shop.count()) == ("open", 1)


@pytest.mark.parametrize(("events", "state"), [(0, "open"), (1, "open"), (3, "committed"), (9, "committed")])
def test_only_a_stream_that_was_read_to_its_end_commits(shop, buy, events, state):
    model = ScriptedModel(replies=[use("buy"), Part(text="Done.")])
    runner = InMemoryRunner(LlmAgent(name="clerk", model=model, tools=[buy]))

    async def main():
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="guest")
        async with run("trip") as saga:
            message = Content(role="user", parts=[Part(text="Tea, please.")])
            stream = runner.run_async(user_id="guest", session_id=session.id, new_message=message)
            for _ in range(events):
                await anext(stream, None)
        await stream.aclose()
        return saga.state

    assert asyncio.run(main()) == state


class Malformed(ScriptedModel):
    """It fails when its script has run out."""

    async def generate_content_async(self, llm_request, stream=False):
        if self.replies:
            yield LlmResponse(content=Content(role="model", parts=[self.replies.pop(0)]))
        else:
            yield LlmResponse(error_code="MALFORMED_FUNCTION_CALL")


def read_in_a_run(shop, root, stop_at_final):
    runner = InMemoryRunner(root)
    runner.auto_create_session = True

    async def main():
        async with run("trip"):
            shop.post("mails")
            async for event in runner.run_async(user_id="guest", session_id="visit", new_message=UserContent("Tea.")):
                if stop_at_final and event.is_final_response():
                    break

    asyncio.run(main())


def answering(name):
    return LlmAgent(name=name, model=ScriptedModel(replies=[Part(text="Done.")]))


def test_a_tool_that_raises_is_not_committed_by_a_reader_that_stops_at_the_error(shop, buy):
    def pay() -> str:
        """Pays."""
        raise ZeroDivisionError

    agent = LlmAgent(name="clerk", model=ScriptedModel(replies=[use("buy"), use("pay")]), tools=[buy, pay])
    with pytest.raises(RunIncomplete, match="ZeroDivisionError"):
        read_in_a_run(shop, agent, stop_at_final=True)
    assert (shop.run("trip")["state"], shop.count(), shop.count("mails")) == ("open", 1, 0)


@pytest.mark.parametrize("stop_at_final", [True, False])
@pytest.mark.parametrize("followed", [True, False])
def test_a_malformed_function_call_is_not_committed(shop, buy, stop_at_final, followed):
    agent = LlmAgent(name="clerk", model=Malformed(replies=[use("buy")]), tools=[buy])
    root = SequentialAgent(name="both", sub_agents=[agent, answering("second")]) if followed else agent
    with pytest.raises(RunIncomplete, match="MALFORMED_FUNCTION_CALL"):
        read_in_a_run(shop, root, stop_at_final)
    assert (shop.run("trip")["state"], shop.count(), shop.count("mails")) == ("open", 1, 0)


def test_a_sequence_commits_only_once_its_last_agent_has_ended(shop):
    def sequence():
        return SequentialAgent(name="both", sub_agents=[answering("first"), answering("second")])

    with pytest.raises(RunIncomplete, match="root agent"):
        read_in_a_run(shop, sequence(), stop_at_final=True)
    assert (shop.run("trip")["state"], shop.count("mails")) == ("open", 0)
    read_in_a_run(shop, sequence(), stop_at_final=False)
    assert (shop.run("trip")["state"], shop.count("mails")) == ("committed", 1)
