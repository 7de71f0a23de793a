"""How a run ends on AutoGen, AG2, Agent Framework and Pydantic AI. test_chat.py has their retries."""

import asyncio
import json
from contextlib import aclosing, suppress

import ag2
import agent_framework
import chats
import pydantic_ai
import pytest
from ag2.events import ToolResultEvent, ToolResultsEvent
from ag2.events.alert import HaltEvent
from ag2.tools.final.client_tool import ClientTool
from autogen_agentchat.conditions import ExternalTermination, HandoffTermination, TextMentionTermination
from autogen_agentchat.messages import HandoffMessage
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_core import SingleThreadedAgentRuntime
from bank import send
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import ModelMessagesTypeAdapter

from idempotency_sidecar import RunIncomplete, run

loops = pytest.mark.parametrize("name", chats.FRAMEWORKS + chats.VARIANTS)
ORDERING = ("order", {"item": "tea"})


def ordering(name, shop):
    def order(item: str) -> dict:
        """Orders an item."""
        return shop.post(item=item).json()

    return chats.load(name)(order)


def outage():
    raise ConnectionError("The model's provider is down.")


@loops
def test_a_failure_is_undone(shop, name):
    during = []
    with pytest.raises(Exception, match="provider is down"), run("job") as job:
        ordering(name, shop).turn(ORDERING, lambda: during.append(shop.count()), outage)
    assert (job.state, during, shop.count()) == ("undone", [1], 0)


@loops
def test_a_cancellation_that_the_block_catches_is_not_committed_until_a_retry_succeeds(shop, name):
    chat = ordering(name, shop)

    async def cancelled():
        async def cancel():
            task.cancel()
            await asyncio.sleep(0.05)

        chat.expect(ORDERING, cancel)
        task = asyncio.create_task(chat.ask())
        with suppress(asyncio.CancelledError):
            await task

    with pytest.raises(RunIncomplete, match="was cancelled"), run("job"):
        asyncio.run(cancelled())
    with run("job") as job:
        asyncio.run(cancelled())
        chat.turn(ORDERING)
    assert (job.state, shop.count()) == ("committed", 1)


@pytest.mark.parametrize("name", chats.FRAMEWORKS[1:])  # AutoGen makes a repr() of it
def test_an_object_gets_its_note_as_a_field(shop, name):
    with run("job"):
        first, second = map(json.loads, ordering(name, shop).turn(ORDERING, ORDERING))
    assert second.pop("sidecar_note") and second == first


async def read_until(stream, is_enough):
    async for _ in stream:
        if is_enough():
            return


@pytest.mark.parametrize("name", ["on_autogen.Agent", "on_agent_framework.Agent", "on_pydantic_ai.Agent"])
def test_a_stream_that_is_not_read_to_its_end_leaves_the_run_open(shop, name):
    chat = ordering(name, shop)

    async def main():
        if "autogen" in name:
            async with aclosing(chat.build().run_stream(task="Please.")) as stream:
                return await read_until(stream, shop.count)
        is_iterated = "pydantic" in name
        async with chat.agent.iter("Please.") if is_iterated else chat.agent.run("Please.", stream=True) as stream:
            await read_until(stream, shop.count)

    chat.expect(ORDERING, ("order", {"item": "milk"}))
    with run("job") as job:
        asyncio.run(main())
    assert (job.state, shop.count()) == ("open", 1)
    assert "not read to its end" in job.left_open


def switch(on: bool) -> str:
    """Switches the lamp."""
    return str(send("PATCH", "things/lamp", on=on).status_code)


def unlock(on: bool) -> str:
    """Switches the lamp, if a person agrees."""
    return switch(on)


ON, OFF, UNLOCKING = ("switch", {"on": True}), ("switch", {"on": False}), ("unlock", {"on": True})


# Each of these is a generator that pauses after "on, off", and goes on with "on". It saves its state in between.


async def pydantic_ai_approval(streamed=False):
    tools = switch, pydantic_ai.Tool(unlock, requires_approval=True)
    chat = chats.load("on_pydantic_ai.Agent")(*tools, output_type=[str, pydantic_ai.DeferredToolRequests])
    chat.expect(ON, OFF, UNLOCKING)
    if streamed:
        async with chat.agent.run_stream("Please.") as result:
            requests, saved = await result.get_output(), result.all_messages_json()
    else:
        result = await chat.agent.run("Please.")
        requests, saved = result.output, result.all_messages_json()
    yield
    history = ModelMessagesTypeAdapter.validate_json(saved)
    await chat.agent.run(message_history=history, deferred_tool_results=requests.build_results(approve_all=True))
    yield


def pydantic_ai_streamed_approval():
    return pydantic_ai_approval(streamed=True)


def needing_approval():
    chat = chats.load("on_agent_framework.Agent")(switch, agent_framework.tool(unlock, approval_mode="always_require"))
    chat.expect(ON, OFF, UNLOCKING)
    return chat.agent


async def agent_framework_approval(streamed=False):
    agent = needing_approval()
    session = agent.create_session()
    work = agent.run("Please.", session=session, stream=streamed)
    [request] = (await (work.get_final_response() if streamed else work)).user_input_requests
    yield
    session = agent_framework.AgentSession.from_dict(json.loads(json.dumps(session.to_dict())))
    await agent.run(agent_framework.Message("user", [request.to_function_approval_response(True)]), session=session)
    yield


def agent_framework_streamed_approval():
    return agent_framework_approval(streamed=True)


async def agent_framework_workflow():
    workflow = agent_framework.WorkflowBuilder(start_executor=needing_approval()).build()
    [event] = (await workflow.run("Please.")).get_request_info_events()
    yield
    await workflow.run(responses={event.request_id: event.data.to_function_approval_response(True)})
    yield


async def autogen_handoff():
    chat = chats.load("on_autogen.Agent")(switch)

    def team():
        members = [chat.build(handoffs=["cashier"]), chat.build("cashier", handoffs=["user"])]
        return Swarm(members, termination_condition=HandoffTermination("user") | TextMentionTermination("Done."))

    chat.expect(ON, ("transfer_to_cashier", {}), OFF, ("transfer_to_user", {}), ON)
    first, second = team(), team()
    await first.run(task="Please.")
    yield
    await second.load_state(json.loads(json.dumps(await first.save_state())))
    await second.run(task=HandoffMessage(source="user", target="cashier", content="Yes."))
    yield


async def ag2_client_tool():
    confirm = ClientTool({"type": "function", "function": {"name": "confirm", "parameters": {"type": "object"}}})
    chat = chats.load("on_ag2.Agent")(switch, confirm)
    chat.expect(ON, OFF, ("confirm", {}), ON)
    reply = await chat.agent.ask("Please.")
    [call] = reply.response.tool_calls.calls
    yield
    history = [type(event).from_dict(event.to_dict()) for event in await reply.history.get_events()]
    await chat.agent.resume(*history, ToolResultsEvent([ToolResultEvent.from_call(call, "Yes.")]))
    yield


pauses = pytest.mark.parametrize(
    "pausing",
    [
        pydantic_ai_approval,
        pydantic_ai_streamed_approval,
        agent_framework_approval,
        agent_framework_streamed_approval,
        agent_framework_workflow,
        autogen_handoff,
        ag2_client_tool,
    ],
)


@pauses
def test_a_pause_leaves_the_run_open_and_the_resumed_call_is_sent(bank, pausing):
    async def main():
        work = pausing()
        async with run("job") as job:
            await anext(work)
        assert (bank.state("job"), bank.values("on")) == ("open", [True, False]) and job.left_open
        async with run("job"):
            await anext(work)

    asyncio.run(main())
    assert (bank.state("job"), bank.values("on")) == ("committed", [True, False, True])


@pauses
def test_a_pause_that_is_answered_in_its_block_commits(bank, pausing):
    async def main():
        async with run("job"):
            await read_until(pausing(), lambda: False)

    asyncio.run(main())
    assert (bank.state("job"), bank.values("on")) == ("committed", [True, False, True])


def test_a_pause_inside_another_agents_stream_leaves_the_run_open(bank):
    async def main():
        async with chats.load("on_pydantic_ai.Agent")().agent.run_stream("Please.") as stream:
            await stream.get_output()
            await anext(pydantic_ai_approval())

    with run("job"):
        asyncio.run(main())
    assert (bank.state("job"), bank.values("on")) == ("open", [True, False])


def test_pydantic_ais_own_cancellation_leaves_the_run_open(shop):
    chat, token = ordering("on_pydantic_ai.Agent", shop), pydantic_ai.CancellationToken()
    chat.expect(ORDERING, token.cancel, ORDERING)
    with pytest.raises(RunCancelled), run("job") as job:
        asyncio.run(chat.agent.run("Please.", cancellation_token=token))
    assert (job.state, shop.count()) == ("open", 1)
    with pytest.raises(RunIncomplete, match="was cancelled"), run("job"), suppress(RunCancelled):
        asyncio.run(chat.agent.run("Please.", cancellation_token=token))


def test_an_autogen_team_that_is_stopped_from_outside_is_not_committed(shop):
    chat, stop = ordering("on_autogen.Agent", shop), ExternalTermination()
    chat.expect(ORDERING, stop.set)
    with pytest.raises(RunIncomplete, match="External termination"), run("job"):
        asyncio.run(RoundRobinGroupChat([chat.build()], termination_condition=stop).run(task="Please."))
    assert (shop.run("job")["state"], shop.count()) == ("open", 1)


def test_an_autogen_team_on_a_runtime_that_started_earlier_is_in_its_callers_run(shop):
    chat = ordering("on_autogen.Agent", shop)

    async def main():
        runtime = SingleThreadedAgentRuntime()
        runtime.start()
        async with run("job") as job:
            await RoundRobinGroupChat([chat.build()], max_turns=1, runtime=runtime).run(task="Please.")
            assert shop.count() == 1
            job.abort()
        await runtime.stop()

    chat.expect(ORDERING, ORDERING)
    asyncio.run(main())
    assert shop.count() == 0


def test_an_ag2_agent_that_is_halted_is_not_committed(shop):
    async def halt(context: ag2.Context) -> str:
        """Raises the alarm."""
        await context.send(HaltEvent(reason="Over budget.", source="budget"))
        return "Halted."

    with pytest.raises(RunIncomplete, match="was halted"), run("job"):
        chats.load("on_ag2.Agent")(halt).turn(("halt", {}))
