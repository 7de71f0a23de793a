"""Which executions of an ADK node or agent are one scope. test_chat.py has the agent loop."""

import asyncio
import warnings
from contextlib import nullcontext

import pytest
from bank import NOTE, by_requests, by_stripe, refund_tool, refunding
from chats.on_adk import Agent
from google.adk import Event, Workflow
from google.adk.agents import LoopAgent, SequentialAgent
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import START, RetryConfig, node
from google.genai.types import FunctionResponse, Part, UserContent
from processes import KILLED, die, launch

from idempotency_sidecar import run


def start(workflow):
    asyncio.run(InMemoryRunner(node=workflow).run_debug("Please.", session_id="chat", quiet=True))


def paying(name, then=lambda: None):
    def pay():
        by_stripe(5, NOTE)
        return then()

    return node(pay, name=name)


@pytest.mark.parametrize("pay", [by_requests, by_stripe])
@pytest.mark.parametrize("run_id", ["job", None])
def test_a_tool_node_that_raises_after_its_write_is_one_order(bank, pay, run_id):
    errors = [ConnectionError(), ConnectionError()]

    def buy() -> str:
        """Buys."""
        pay(5, NOTE)
        if errors:
            raise errors.pop()
        return "Bought."

    retry = RetryConfig(max_attempts=3, initial_delay=0.001, jitter=0)
    with run(run_id) if run_id else nullcontext():
        start(
            Workflow(
                name="shop",
                edges=[(START, node(lambda: {}, name="begin"), node(FunctionTool(buy), retry_config=retry))],
            )
        )
    assert (errors, len(bank.writes)) == ([], 1)


@pytest.mark.parametrize("run_id", ["job", None])
def test_function_nodes_in_two_workflows_make_three_writes(bank, run_id):
    with run(run_id) if run_id else nullcontext():
        start(Workflow(name="first", edges=[(START, paying("a"), paying("b"))]))
        start(Workflow(name="second", edges=[(START, paying("a"))]))
    assert len(bank.writes) == 3


def loop_in_a_process(run_id, *after_visits):
    after = iter(after_visits)
    visit = paying("visit", lambda: Event(route=next(after)()))
    with run(run_id) if run_id else nullcontext():
        start(Workflow(name="loop", edges=[(START, visit), (visit, {"again": visit, "done": paying("last")})]))


def again():
    return "again"


def done():
    return "done"


@pytest.mark.parametrize("run_id", ["job", None])
def test_each_visit_of_a_loop_is_one_write_across_a_kill(bank, run_id):
    assert launch(loop_in_a_process, run_id, again, die) == KILLED
    assert launch(loop_in_a_process, run_id, again, again, done) == 0
    assert len(bank.writes) == 4


def test_each_round_of_a_loop_agent_is_a_scope(bank):
    chat = Agent(refund_tool(by_requests))
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        chat.use(LoopAgent(name="rounds", sub_agents=[chat.agent("clerk")], max_iterations=2))
    chat.turn(refunding(), refunding(), [], refunding(), refunding())
    assert len(bank.writes) == 2


def test_the_first_agent_of_a_sequence_does_not_end_the_turn(bank):
    def outage():
        raise ConnectionError

    chat = Agent(refund_tool(by_requests))
    with warnings.catch_warnings(action="ignore"):
        chat.use(SequentialAgent(name="both", sub_agents=[chat.agent("first"), chat.agent("second")]))
    with pytest.raises(ConnectionError):
        chat.turn(refunding(), [], outage)
    for writes in (1, 2):
        chat.turn(refunding(), [], [])
        assert len(bank.writes) == writes


def test_agents_that_transfer_to_each_other_are_one_scope(bank):
    chat = Agent(refund_tool(by_requests))
    chat.use(chat.agent("alice", sub_agents=[chat.agent("bob")]))
    to_bob, to_alice = (("transfer_to_agent", {"agent_name": name}) for name in ("bob", "alice"))
    chat.turn(refunding(), to_bob, refunding(), to_alice, refunding())
    assert len(bank.writes) == 1


@pytest.mark.parametrize("how", ["AgentTool", "single_turn"])
def test_an_agent_that_a_model_calls_twice_is_one_scope(bank, how):
    chat = Agent(refund_tool(by_requests))
    if how == "AgentTool":
        boss = chat.agent("boss")
        boss.tools.append(AgentTool(chat.agent("clerk")))
    else:
        boss = chat.agent("boss", sub_agents=[chat.agent("clerk", mode="single_turn")])
    chat.use(boss)
    chat.turn(*[("clerk", {"request": "Refund."}), refunding(), []] * 2)
    assert len(bank.writes) == 1


def confirm_in_a_process(database, resumes):
    def close() -> str:
        """Closes the case."""
        return "Closed."

    chat = Agent(refund_tool(by_requests), FunctionTool(close, require_confirmation=True))
    sessions = SqliteSessionService(database)
    chat.runner = Runner(app_name="desk", agent=chat.runner.agent, session_service=sessions, auto_create_session=True)

    async def confirm():
        session = await sessions.get_session(app_name="desk", user_id="guest", session_id="chat")
        call = next(
            call for event in session.events if event.long_running_tool_ids for call in event.get_function_calls()
        )
        answer = Part(function_response=FunctionResponse(id=call.id, name=call.name, response={"confirmed": True}))
        return [
            e
            async for e in chat.runner.run_async(user_id="guest", session_id="chat", new_message=UserContent([answer]))
        ]

    if resumes:
        chat.submit = lambda: asyncio.run(confirm())
        chat.turn(refunding(30), refunding())
    else:
        chat.turn(refunding())
        chat.turn(refunding(30), ("close", {}))


def test_a_resume_in_the_run_of_sidecar_run_keeps_its_turn(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("SIDECAR_RUN", "job")
    assert [launch(confirm_in_a_process, str(tmp_path / "db"), resumes) for resumes in (False, True)] == [0, 0]
    assert bank.values("amount") == [5, 30, 5]
