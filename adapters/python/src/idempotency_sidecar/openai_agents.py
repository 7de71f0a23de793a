"""The OpenAI Agents SDK: the agent and the tool as the step. A pending approval keeps the run open."""

import copy
import functools
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import openai_agents_scopes
from .context import (
    add_blocker,
    add_failure,
    all_blockers,
    blocks,
    cancellable,
    frame,
    in_tool,
    remove_blocker,
    tool_raised,
)
from .patching import wrap_function, wrap_method

if TYPE_CHECKING:
    from agents import FunctionTool


def with_step(tool: "FunctionTool") -> "FunctionTool":
    """Returns a copy of a function tool whose calls carry a step, as `key: [run, step]` needs. Also a decorator."""
    stepped = copy.copy(tool)
    invoke = stepped.on_invoke_tool

    @functools.wraps(invoke, updated=())  # the SDK reads the annotation of `context`
    async def on_invoke_tool(context: Any, arguments: str) -> Any:
        # The step leaves out the call's id, which is new when the model tries again.
        agent = getattr(context, "agent", None)
        with in_tool(f"{agent.name}/{tool.name}" if agent else tool.name):
            return await invoke(context, arguments)

    stepped.on_invoke_tool = on_invoke_tool
    return stepped


def hook() -> None:
    runner = getattr(sys.modules["agents.run"], "AgentRunner", None)
    if hasattr(runner, "run_streamed"):  # many programs have a package `agents` of their own
        wrap_method(runner, "run", _run)
        wrap_method(runner, "run_streamed", _run_streamed)
        for module in ("agents.tool", "agents.run_internal.tool_execution"):
            wrap_function(import_module(module), "maybe_invoke_function_tool_failure_error_function", _tool_failed)
        openai_agents_scopes.hook()


async def _tool_failed(describe: Any, /, **kwargs: Any) -> Any:
    """The SDK raises the tool's error if there is no message for the model."""
    message = await describe(**kwargs)
    if message is not None:
        tool_raised(frame.get().notes)
    return message


async def _run(run: Any, _: Any, /, starting_agent: Any, input: Any, **kwargs: Any) -> Any:
    _resume(input)
    _try_again(starting_agent)
    with cancellable(("openai-agents", starting_agent.name), "an agent's run"):
        return _watch(await run(starting_agent, input, **kwargs))


def _run_streamed(run: Any, _: Any, /, starting_agent: Any, input: Any, **kwargs: Any) -> Any:
    _resume(input)
    _try_again(starting_agent)
    outcome = _Outcome(run(starting_agent, input, **kwargs), starting_agent.name)
    if not frame.get().notes:  # the end of an agent that is used as a tool goes to the model
        add_blocker(outcome, outcome.why)
        add_failure(outcome, outcome.failure)
    return outcome.result


class _Outcome:
    """Holds a result until the block ends, because a streamed result is filled in while it is read."""

    def __init__(self, result: Any, agent: str | None = None) -> None:
        self.result, self.agent = result, agent

    def why(self) -> str | None:
        if self.result.interruptions:
            return "a tool call waits for approval"
        return None if getattr(self.result, "is_complete", True) else "an agent's stream was not read to its end"

    def failure(self) -> str | None:
        """A stream that was cancelled or has failed is `is_complete` too."""
        error = self.result.run_loop_exception or self.result._stored_exception
        if isinstance(error, Exception):
            return f"an agent's stream ended with {type(error).__name__}"
        if self.result._cancel_mode != "none" and self.result.final_output is None:
            return "an agent's stream was cancelled"
        return None


def _watch(result: Any) -> Any:
    outcome = _Outcome(result)
    if outcome.why():
        add_blocker(outcome, outcome.why)
    return result


def _try_again(agent: Any) -> None:
    """Lets a new run of an agent take the place of one that failed or was cancelled."""
    for block in blocks.get():
        block.failures.pop(("openai-agents", agent.name), None)
        for key in [*block.failures]:
            if isinstance(key, _Outcome) and key.agent == agent.name and key.failure():
                block.failures.pop(key, None)


def _resume(state: Any) -> None:
    if not hasattr(state, "get_interruptions"):
        return
    resumed = {item.call_id for item in state.get_interruptions()}
    for blockers in all_blockers():
        for key in [*blockers]:
            if isinstance(key, _Outcome) and any(item.call_id in resumed for item in key.result.interruptions):
                remove_blocker(key)
