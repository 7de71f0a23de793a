"""The crash before a checkpoint is examples/publish, which integration/frameworks_test.go runs."""

import asyncio
import operator
from typing import Annotated, TypedDict

import httpx
import pytest
from bank import send
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from idempotency_sidecar import errors, run, step
from idempotency_sidecar.langgraph import auntil_approved, until_approved

THREAD = {"configurable": {"thread_id": "thread"}}


class State(TypedDict, total=False):
    visits: Annotated[int, operator.add]


def chain(*nodes, state=State, retry=None, **options):
    builder, previous = StateGraph(state), START
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", node, retry_policy=retry).add_edge(previous, f"n{number}")
        previous = f"n{number}"
    return builder.compile(checkpointer=InMemorySaver(), **options)


@pytest.fixture
def order(shop):
    def order(state):
        shop.post().raise_for_status()
        return {"visits": 1}

    return order


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, input: graph.invoke(input, THREAD, durability="sync")
    return lambda graph, input: asyncio.run(graph.ainvoke(input, THREAD, durability="sync"))


def ask(state):
    interrupt("Go on?")


def calling(*calls):
    tool_calls = [{"name": name, "args": {}, "id": f"call-{n}"} for n, name in enumerate(calls)]
    return {"messages": [AIMessage("", tool_calls=tool_calls)]}


def test_the_thread_is_the_run_and_a_retried_node_is_one_effect(shop, invoke):
    tries = []

    def flaky(state):
        tries.append(shop.post().headers["Sidecar-Outcome"])
        if len(tries) < 3:
            raise ConnectionError

    invoke(chain(flaky, retry=RetryPolicy(initial_interval=0.001, jitter=False)), {})
    assert (tries, shop.count()) == (["executed", "replayed", "replayed"], 1)
    assert len(shop.run("thread")["effects"]) == 1


def test_one_of_two_parallel_tool_calls_interrupts(shop):
    runs = []

    @tool
    def buy():
        """Buys."""
        runs.append("buy")
        return shop.post(item="tea").text

    @tool
    def buy_and_ask():
        """Buys, and asks."""
        runs.append("ask")
        return shop.post(item="cake").text + interrupt("Well?")

    graph = chain(ToolNode([buy, buy_and_ask]), state=MessagesState)
    with run("trip") as first:
        graph.invoke(calling("buy", "buy_and_ask"), THREAD)
    with run("trip") as second:
        graph.invoke(Command(resume="yes"), THREAD)
    assert sorted(runs) == ["ask", "ask", "buy", "buy"]
    assert (first.state, second.state, shop.count()) == ("open", "committed", 2)


def test_two_equal_tool_calls_are_one_effect(shop, invoke):
    @tool
    def buy():
        """Buys."""
        return shop.post().text

    invoke(chain(ToolNode([buy]), state=MessagesState), calling("buy", "buy"))
    assert shop.count() == 1


def test_a_loop_is_three_effects(shop, order, invoke):
    builder = StateGraph(State).add_node(order).add_edge(START, "order")
    builder.add_conditional_edges("order", lambda state: END if state["visits"] == 3 else "order")
    invoke(builder.compile(checkpointer=InMemorySaver()), {})
    assert shop.count() == 3


def test_two_async_nodes_are_two_effects(shop):
    async def order(state):
        async with httpx.AsyncClient() as client:
            await client.post(shop.url + "/orders", json={})

    asyncio.run(chain(order, order).ainvoke({}, THREAD))
    assert (shop.count(), len(shop.run("thread")["effects"])) == (2, 2)


def test_two_send_branches_are_two_effects_of_the_given_run(shop, order, invoke):
    builder = StateGraph(State).add_node(order).add_conditional_edges(START, lambda _: [Send("order", {})] * 2)
    with run("trip"), step("outer"):
        invoke(builder.compile(checkpointer=InMemorySaver()), {})
    assert shop.count() == 2
    assert [e["step"].endswith("/outer") for e in shop.run("trip")["effects"]] == [True, True]
    assert shop.run("thread")["code"] == "not-found"


def test_a_failed_graph_is_undone(shop, order, invoke):
    with pytest.raises(ZeroDivisionError), run("trip") as saga:
        invoke(chain(order, order, lambda _: 1 / 0), {})
    assert (saga.state, shop.count(), len(shop.run("trip")["effects"])) == ("undone", 0, 2)


@pytest.mark.parametrize("pause", ["returned", "breakpoint", "subgraph", "dropped stream", "raised"])
def test_a_pause_neither_commits_nor_aborts(shop, order, pause):
    if pause == "raised":

        def node(state):
            with run("trip"):
                order(state)
                ask(state)

        assert "__interrupt__" in chain(node).invoke({}, THREAD)
    else:
        with run("trip"):
            if pause == "breakpoint":
                chain(order, order, interrupt_before=["n1"]).invoke({}, THREAD)
            elif pause == "dropped stream":
                next(update for update in chain(order, ask).stream({}, THREAD) if "__interrupt__" in update)
            else:
                chain(order, chain(ask) if pause == "subgraph" else ask).invoke({}, THREAD)
    assert (shop.run("trip")["state"], shop.count()) == ("open", 1)


def test_a_graph_that_is_resumed_in_the_same_block_commits(shop, order):
    graph = chain(order, ask)
    with run("trip") as saga:
        graph.invoke({}, THREAD)
        graph.invoke(Command(resume=True), THREAD)
    assert (saga.state, shop.count()) == ("committed", 1)


def test_a_denial_is_raised_and_undoes_the_run(shop, order):
    graph = chain(order, lambda _: until_approved(lambda: shop.post("coupons")) and None)
    with run("trip"):
        pause = graph.invoke({}, THREAD)["__interrupt__"][0]
    with run("trip"):
        assert "__interrupt__" in graph.invoke(Command(resume="approved, really"), THREAD)
    shop.sidecar.command("effects", "deny", pause.value["effect"], "--reason", "Too much.")
    with pytest.raises(errors.ApprovalDenied), run("trip") as saga:
        graph.invoke(None, THREAD)
    assert (saga.state, shop.count(), shop.count("coupons")) == ("undone", 0, 0)


def test_an_async_approval(shop):
    async def issue(state):
        async with httpx.AsyncClient() as client:
            await auntil_approved(lambda: client.post(shop.url + "/coupons", json={}))

    graph = chain(issue)
    pause = asyncio.run(graph.ainvoke({}, THREAD))["__interrupt__"][0]
    assert shop.count("coupons") == 0
    shop.sidecar.command("effects", "approve", pause.value["effect"], "--reason", "Fine.")
    asyncio.run(graph.ainvoke(None, THREAD))
    assert shop.count("coupons") == 1


@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
def test_a_stream_that_was_never_begun_commits_nothing(shop, order, method):
    with run("trip") as saga:
        shop.post("mails")
        getattr(chain(order), method)({}, THREAD)
    assert (saga.state, shop.count("mails")) == ("open", 0)


@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
def test_a_stream_that_was_read_commits(shop, order, method):
    async def read(stream):
        return [part async for part in stream]

    with run("trip") as saga:
        stream = getattr(chain(chain(order)), method)({}, THREAD)
        assert list(stream) if method == "stream" else asyncio.run(read(stream))
    assert (saga.state, shop.count()) == ("committed", 1)


def test_the_functional_api(shop):
    @task
    def buy():
        return shop.post().text

    @entrypoint(checkpointer=InMemorySaver())
    def trip(_):
        shop.post(item="cake")
        return [future.result() for future in (buy(), buy())], interrupt("Well?"), buy().result()

    with run("trip") as first:
        trip.invoke({}, THREAD)
    with run("trip") as second:
        trip.invoke(Command(resume=True), THREAD)
    assert (first.state, second.state, shop.count()) == ("open", "committed", 4)


def test_a_subgraph_that_a_node_calls_twice_is_two_effects(shop, order, invoke):
    inner = StateGraph(State).add_node(order).add_edge(START, "order").compile()
    invoke(chain(lambda _: [inner.invoke({}), inner.invoke({})][1]), {})
    assert shop.count() == 2


def test_a_program_that_handles_its_tools_409_commits(bank):
    @tool
    def open_account() -> None:
        """Opens an account, and welcomes its owner."""
        send("POST", "accounts", name="ada")
        send("POST", "messages", reject=409).raise_for_status()

    with run("trip") as saga, pytest.raises(OSError, match="409"):
        chain(ToolNode([open_account]), state=MessagesState).invoke(calling("open_account"), THREAD)
    assert (saga.state, len(bank.writes)) == ("committed", 1)
