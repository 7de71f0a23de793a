"""Which executions of a LangGraph node are one scope. test_chat.py has the agent loops."""

import asyncio
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
import requests
from bank import NOTE, REWORDED, by_requests, by_stripe, refund_tool, refunding
from chats.on_langchain import THREAD, CreateAgent, Model
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from processes import KILLED, die, launch

from idempotency_sidecar import SidecarDown, run

RETRY = RetryPolicy(initial_interval=0.001, jitter=False)


class State(TypedDict, total=False):
    visits: int
    log: Annotated[list[str], operator.add]


def pay(state):
    by_stripe(5, NOTE)  # a new key each time, so a retry is replayed only if it is another attempt


def one_node(node, checkpointer=None, **settings):
    builder = StateGraph(State).add_node("node", node, **settings)
    return builder.add_edge(START, "node").compile(checkpointer=checkpointer)


def failing_once():
    errors = [ConnectionError()]

    def fail(state=None):
        if errors:
            raise errors.pop()

    return fail


def looping(after_write, checkpointer):
    """Visits a node three times, and then sends to another node twice."""

    def visit(state):
        pay(state)
        after_write(state["visits"] + 1)
        return {"visits": state["visits"] + 1}

    builder = StateGraph(State).add_node(visit).add_node(pay).add_edge(START, "visit")
    builder.add_conditional_edges("visit", lambda state: "visit" if state["visits"] < 3 else [Send("pay", {})] * 2)
    return builder.compile(checkpointer=checkpointer)


def loop_in_a_process(database, run_id, input, dies_at, options):
    with SqliteSaver.from_conn_string(database) if database else nullcontext() as saver:
        with run(run_id) if run_id else nullcontext():
            looping(lambda visit: visit == dies_at and die(), saver).invoke(input, THREAD, **options)


@pytest.mark.parametrize(
    ("saves", "run_id", "again", "options"),
    [
        (True, "job", None, {"durability": "sync"}),
        (True, None, None, {"durability": "sync"}),
        (True, "job", {"visits": 0}, {}),
        (True, None, {"visits": 0}, {"durability": "exit"}),
        (False, "job", {"visits": 0}, {}),
    ],
)
def test_three_visits_and_two_branches_are_five_across_a_kill(bank, tmp_path, saves, run_id, again, options):
    database = str(tmp_path / "checkpoints.db") if saves else None
    assert launch(loop_in_a_process, database, run_id, {"visits": 0}, 2, options) == KILLED
    assert len(bank.writes) == 2
    assert launch(loop_in_a_process, database, run_id, again, None, options) == 0
    assert len(bank.writes) == 5


def two_turns_in_a_process(database, resumes):
    with SqliteSaver.from_conn_string(database) as saver:
        if resumes:
            looping(lambda _: None, saver).invoke(None, THREAD)
        else:
            looping(lambda _: None, saver).invoke({"visits": 0}, THREAD)
            looping(lambda _: die(), saver).invoke({"visits": 0}, THREAD, durability="sync")


def test_a_resume_in_the_run_of_sidecar_run_keeps_its_turn(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("SIDECAR_RUN", "job")
    assert [launch(two_turns_in_a_process, str(tmp_path / "db"), resumes) for resumes in (False, True)] == [KILLED, 0]
    assert len(bank.writes) == 10


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_visits_are_counted_across_interrupts_and_update_state(bank, durability):
    graph = looping(lambda _: interrupt("Go on?"), InMemorySaver())
    graph.invoke({"visits": 0}, THREAD, durability=durability)
    graph.invoke(Command(resume=True), THREAD, durability=durability)
    graph.update_state(THREAD, {"log": ["edited"]})
    graph.invoke(None, THREAD, durability=durability)
    assert len(bank.writes) == 2
    for _ in range(2):
        graph.invoke(Command(resume=True), THREAD, durability=durability)
    assert len(bank.writes) == 5


@pytest.mark.parametrize("run_id", ["job", None])
def test_an_input_that_is_submitted_twice_at_once_is_one_effect(bank, run_id):
    both = threading.Barrier(2, timeout=60)
    graph = one_node(lambda state: [both.wait(), pay(state), both.wait()][1], InMemorySaver())

    def submit(_):
        with run(run_id) if run_id else nullcontext():
            graph.invoke({}, THREAD)

    with ThreadPoolExecutor() as pool:
        list(pool.map(submit, range(2)))
    assert len(bank.writes) == 1


def test_a_retried_parent_keeps_its_subgraphs_scopes(bank):
    inner, fail = one_node(pay), failing_once()
    one_node(lambda _: [inner.invoke({}), inner.invoke({}), fail()][2], retry_policy=RETRY).invoke({}, THREAD)
    assert len(bank.writes) == 2


def test_a_subgraph_in_a_nodes_own_thread_does_not_end_the_turn(bank):
    inner, fail = one_node(lambda _: None), failing_once()

    def node(state, config):
        pay(state)
        with ThreadPoolExecutor() as pool:
            fail(pool.submit(inner.invoke, {}, config).result())

    graph = one_node(node, InMemorySaver())
    with pytest.raises(ConnectionError):
        graph.invoke({}, THREAD)
    graph.invoke({}, THREAD)
    assert len(bank.writes) == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_retried_entrypoint_keeps_its_tasks_scopes(bank, kind):
    fail = failing_once()

    @task
    async def apay(state):
        await asyncio.to_thread(pay, state)

    @entrypoint(retry_policy=RETRY)
    def trip(_):
        fail([future.result() for future in [task(pay)({}) for _ in range(2)]])

    @entrypoint(retry_policy=RETRY)
    async def atrip(_):
        fail(await asyncio.gather(apay({}), apay({})))

    trip.invoke({}, THREAD) if kind == "sync" else asyncio.run(atrip.ainvoke({}, THREAD))
    assert len(bank.writes) == 2


def test_a_node_after_an_agent_keeps_its_scope_however_long_the_model_took(bank):
    chat, fail = CreateAgent(refund_tool(lambda *_: None)), failing_once()
    builder = StateGraph(MessagesState).add_node("agent", create_agent(Model(chat=chat), chat.tools))
    builder.add_node("pay", lambda state: fail(pay(state))).add_edge(START, "agent").add_edge("agent", "pay")
    chat.graph = builder.compile(checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        chat.turn(refunding())
    chat.turn(refunding(), refunding(30))
    assert len(bank.writes) == 1


def test_an_agent_in_a_loop_of_the_code_has_a_scope_for_each_visit(bank):
    chat, visits = CreateAgent(refund_tool(by_requests)), iter(["agent", END])
    builder = StateGraph(MessagesState).add_node("agent", create_agent(Model(chat=chat), chat.tools))
    chat.graph = builder.add_edge(START, "agent").add_conditional_edges("agent", lambda _: next(visits)).compile()
    chat.turn(refunding(), refunding(), [], refunding(), refunding())
    assert len(bank.writes) == 2


def test_agents_that_hand_off_to_each_other_are_one_scope(bank):
    def hand_off(to: str, runtime: ToolRuntime) -> Command:
        """Hands the chat to another agent."""
        messages = [*runtime.state["messages"], ToolMessage("Over.", tool_call_id=runtime.tool_call_id)]
        return Command(goto=to, graph=Command.PARENT, update={"messages": messages})

    chat, builder = CreateAgent(refund_tool(by_requests), hand_off), StateGraph(MessagesState)
    for name in ("alice", "bob"):
        builder.add_node(name, create_agent(Model(chat=chat), chat.tools))
    chat.graph = builder.add_edge(START, "alice").compile(checkpointer=InMemorySaver())
    chat.turn(refunding(), ("hand_off", {"to": "bob"}), refunding(), ("hand_off", {"to": "alice"}), refunding())
    assert len(bank.writes) == 1


def test_on_off_on_ends_on_when_a_person_approves_each_call(bank):
    def switch(on: bool) -> str:
        """Switches the lamp."""
        return requests.patch(f"{bank.sidecar.url}/bank/things/lamp", json={"on": on}, timeout=60).text

    class Approved(CreateAgent):
        def submit(self):
            super().submit()
            while self.graph.get_state(THREAD).next:
                self.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)

    chat = Approved(switch, middleware=[HumanInTheLoopMiddleware({"switch": True})])
    chat.turn(*(("switch", {"on": on}) for on in (True, False, True)))
    assert bank.values("on") == [True, False, True]


def test_a_middlewares_retry_of_a_tool_is_another_attempt(bank):
    fail = failing_once()
    middleware = ToolRetryMiddleware(initial_delay=0, jitter=False)
    read = CreateAgent(refund_tool(lambda *args: fail(by_stripe(*args))), middleware=[middleware]).turn(refunding())
    assert read[0].startswith("Refunded.")
    assert len(bank.writes) == 1


def test_a_note_leaves_blocks_and_an_artifact_as_they_are(bank):
    @tool(response_format="content_and_artifact")
    def refund(note: str):
        """Refunds."""
        by_requests(5, note)
        return [{"type": "text", "text": "Refunded."}], {"amount": 5}

    with run("job"):
        calls = [
            {"type": "tool_call", "name": "refund", "args": {"note": n}, "id": "1"} for n in (NOTE, NOTE, REWORDED)
        ]
        first, replayed, refused = (refund.invoke(call) for call in calls)
    assert (replayed.content[:-1], replayed.artifact) == (first.content, first.artifact)
    assert "already" in replayed.content[-1]["text"]
    assert (refused.status, len(bank.writes)) == ("error", 1)


def test_a_step_of_the_callers_own_is_the_scope(bank):
    def node(state):
        for own in ("a", "b", "a"):
            requests.post(f"{bank.sidecar.url}/bank/refunds", json={}, headers={"sidecar-step": own}, timeout=60)

    for _ in range(2):
        one_node(node).invoke({}, THREAD)
    assert len(bank.writes) == 2


def test_a_graph_starts_while_the_sidecar_is_down_and_its_write_fails(bank):
    bank.sidecar.kill()
    assert one_node(lambda _: {"visits": 1}).invoke({}, THREAD)["visits"] == 1
    with pytest.raises(SidecarDown):
        one_node(lambda _: by_requests(5, NOTE)).invoke({}, THREAD)
    assert not bank.writes
