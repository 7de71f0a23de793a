"""LangChain's tools: finds the nodes that dispatch a model's tool calls, and adds the notes to their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from . import context, notes
from .frames import Frame
from .notes import Notes
from .patching import wrap_method


def hook() -> None:
    from langchain_core.tools.base import BaseTool

    wrap_method(BaseTool, "run", _run)
    wrap_method(BaseTool, "arun", _arun)


def has_tool_calls(input: Any) -> bool:
    """Reports whether a node's input is a tool call, or has messages that end in a tool call with no answer.

    That finds a ToolNode, a node that is written by hand, and a Send or a @task for one call.
    """
    if _is_tool_call(input) or _is_tool_call(_get(input, "tool_call")) and _get(input, "__type"):
        return True
    if isinstance(input, list):
        return bool(input) and (_is_tool_call(input[-1]) or _awaits_answer(input))
    fields = input if isinstance(input, dict) else getattr(input, "__dict__", {})
    return any(isinstance(value, list) and _awaits_answer(value) for value in [*fields.values()])


def _is_tool_call(value: Any) -> bool:
    return isinstance(value, dict) and (value.get("type") == "tool_call" or value.keys() == {"name", "args", "id"})


def _awaits_answer(messages: list[Any]) -> bool:
    answered = set()
    for message in reversed(messages):
        if not isinstance(id := _get(message, "tool_call_id"), str):
            calls = _get(message, "tool_calls")
            return isinstance(calls, list) and any(str(_get(call, "id")) not in answered for call in calls)
        answered.add(id)
    return False


def _get(value: Any, name: str) -> Any:
    return (value if isinstance(value, dict) else getattr(value, "__dict__", {})).get(name)


@contextmanager
def dispatching(frame: Frame, writes: Iterable[tuple[str, Any]]) -> Iterator[None]:
    """Runs a node that dispatches tool calls. A note that no tool's own message took goes on the node's last."""
    inner = replace(frame.calling_tool(), response=frame.response)
    with context.entered(inner):
        yield
    if inner.notes and inner.notes.text():
        _add(inner.notes, [value for _, value in writes])


class _ToolRun:
    """One run of a tool. It is a model's call if it has a call's id, or if a dispatching node makes it."""

    def __init__(self, tool: Any, id: str | None) -> None:
        self._tool, self._id, self._outer = tool, id, context.frame.get()
        again = id and self._outer.response and self._outer.count(id) > 1  # as ToolRetryMiddleware does
        self.frame = (self._outer.responding() if again else self._outer).calling_tool()
        self._notes = self.frame.notes or Notes()

    def returned(self, output: Any) -> Any:
        if getattr(output, "status", None) == "error":  # the tool's own handle_tool_error has made this message
            context.tool_raised(self._notes)
        if self._tool.return_direct:  # no model reads this result
            return output
        if not _add(self._notes, output) and self._outer.notes:
            self._outer.notes.adopt(self._notes)
        return output

    def raised(self, error: Exception) -> Any:
        """Turns an exception that follows a refusal into a result, since a ToolNode would let it end the graph."""
        from langchain_core.messages import ToolMessage

        is_pause = _is_a(error, "GraphBubbleUp")
        if not is_pause:
            context.tool_raised(self._notes, error)
        if not self._notes.refused or is_pause:
            if self._outer.notes:  # a ToolNode or a middleware may still make a message of it
                self._outer.notes.adopt(self._notes)
            raise error
        content = self._notes.added_to(notes.failure(error))
        if self._id is None:
            return content
        return ToolMessage(content, tool_call_id=self._id, name=self._tool.name, status="error")


def _run(run: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("tool_call_id") and not context.frame.get().response:
        return run(*args, **kwargs)
    call = _ToolRun(tool, kwargs.get("tool_call_id"))
    try:
        with context.entered(call.frame):
            output = run(*args, **kwargs)
    except Exception as error:
        return call.raised(error)
    return call.returned(output)


async def _arun(run: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("tool_call_id") and not context.frame.get().response:
        return await run(*args, **kwargs)
    call = _ToolRun(tool, kwargs.get("tool_call_id"))
    try:
        with context.entered(call.frame):
            output = await run(*args, **kwargs)
    except Exception as error:
        return call.raised(error)
    return call.returned(output)


def _is_a(value: object, name: str) -> bool:
    """Checks for one of LangGraph's classes by name, since LangGraph may not be installed."""
    return any(kind.__name__ == name and kind.__module__.startswith("langgraph.") for kind in type(value).__mro__)


def _add(notes: Notes, output: Any) -> bool:
    """Adds the notes to the last ToolMessage in a tool's or a node's output, and reports whether there is one."""
    from langchain_core.messages import ToolMessage

    if isinstance(output, ToolMessage):
        if isinstance(output.content, str):
            output.content = notes.added_to(output.content)
        elif paragraph := notes.paragraph(output.content):
            output.content = [*output.content, {"type": "text", "text": paragraph}]
        return True
    if isinstance(output, dict) and output.get("role") == "tool" and isinstance(output.get("content"), str):
        output["content"] = notes.added_to(output["content"])
        return True
    if _is_a(output, "Command"):
        output = [*output.update.values()] if isinstance(output.update, dict) else output.update
    return isinstance(output, list) and any(_add(notes, part) for part in reversed(output))
