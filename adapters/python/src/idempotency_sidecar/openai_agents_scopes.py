"""The OpenAI Agents SDK's scopes and attempts. One call of the runner has one scope for all its agents and tools."""

import asyncio
import functools
from dataclasses import replace
from typing import Any

from . import context
from .frames import Frame
from .patching import wrap_function, wrap_method
from .turns import Turn

# The attribute of a result and of a RunState, and the key in a RunState's JSON, that lets a resume continue the turn.
_BOOKMARK = "_idempotency_sidecar"


def hook() -> None:
    """Imports from the SDK's modules, because the package `agents` may not have finished its own imports."""
    from agents.items import ItemHelpers
    from agents.result import RunResult, RunResultStreaming
    from agents.run import AgentRunner
    from agents.run_internal.tool_actions import CustomToolAction
    from agents.run_internal.tool_execution import _FunctionToolBatchExecutor
    from agents.run_state import RunState

    wrap_method(AgentRunner, "run", _run)
    wrap_method(AgentRunner, "run_streamed", _run_streamed)
    wrap_method(_FunctionToolBatchExecutor, "execute", _execute_calls)
    wrap_method(_FunctionToolBatchExecutor, "_invoke_tool_and_run_post_invoke", _call_tool)
    for kind in (RunResult, RunResultStreaming):
        wrap_method(kind, "to_state", _to_state)
    wrap_method(RunState, "to_json", _to_json)
    for owner, name, wrapper in (
        (RunState, "from_json", _from_json),
        (ItemHelpers, "tool_call_output_item", _output_item),
        (CustomToolAction, "execute", _call_custom_tool),
    ):
        wrap_function(owner, name, wrapper)
        setattr(owner, name, staticmethod(vars(owner)[name]))


def _begin(input: Any) -> tuple[Frame, Turn | None]:
    """The SDK names no run, so the turn is one that the process counts, and ending it does not block."""
    frame, turn = context.invocation()
    if saved := getattr(input, _BOOKMARK, None):
        frame = replace(frame, invocation=saved["invocation"])
        if turn:
            turn.resume(saved["turn"])
    return frame, turn


def _mark(result: Any, frame: Frame, turn: Turn | None) -> Any:
    setattr(result, _BOOKMARK, {"invocation": frame.invocation, "turn": turn.bookmark() if turn else None})
    return result


async def _run(run: Any, _: Any, /, starting_agent: Any, input: Any, **kwargs: Any) -> Any:
    frame, turn = _begin(input)
    with context.entered(frame):
        result = await run(starting_agent, input, **kwargs)
    if turn and not result.interruptions:
        turn.end()
    return _mark(result, frame, turn)


def _run_streamed(run: Any, _: Any, /, starting_agent: Any, input: Any, **kwargs: Any) -> Any:
    frame, turn = _begin(input)
    with context.entered(frame):
        result = run(starting_agent, input, **kwargs)
    if turn:
        result.run_loop_task.add_done_callback(functools.partial(_end_streamed, result, turn))
    return _mark(result, frame, turn)


def _end_streamed(result: Any, turn: Turn, _: "asyncio.Task[Any]") -> None:
    if result.final_output is not None:  # not after a failure, a cancellation or a pause
        turn.end()


def _to_state(to_state: Any, result: Any) -> Any:
    state = to_state()
    setattr(state, _BOOKMARK, getattr(result, _BOOKMARK, None))
    return state


def _to_json(to_json: Any, state: Any, /, **kwargs: Any) -> Any:
    saved = getattr(state, _BOOKMARK, None)
    return to_json(**kwargs) | ({_BOOKMARK: saved} if saved else {})


async def _from_json(from_json: Any, /, initial_agent: Any, state_json: Any, **kwargs: Any) -> Any:
    state = await from_json(initial_agent, state_json, **kwargs)
    setattr(state, _BOOKMARK, state_json.get(_BOOKMARK))
    return state


async def _execute_calls(execute: Any, _: Any) -> Any:
    with context.entered(context.frame.get().responding()):
        return await execute()


async def _call_tool(call: Any, _: Any, /, **kwargs: Any) -> Any:
    with context.entered(context.frame.get().calling_tool()):
        return await call(**kwargs)


async def _call_custom_tool(call: Any, /, **kwargs: Any) -> Any:
    with context.entered(context.frame.get().calling_tool()) as frame:
        item = await call(**kwargs)
    if frame.notes and isinstance(item.raw_item, dict) and isinstance(item.raw_item.get("output"), str):
        item.raw_item["output"] = frame.notes.added_to(item.raw_item["output"])
    return item


def _output_item(build: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Adds the notes to what the model reads, and not to the result that the program gets."""
    item, notes = build(*args, **kwargs), context.frame.get().notes
    if (
        not notes or not notes.text(item["output"]) or kwargs.get("output_json_schema")
    ):  # a declared schema has no room for them
        return item
    if isinstance(item["output"], str):
        return item | {"output": notes.added_to(item["output"])}
    return item | {"output": [*item["output"], {"type": "input_text", "text": notes.paragraph(item["output"])}]}
