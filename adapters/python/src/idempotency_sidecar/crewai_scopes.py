"""CrewAI's scopes and attempts. A tool's scope is its task, and a flow's method has its name and its visit.

An agent's loop is itself a flow, and one execution of a method there runs the tool calls of one model response.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from . import context, crewai_approvals
from .frames import Counts, Frame
from .notes import Notes
from .patching import wrap_method
from .turns import Turn

_BOOKMARK = "idempotency_sidecar"

_visits: ContextVar[Counter[str] | None] = ContextVar("sidecar_flow_visits", default=None)
_inputs: ContextVar[Counts | None] = ContextVar("sidecar_crew_inputs", default=None)
# The tools that are running, each with the frame around it.
_running: ContextVar[tuple[tuple[object, Frame], ...]] = ContextVar("sidecar_crew_tools", default=())


def hook() -> None:
    from crewai import Agent, Crew, Task
    from crewai.flow.flow import Flow
    from crewai.hooks import register_after_tool_call_hook, register_before_tool_call_hook
    from crewai.tools.base_tool import BaseTool, Tool
    from crewai.tools.structured_tool import CrewStructuredTool

    for kind, name in ((Crew, "kickoff"), (Agent, "kickoff")):
        wrap_method(kind, name, _kickoff)
    for kind, name in ((Crew, "kickoff_async"), (Crew, "akickoff"), (Agent, "kickoff_async")):
        wrap_method(kind, name, _akickoff)
    wrap_method(Crew, "kickoff_for_each", _for_each)
    for name in ("kickoff_for_each_async", "akickoff_for_each"):
        wrap_method(Crew, name, _afor_each)
    wrap_method(Task, "_execute_core", _execute_task)
    wrap_method(Task, "_aexecute_core", _aexecute_task)
    for name in ("kickoff_async", "resume_async"):
        wrap_method(Flow, name, _run_flow)
    wrap_method(Flow, "_execute_method", _execute_method)
    wrap_method(CrewStructuredTool, "invoke", _invoke_tool)
    wrap_method(CrewStructuredTool, "ainvoke", _ainvoke_tool)
    for kind in (BaseTool, Tool):  # a model with function calling comes here, and not to CrewStructuredTool
        wrap_method(kind, "run", _run_tool)
    register_before_tool_call_hook(_before_tool)
    register_after_tool_call_hook(_after_tool)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _invocation(target: Any) -> Iterator[None]:
    """CrewAI names no run, so the turn is one that the process counts, and ending it does not block."""
    inputs = _inputs.get()
    frame, turn = context.invocation()
    if inputs:
        frame = frame.named(f"input {inputs.next(None)}")
    if getattr(target, "stream", False):  # the work is another kickoff, which begins when the stream is read
        frame, turn = replace(frame, turn=context.frame.get().turn), None
    with context.entered(frame), _setting(_inputs, None), crewai_approvals.stopping():
        yield
    if turn:
        turn.end()


def _kickoff(kickoff: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _invocation(target):
        return kickoff(*args, **kwargs)


async def _akickoff(kickoff: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _invocation(target):
        return await kickoff(*args, **kwargs)


def _for_each(kickoff: Any, crew: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _invocation(crew), _setting(_inputs, Counts()):
        return kickoff(*args, **kwargs)


async def _afor_each(kickoff: Any, crew: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _invocation(crew), _setting(_inputs, Counts()):
        return await kickoff(*args, **kwargs)


@contextmanager
def _in_task(task: Any, agent: Any) -> Iterator[None]:
    """A task that a model delegates does not come here, and stays in the scope of the task that delegated it."""
    name = task.key
    if context.frame.get().notes:  # in a tool, the task's text may hold the model's words
        tasks = getattr(getattr(agent or task.agent, "crew", None), "tasks", ())
        name = f"task {next((number for number, other in enumerate(tasks) if other is task), 0)}"
    with _invocation(task), context.entered(context.frame.get().named(name)):
        yield


def _execute_task(execute: Any, task: Any, /, agent: Any, *args: Any, **kwargs: Any) -> Any:
    with _in_task(task, agent):
        return execute(agent, *args, **kwargs)


async def _aexecute_task(execute: Any, task: Any, /, agent: Any, *args: Any, **kwargs: Any) -> Any:
    with _in_task(task, agent):
        return await execute(agent, *args, **kwargs)


async def _run_flow(run: Any, flow: Any, /, *args: Any, **kwargs: Any) -> Any:
    from crewai.flow.async_feedback import HumanFeedbackPending

    if flow.stream:
        return await run(*args, **kwargs)
    frame, turn = context.invocation()
    saved = (flow.pending_feedback.metadata or {}).get(_BOOKMARK, {}) if flow.pending_feedback else {}
    if turn:
        turn.resume(saved.get("turn"))
    with context.entered(frame), _setting(_visits, Counter(saved.get("visits") or flow.checkpoint_method_counts)):
        result = await run(*args, **kwargs)
    if turn and not isinstance(result, HumanFeedbackPending):
        turn.end()
    return result


async def _execute_method(execute: Any, flow: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    from crewai.agents.agent_executor import AgentExecutor
    from crewai.flow.async_feedback import HumanFeedbackPending

    frame, visits = context.frame.get(), _visits.get()
    crewai_approvals.stop_if_waiting()
    if isinstance(flow, AgentExecutor) or visits is None:
        with context.entered(frame.responding()):
            return await execute(name, *args, **kwargs)
    visits[name] += 1
    try:
        with context.entered(frame.visiting(f"{type(flow).__name__}.{name}", visits[name]).attempting()):
            return await execute(name, *args, **kwargs)
    except HumanFeedbackPending as pending:  # CrewAI saves this metadata, and none of its own counts
        pending.context.metadata = {**(pending.context.metadata or {}), _BOOKMARK: _bookmark(visits, frame.turn)}
        raise


def _bookmark(visits: Counter[str], turn: Turn | None) -> dict[str, object]:
    return {"visits": dict(visits), "turn": turn.bookmark() if turn else None}


def _before_tool(call: Any) -> None:
    outer = context.frame.get()
    _running.set((*_running.get(), (call.tool, outer)))
    context.frame.set(outer.calling_tool())


def _after_tool(call: Any) -> str | None:
    from crewai.tools.tool_failure import ToolFailure

    running, notes = _running.get(), context.frame.get().notes
    if not running or running[-1][0] is not call.tool:  # an earlier hook has blocked the tool
        return None
    _running.set(running[:-1])
    context.frame.set(running[-1][1])
    if notes:
        crewai_approvals.tool_ended(notes)
        if notes.error or isinstance(call.raw_tool_result, ToolFailure):
            context.tool_raised(notes)
    is_answer = getattr(call.tool, "result_as_answer", False) and not (notes and notes.refused)
    return notes.added_to(str(call.tool_result)) if notes and notes.text() and not is_answer else None


@contextmanager
def _noting_error() -> Iterator[None]:
    """CrewAI's hooks get a tool's exception only as text."""
    notes = context.frame.get().notes or Notes()
    try:
        yield
    except Exception as error:
        notes.error = error
        raise
    notes.error = None


@contextmanager
def _one_try() -> Iterator[None]:
    """CrewAI runs a tool that raises again, between the same two hooks. Each run is an attempt."""
    notes = context.frame.get().notes
    if notes and notes.error and notes.awaiting_approval:  # each further try would wait for as long again
        raise notes.error
    try:
        with _noting_error():
            yield
    except Exception:
        if notes:
            context.frame.set(context.frame.get().attempting())
        raise


def _run_tool(run: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _noting_error():
        return run(*args, **kwargs)


def _invoke_tool(invoke: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _one_try():
        return invoke(*args, **kwargs)


async def _ainvoke_tool(invoke: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _one_try():
        return await invoke(*args, **kwargs)
