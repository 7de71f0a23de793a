"""CrewAI: the task and the tool as the step. An unread stream or a paused flow keeps the run open."""

from typing import Any

from . import context, crewai_approvals, crewai_scopes, streams
from .patching import wrap_method


def hook() -> None:
    from crewai.flow.flow import Flow
    from crewai.hooks import register_after_tool_call_hook, register_before_tool_call_hook
    from crewai.types.streaming import StreamingOutputBase, StreamSessionBase

    register_before_tool_call_hook(_before_tool)
    register_after_tool_call_hook(_after_tool)
    for kind in (StreamingOutputBase, StreamSessionBase):
        wrap_method(kind, "__init__", _init_stream)
    for name in ("kickoff_async", "resume_async"):  # the others call these
        wrap_method(Flow, name, _run_flow)
    crewai_approvals.hook()
    crewai_scopes.hook()


def _before_tool(call: Any) -> None:
    """A crew that a tool starts has that tool's step too, or two tasks that start it would share its effects."""
    outer = context.tool_call.get()
    while outer and call.task and call.task.key in outer.step:  # a stale entry, from a hook or a tool that raised
        outer = outer.outer
    context.enter_tool(f"{outer.step}/{_step(call)}" if outer else _step(call), outer.run if outer else None)


def _after_tool(call: Any) -> None:
    entered = context.tool_call.get()
    if entered and f"/{entered.step}".endswith(f"/{_step(call)}"):
        context.leave_tool(entered.step)


def _init_stream(init: Any, stream: Any, /, *args: Any, **kwargs: Any) -> None:
    init(*args, **kwargs)
    context.add_blocker(stream, lambda: None if stream._exhausted or stream._error else streams.UNREAD)


def _step(call: Any) -> str:
    """Uses the task's key, because the task's id is new in each process."""
    return f"{call.task.key}/{call.tool_name}" if call.task else str(call.tool_name)


async def _run_flow(run: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    from crewai.flow.async_feedback import HumanFeedbackPending

    context.remove_blocker(("flow", flow.flow_id))  # a resumed flow that fails is no longer paused
    result = await run(*args, **kwargs)
    if isinstance(result, HumanFeedbackPending):
        context.add_blocker(("flow", flow.flow_id), lambda: "a flow waits for feedback")
    return result
