"""Pydantic AI. A run of an agent has one scope. A deferred tool call, as for approval, keeps the run open."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from . import context
from .frames import Frame
from .invocations import BOOKMARK, Invocation, bookmark_of, calling_tool, response_id
from .notes import Notes, failure
from .patching import wrap_method


def hook() -> None:
    """Wraps what every way of running an agent goes through. A capability would cover only the agents that list it."""
    from pydantic_ai._tool_execution import _ToolCallProcessor
    from pydantic_ai.agent import _PreparedAgentRun
    from pydantic_ai.tool_manager import ToolManager

    wrap_method(_PreparedAgentRun, "open", _open)
    wrap_method(_ToolCallProcessor, "_call_tool", _call_tool)
    wrap_method(_ToolCallProcessor, "_finalize_deferred", _finalize_deferred)
    wrap_method(ToolManager, "_raw_execute", _execute)


@asynccontextmanager
async def _open(open_run: Any, prepared: Any) -> AsyncIterator[Any]:
    from pydantic_ai import DeferredToolRequests
    from pydantic_ai.exceptions import RunCancelled
    from pydantic_ai.output import PendingModelResponse

    invocation = Invocation("Pydantic AI", prepared.agent_name)
    # The program's own code runs inside `iter` and `run_stream`, and an agent that it calls there ends by itself.
    invocation.frame = replace(invocation.frame, loop=None)
    request = _paused_request(prepared.state.message_history)
    if request and (bookmark := (request.metadata or {}).get(BOOKMARK)):
        invocation.resume([bookmark["invocation"]], bookmark)
    try:
        with invocation.running():
            async with open_run() as agent_run:
                yield agent_run
    except RunCancelled:
        invocation.stop("was cancelled")
        raise
    result = agent_run.result
    if result is None:  # its reader has stopped early
        return
    if not isinstance(result.output, DeferredToolRequests | PendingModelResponse):
        invocation.succeed()
        return
    _mark(_paused_request(result.all_messages()), invocation.frame)
    invocation.pause([str(invocation.frame.invocation)], "an agent waits for approval or for a deferred result")


def _finalize_deferred(finalize: Any, processor: Any) -> Any:
    """The reader of a stream can save the messages before it leaves the run. Its response is not yet among these."""
    from pydantic_ai import DeferredToolRequests

    if processor.final_result and isinstance(processor.final_result.output, DeferredToolRequests):
        _mark(processor.ctx.state.message_history[-1], context.frame.get())
    return finalize()


def _mark(request: Any, frame: Frame) -> None:
    """Marks a request, since a stream hands out its own copy of the response."""
    if request:
        request.metadata = {**(request.metadata or {}), BOOKMARK: bookmark_of(frame)}


def _paused_request(messages: list[Any]) -> Any:
    """Returns the request that the last response answers, if that response is pending or has a call with no result."""
    answered: set[str | None] = set()
    for position in range(len(messages) - 1, 0, -1):
        message = messages[position]
        if message.kind == "response":
            waits = message.state == "suspended" or any(
                call.tool_call_id not in answered for call in message.tool_calls
            )
            return messages[position - 1] if waits else None
        answered.update(getattr(part, "tool_call_id", None) for part in message.parts)
    return None


async def _call_tool(execute: Any, processor: Any, /, tool_call: Any, **kwargs: Any) -> Any:
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
    from pydantic_ai.messages import ToolReturnPart

    call = getattr(tool_call, "call", tool_call)
    with calling_tool(call.tool_name, response_id(processor)) as notes:
        try:
            parts, for_the_user = await execute(tool_call, **kwargs)
        except Exception as error:  # no capability has answered it, and it would end the agent
            if not notes.refused or isinstance(error, ApprovalRequired | CallDeferred):
                raise
            parts = [ToolReturnPart(call.tool_name, failure(error), call.tool_call_id, outcome="failed")]
            for_the_user = None
    if notes.error:
        context.tool_raised(notes)
    if notes.text(parts[0].content):
        parts[0].content = _noted(parts[0], notes)
    return parts, for_the_user


async def _execute(execute: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Sees the tool's exception before a capability makes a result of it."""
    try:
        return await execute(*args, **kwargs)
    except Exception as error:
        if notes := context.frame.get().notes:
            notes.error = error
        raise


def _noted(part: Any, notes: Notes) -> Any:
    if isinstance(part.content, str):
        return notes.added_to(part.content)
    if part.files:
        return [*part.content_items(), notes.paragraph(part.content)]
    if isinstance(part.content, dict | list):
        return notes.added_to_value(part.content)
    return notes.added_to(part.model_response_str(wrap_if_error=False))
