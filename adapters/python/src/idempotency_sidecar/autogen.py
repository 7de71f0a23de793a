"""AutoGen's AgentChat. A call of an agent or a team has one scope. A handoff to a person keeps the run open."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from . import context, streams
from .invocations import BOOKMARK, Invocation, bookmark_of, calling_tool, response_id
from .patching import wrap_function, wrap_method

# The attribute that gives a team's member the run of its team's caller.
_CALLER = "_idempotency_sidecar_caller"
# How the termination conditions that cut work short begin their reasons.
_CUT_SHORT = ("External termination requested", "Timeout of ", "Token usage limit reached")


def hook() -> None:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import BaseGroupChat
    from autogen_agentchat.teams._group_chat._chat_agent_container import ChatAgentContainer

    wrap_method(AssistantAgent, "on_messages_stream", _invoke)
    wrap_method(BaseGroupChat, "run_stream", _invoke)
    wrap_method(ChatAgentContainer, "on_message", _deliver)
    for kind in (AssistantAgent, BaseGroupChat):
        wrap_method(kind, "save_state", _save_state)
        wrap_method(kind, "load_state", _load_state)
    name = "_execute_tool_call"
    wrap_function(AssistantAgent, name, _call_tool)
    setattr(AssistantAgent, name, staticmethod(vars(AssistantAgent)[name]))


def _invoke(run: Any, runner: Any, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
    return _read(runner, run(*args, **kwargs))


async def _read(runner: Any, stream: Any) -> AsyncGenerator[Any, None]:
    from autogen_agentchat.base import Response, TaskResult

    invocation = Invocation("AutoGen", runner.name)
    if bookmark := getattr(runner, BOOKMARK, None):  # an agent or a team holds one conversation
        invocation.resume([bookmark["invocation"]], bookmark)
    members = getattr(runner, "_participants", ())
    for member in members:
        setattr(member, _CALLER, (context.blocks.get(), invocation.frame))
    async with aclosing(streams.within(invocation.frame, stream)) as items:
        while True:
            with invocation.watching():
                item = await anext(items, None)
            if item is None:
                return
            if isinstance(item, Response):  # it is usual to stop reading at the result
                _end(invocation, runner, item.chat_message, None)
            elif isinstance(item, TaskResult):
                _end(invocation, runner, item.messages[-1] if item.messages else None, item.stop_reason)
            yield item


def _end(invocation: Invocation, runner: Any, last: Any, stop_reason: str | None) -> None:
    from autogen_agentchat.messages import HandoffMessage

    members = [member.name for member in getattr(runner, "_participants", ())]
    if isinstance(last, HandoffMessage) and last.target not in members and not invocation.is_inner:
        setattr(runner, BOOKMARK, bookmark_of(invocation.frame))
        invocation.pause([str(invocation.frame.invocation)], f"an agent has handed off to {last.target!r}")
    elif any(reason in (stop_reason or "") for reason in _CUT_SHORT):
        invocation.stop(f"was cut short ({stop_reason})")
    else:
        setattr(runner, BOOKMARK, None)
        invocation.succeed()


async def _deliver(deliver: Any, container: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A runtime that the program has started itself runs a team's members outside the context of the team's caller."""
    outer = context.blocks.get()
    blocks, frame = getattr(container._agent, _CALLER, (outer, context.frame.get()))
    context.blocks.set(blocks)
    try:
        with context.entered(frame):
            return await deliver(*args, **kwargs)
    finally:
        context.blocks.set(outer)


async def _save_state(save: Any, runner: Any) -> Any:
    bookmark = getattr(runner, BOOKMARK, None)
    return {**await save(), **({BOOKMARK: bookmark} if bookmark else {})}


async def _load_state(load: Any, runner: Any, /, state: Any) -> None:
    await load(state)
    setattr(runner, BOOKMARK, state.get(BOOKMARK))


async def _call_tool(call: Any, /, tool_call: Any, *, stream: Any, **kwargs: Any) -> Any:
    with calling_tool(tool_call.name, response_id(stream)) as notes:
        request, result = await call(tool_call, stream=stream, **kwargs)
    if result.is_error:
        context.tool_raised(notes)
    result.content = notes.added_to(result.content)
    return request, result
