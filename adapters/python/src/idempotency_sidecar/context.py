"""Which run and step the code that is running belongs to.

It is all in context variables, which the frameworks copy into the threads and tasks that they start.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

_MAX_STEP_LENGTH = 1024


@dataclass(frozen=True)
class Place:
    """A run and a step as plain text. Either can be None."""

    run: str | None
    step: str | None

    def headers(self) -> dict[str, str]:
        """Returns Sidecar-Run and Sidecar-Step. Put them only on a call that goes to the sidecar."""
        values = {"Sidecar-Run": self.run, "Sidecar-Step": self.step}
        return {name: quote(value, safe="/:|") for name, value in values.items() if value}


@dataclass(frozen=True)
class Block:
    """A `with run(...)`. Each of its blockers returns a reason why the run must not end yet, or None."""

    run: str
    blockers: dict[Hashable, Callable[[], str | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolCall:
    """What a framework's hook knows of the tool that is running."""

    step: str
    run: str | None = None
    outer: "ToolCall | None" = None


blocks: ContextVar[tuple[Block, ...]] = ContextVar("sidecar_blocks", default=())
tool_call: ContextVar[ToolCall | None] = ContextVar("sidecar_tool_call", default=None)
_names: ContextVar[tuple[str, ...]] = ContextVar("sidecar_steps", default=())


def current() -> Place:
    """Returns the run and the step that a call made here would carry."""
    thread, parts = _in_langgraph()
    tool = tool_call.get()
    path = "/".join(part for part in (*parts, tool.step if tool else None, *_names.get()) if part)
    if len(path) > _MAX_STEP_LENGTH:
        path = path[: _MAX_STEP_LENGTH - 65] + "#" + hashlib.sha256(path.encode()).hexdigest()
    return Place(given_run() or thread or (tool.run if tool else None), path or None)


def given_run() -> str | None:
    """Returns the user's run. It overrides a framework's run, or else `sidecar run` would abort an empty run."""
    entered = blocks.get()
    return entered[-1].run if entered else unquote(os.environ.get("SIDECAR_RUN", "")) or None


@contextmanager
def step(name: str) -> Iterator[None]:
    """Adds a name to the step, so that a call which repeats an earlier one is an effect of its own.

    The name must come out the same on a retry: a loop's index does, the time does not.
    """
    if not isinstance(name, str) or not name:
        raise ValueError(f"A step's name must be a string that is not empty, not {name!r}.")
    outer = _names.get()
    _names.set((*outer, name))
    try:
        yield
    finally:
        _names.set(outer)  # not reset(), which fails when a generator is closed from another context


def enter_tool(step: str, run: str | None = None) -> None:
    tool_call.set(ToolCall(step, run, tool_call.get()))


def leave_tool(step: str) -> None:
    """Does nothing if the tool was never entered, as when an earlier hook has blocked it."""
    tool = tool_call.get()
    if tool and tool.step == step:
        tool_call.set(tool.outer)


@contextmanager
def in_tool(step: str) -> Iterator[None]:
    enter_tool(step)
    try:
        yield
    finally:
        leave_tool(step)


def add_blocker(key: Hashable, why: Callable[[], str | None]) -> None:
    """Keeps the surrounding runs from ending for as long as `why` gives a reason."""
    for block in blocks.get():
        block.blockers[key] = why


def remove_blocker(key: Hashable) -> None:
    for block in blocks.get():
        block.blockers.pop(key, None)


def _in_langgraph() -> tuple[str | None, tuple[str | None, ...]]:
    # A program that has not imported LangGraph is not in a node, and should not pay for the import.
    get_config = getattr(sys.modules.get("langgraph.config"), "get_config", None)
    try:
        config = get_config() if get_config else {}
    except RuntimeError:
        return None, ()
    thread, metadata = config.get("configurable", {}).get("thread_id"), config.get("metadata", {})
    steps = metadata.get("langgraph_checkpoint_ns"), metadata.get("lc_tool_call_id")
    return None if thread is None else str(thread), steps
