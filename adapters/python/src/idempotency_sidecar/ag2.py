"""AG2. A turn of an agent has one scope. A call of a client's tool keeps the run open until it has its result."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from .context import entered, frame, tool_raised
from .invocations import Invocation, calling_tool
from .notes import Notes
from .patching import wrap_function, wrap_method


def hook() -> None:
    from ag2.agent import Agent
    from ag2.tools import executor

    wrap_method(Agent, "_turn_scope", _turn_scope)
    wrap_method(executor.ToolExecutor, "execute_tools", _execute_calls)
    wrap_function(executor, "_execute_call", _call_tool)


@asynccontextmanager
async def _turn_scope(scope: Any, agent: Any, /, event: Any, *, context: Any, **kwargs: Any) -> AsyncIterator[Any]:
    async with scope(event, context=context, **kwargs) as drive:
        yield functools.partial(_drive, drive, agent, event, context.stream)


async def _drive(drive: Any, agent: Any, trigger: Any, stream: Any) -> Any:
    from ag2.events import ModelRequest, ToolResultsEvent
    from ag2.events.alert import HaltEvent

    invocation, halts = Invocation("AG2", agent.name), []
    answered = [result.parent_id for result in trigger.results] if isinstance(trigger, ToolResultsEvent) else []
    # A history has no room for a bookmark. The time of the user's request names the invocation across a pause.
    events = [*await stream.history.get_events()] if answered else [trigger]
    request = next((event for event in reversed(events) if type(event) is ModelRequest), trigger)
    invocation.resume(answered, {"invocation": f"request-{request.created_at}", "turn": None})

    async def halted(event: HaltEvent) -> None:
        halts.append(event)

    with invocation.running(), stream.where(HaltEvent).sub_scope(halted):
        reply = await drive()
    if halts:
        invocation.stop("was halted")
    elif reply.response.tool_calls:
        invocation.pause((call.id for call in reply.response.tool_calls.calls), "a tool call waits for its client")
    else:
        invocation.succeed()
    return reply


async def _execute_calls(execute: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with entered(frame.get().responding()):
        return await execute(*args, **kwargs)


async def _call_tool(execute: Any, /, context: Any, call: Any) -> Any:
    from ag2.events import ToolErrorEvent, ToolResultEvent

    with calling_tool(call.name) as notes:
        event = await execute(context, call)
    if isinstance(event, ToolErrorEvent):
        tool_raised(notes)
    if isinstance(event, ToolResultEvent) and notes.text() and not event.result.final:  # a final one goes to the user
        event.result = type(event.result)(parts=_noted(event.result.parts, notes), metadata=event.result.metadata)
    return event


def _noted(parts: list[Any], notes: Notes) -> list[Any]:
    from ag2.events import DataInput, TextInput

    match parts:
        case [TextInput(content=text)]:
            return [TextInput(notes.added_to(text))]
        case [DataInput(data=dict() | list() as value)]:
            return [DataInput(notes.added_to_value(value))]
    paragraph = notes.paragraph(parts)
    return [*parts, TextInput(paragraph)] if paragraph else parts
