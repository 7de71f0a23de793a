"""Google ADK: the session as the run, and the agent and the tool as the step. A waiting call keeps the run open."""

import functools
from collections.abc import Callable
from typing import Any

from . import adk_scopes, context, streams
from .patching import wrap_method


def hook() -> None:
    """Wraps the plugin manager, so that it covers every runner and no plugin can skip it by returning early."""
    from google.adk.plugins.plugin_manager import PluginManager
    from google.adk.runners import Runner

    listeners: dict[str, Callable[..., None]] = {
        "run_before_tool_callback": _before_tool,
        "run_after_tool_callback": _after_tool,
        "run_on_tool_error_callback": _on_tool_error,
        "run_on_user_message_callback": _on_message,
        "run_on_event_callback": _on_event,
    }
    for name, listener in listeners.items():
        wrap_method(PluginManager, name, functools.partial(_notify, listener))
    adk_scopes.hook()
    # It is usual to stop reading at the final response.
    streams.watch(Runner, "run_async", lambda event: event.is_final_response())


async def _notify(listener: Callable[..., None], original: Any, _: Any, /, **kwargs: Any) -> Any:
    listener(**kwargs)
    return await original(**kwargs)


def _before_tool(tool: Any, tool_context: Any, **_: Any) -> None:
    # The step leaves out the call's id, which is new when the model tries again.
    step, outer = f"{tool_context.agent_name}/{tool.name}", context.tool_call.get()
    if outer:  # an agent that is used as a tool gets a new session for each call
        context.enter_tool(f"{outer.step}/{step}", outer.run)
    elif context.given_run():
        context.enter_tool(step)
    else:  # a session has many turns, and the same call in a later one is a new effect
        context.enter_tool(f"{tool_context.invocation_id}/{step}", tool_context.session.id)


def _after_tool(tool: Any, tool_context: Any, **_: Any) -> None:
    entered = context.tool_call.get()
    if entered and entered.step.endswith(f"{tool_context.agent_name}/{tool.name}"):
        context.leave_tool(entered.step)


def _on_tool_error(error: BaseException, **_: Any) -> None:
    if notes := context.frame.get().notes:
        notes.error = error


def _on_event(event: Any, **_: Any) -> None:
    if not event.partial:
        for call in event.long_running_tool_ids or ():  # a request for confirmation is one of these
            context.add_blocker(("adk", call), lambda: "a tool call waits for a person's answer")


def _on_message(user_message: Any, **_: Any) -> None:
    for part in user_message.parts or ():
        if part.function_response:
            context.remove_blocker(("adk", part.function_response.id))
