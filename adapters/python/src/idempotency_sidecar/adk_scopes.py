"""Google ADK's scopes and attempts. A node's scope is its name and ADK's count of its visits, which a resume keeps."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from . import adk_endings, context, notes, streams
from .frames import Frame
from .patching import wrap_function, wrap_method

_BOOKMARK = "idempotency_sidecar_turn"


def hook() -> None:
    from google.adk.agents import BaseAgent
    from google.adk.flows.llm_flows.tools import _batch_executor, _caller
    from google.adk.plugins.plugin_manager import PluginManager
    from google.adk.runners import Runner
    from google.adk.workflow._node_runner import NodeRunner

    wrap_method(Runner, "run_async", _run)
    wrap_method(PluginManager, "run_before_run_callback", _before_run)
    wrap_method(NodeRunner, "_execute_node", _execute_node)
    wrap_method(BaseAgent, "run_async", _run_agent)
    wrap_function(_batch_executor, "_prepare_function_calls", _prepare_calls)
    wrap_function(_caller, "_execute_single_prepared_call", _call_tool)


def _run(run: Any, runner: Any, /, **kwargs: Any) -> AsyncGenerator[Any, None]:
    return _invocation(run, runner, kwargs)


async def _invocation(run: Any, runner: Any, kwargs: dict[str, Any]) -> AsyncGenerator[Any, None]:
    from google.adk.agents.run_config import RunConfig

    # An agent that is used as a tool gets a new session for each call.
    frame, turn = context.invocation(None if context.tool_call.get() else kwargs.get("session_id"))
    if turn:
        await turn.abegin()
    if turn and turn.bookmark():  # ADK copies this to each event
        config = kwargs.get("run_config") or RunConfig()
        metadata = {**(config.custom_metadata or {}), _BOOKMARK: turn.bookmark()}
        kwargs["run_config"] = config.model_copy(update={"custom_metadata": metadata})
    ending = adk_endings.Ending(runner.agent)
    if not context.tool_call.get():  # the error of an agent that is used as a tool goes to the model
        context.add_failure(("adk", kwargs.get("session_id")), ending.failure)  # a session's next try replaces it
    async with aclosing(streams.within(frame, run(**kwargs))) as events:
        async for event in events:
            ending.saw(event)
            if turn and ending.is_success():
                await turn.aend()  # now, since it is usual to stop reading here
                turn = None
            yield event
    if kwargs.get("abort_signal") and kwargs["abort_signal"].is_set():
        ending.fail("INVOCATION_ABORTED")
    ending.finish()
    if turn and ending.is_success():
        await turn.aend()


async def _before_run(callback: Any, _: Any, /, *, invocation_context: Any) -> Any:
    """Gives a resumed invocation the turn that it began in."""
    frame = context.frame.get()
    if frame.turn and frame.turn.bookmark():
        own = (
            event
            for event in invocation_context.session.events
            if event.invocation_id == invocation_context.invocation_id
        )
        frame.turn.resume(next(((event.custom_metadata or {}).get(_BOOKMARK) for event in own), None))
    return await callback(invocation_context=invocation_context)


async def _execute_node(execute: Any, runner: Any, ctx: Any, /, *args: Any) -> Any:
    from google.adk.agents import BaseAgent, LlmAgent

    node, frame = runner._node, context.frame.get()
    parent = getattr(runner._parent_ctx, "_node", None)
    # A model chose this visit if it called the node as a tool, or may have transferred to it.
    in_team = isinstance(node, BaseAgent) and (node.parent_agent or isinstance(node, LlmAgent) and node.sub_agents)
    visit = 1 if runner.run_id == "1" or in_team or isinstance(parent, LlmAgent) else runner.run_id
    if ctx.attempt_count > 1:
        adk_endings.node_is_retried(ctx)
    with context.entered(frame.visiting(node.name, visit).attempting()):
        return await execute(ctx, *args)


def _run_agent(run: Any, agent: Any, /, parent_context: Any) -> Any:
    """Covers the agents that a SequentialAgent, a ParallelAgent or a LoopAgent runs, which are not nodes."""
    from google.adk.agents import LlmAgent, LoopAgent

    frame, parent = context.frame.get(), agent.parent_agent
    if parent is None or isinstance(parent, LlmAgent):
        return run(parent_context)
    visit = 1
    if isinstance(parent, LoopAgent):
        state = parent_context.agent_states.get(parent.name) if parent_context.is_resumable else None
        visit = state.get("times_looped", 0) + 1 if state else frame.count(agent.name)
    return streams.within(frame.visiting(agent.name, visit).attempting(), run(parent_context))


async def _prepare_calls(prepare: Any, invocation_context: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Each call later runs in a copy of the context that it was prepared in."""
    frame = context.frame.get()
    if not frame.notes:  # ADK's id lasts across a pause for confirmation
        frame = replace(frame, invocation=frame.invocation and invocation_context.invocation_id[:255])
    with context.entered(frame.responding()):
        return await prepare(invocation_context, *args, **kwargs)


async def _call_tool(call: Any, invocation_context: Any, prepared: Any, /, *args: Any, **kwargs: Any) -> Any:
    from google.adk.flows.llm_flows.tools._caller import _build_response_event

    outer: Frame = context.frame.get()
    if invocation_context.live_request_queue is not None:  # a live session has no turns, so its scope is its step
        return await call(invocation_context, prepared, *args, **kwargs)
    with context.entered(outer.calling_tool()) as frame:
        assert frame.notes
        try:
            event = await call(invocation_context, prepared, *args, **kwargs)
        except Exception as error:  # no on_tool_error callback has answered, and ADK would end the invocation
            if not frame.notes.refused:
                raise
            failure = {"error": notes.failure(error)}
            event = _build_response_event(prepared.tool, failure, prepared.tool_context, invocation_context)
    if frame.notes.error:
        context.tool_raised(frame.notes)
    for response in event.get_function_responses() if event else ():
        if note := frame.notes.text(response.response):
            response.response = {**(response.response or {}), notes.FIELD: note}
    return event
