import asyncio

import pytest
from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai.types import Content, Part

from examples.stage.adk_model import ScriptedModel, use
from idempotency_sidecar import run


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
