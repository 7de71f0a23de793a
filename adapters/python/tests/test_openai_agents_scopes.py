"""Handoffs and resumes in the OpenAI Agents SDK. test_chat.py has the agent loop."""

import asyncio

import agents
from bank import by_requests, refund_tool, refunding
from chats.on_openai import Agent
from processes import launch

from idempotency_sidecar import current, run


def test_a_handoff_and_an_agent_as_a_tool_are_one_scope(bank):
    chat = Agent(refund_tool(by_requests))
    chat.agent.handoffs = [chat.agent.clone(name="bob", handoffs=[])]
    chat.agent.tools = [*chat.agent.tools, chat.agent.clone(name="aide", handoffs=[]).as_tool("ask", "Asks.")]
    with run("job"):
        chat.turn(refunding(), ("ask", {"input": "Refund."}), refunding(), [], ("transfer_to_bob", {}), refunding())
    assert len(bank.writes) == 1


def test_the_program_gets_the_tools_own_result_and_a_tool_has_no_step(bank):
    def refund() -> dict:
        """Refunds."""
        by_requests(5, "")
        return {"step": current().step}

    chat = Agent(refund)
    read = chat.turn(("refund", {}), ("refund", {}))
    assert "already" in read[1]
    assert [item.output for item in chat.result.new_items if hasattr(item, "output")] == [{"step": None}] * 2


def approve_in_a_process(saved, resumes):
    chat = Agent(refund_tool(by_requests))
    chat.agent.tools.append(agents.function_tool(lambda: "Closed.", name_override="close", needs_approval=True))

    async def approve():
        state = await agents.RunState.from_string(chat.agent, saved.read_text())
        state.approve(state.get_interruptions()[0])
        await agents.Runner.run(chat.agent, state)

    if resumes:
        chat.submit = lambda: asyncio.run(approve())
        chat.turn(refunding(30), refunding())
    else:
        chat.turn(refunding())
        chat.turn(refunding(30), ("close", {}))
        saved.write_text(chat.result.to_state().to_string())


def test_a_resume_in_another_process_keeps_its_turn(bank, tmp_path):
    assert [launch(approve_in_a_process, tmp_path / "state", resumes) for resumes in (False, True)] == [0, 0]
    assert bank.values("amount") == [5, 30, 5]
