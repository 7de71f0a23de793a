"""LangGraph: turns a pending approval into an interrupt, and keeps the run open while a graph is unfinished."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from . import context, langgraph_scopes, streams
from .errors import ApprovalPending
from .patching import wrap_method
from .refusals import araise_for_refusal, raise_for_refusal

_Response = TypeVar("_Response")


def until_approved(send: Callable[[], _Response]) -> _Response:
    """Makes a call, and interrupts the graph for as long as it gets `approval-pending`.

    Resume with `graph.invoke(None, config)`. The decision is the sidecar's, and no resume value
    stands in for it. Any other refusal is raised.
    """
    while True:
        try:
            response = send()
            raise_for_refusal(response)
            return response
        except ApprovalPending as pending:
            _interrupt(pending)


async def auntil_approved(send: Callable[[], Awaitable[_Response]]) -> _Response:
    """The async version of until_approved, for aiohttp and for httpx's AsyncClient."""
    while True:
        try:
            response = await send()
            await araise_for_refusal(response)
            return response
        except ApprovalPending as pending:
            _interrupt(pending)


def _interrupt(pending: ApprovalPending) -> None:
    from langgraph.types import interrupt

    interrupt({"code": pending.code, "effect": pending.effect, "detail": pending.detail})


def hook() -> None:
    """Wraps LangGraph's loop. Its callbacks miss a breakpoint, and a stream that is dropped at an interrupt."""
    from langgraph.errors import GraphBubbleUp
    from langgraph.pregel import Pregel, _loop

    def start(init: Any, loop: Any, /, *args: Any, **kwargs: Any) -> None:
        init(*args, **kwargs)
        if not loop.is_nested:  # a subgraph's pause becomes its parent's
            context.add_blocker(_key(loop), lambda: "a graph is paused, or was not run to its end")

    def end(original: Any, loop: Any, kind: Any, error: BaseException | None, trace: Any) -> Any:
        failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        if not loop.is_nested and (failed or error is None and loop.status in ("done", "out_of_steps")):
            context.remove_blocker(_key(loop))
        if error and not loop.is_nested:
            context.reached_the_program(error)
        return original(kind, error, trace)

    wrap_method(_loop.PregelLoop, "__init__", start)
    wrap_method(_loop.PregelLoop, "_suppress_interrupt", end)
    for name in ("stream", "astream", "astream_events"):  # there is no loop to watch until the first item is asked for
        streams.watch(Pregel, name, lambda _: True)
    langgraph_scopes.hook()


def _key(loop: Any) -> object:
    """Uses the thread's id, so that a thread which is resumed in the same block replaces its earlier blocker."""
    thread = loop.config.get("configurable", {}).get("thread_id")
    return "graph", loop if thread is None else str(thread)
