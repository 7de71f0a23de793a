"""Stops a crew as soon as one of its tools waits for approval. CrewAI would try the tool again, and then go on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus

from .errors import ApprovalPending
from .notes import Notes

# The effects that the outermost crew or agent waits for. Its tasks and the crews in its tools share the list.
_waiting: ContextVar[list[str | None] | None] = ContextVar("sidecar_crew_waits", default=None)


def hook() -> None:
    from crewai.agent import core

    core._passthrough_exceptions = (*core._passthrough_exceptions, ApprovalPending)  # or the task would be retried


@contextmanager
def stopping() -> Iterator[None]:
    """Runs a crew, a task or an agent, which raises ApprovalPending in place of a result if a call waits."""
    outer = _waiting.get()
    _waiting.set([] if outer is None else outer)
    try:
        yield
        stop_if_waiting()
    finally:
        _waiting.set(outer)


def tool_ended(notes: Notes) -> None:
    if (waiting := _waiting.get()) is not None:
        waiting.extend(notes.awaiting_approval)


def stop_if_waiting() -> None:
    if waiting := _waiting.get():
        raise ApprovalPending(
            f"The crew has stopped, because effect {waiting[0]} waits for approval. "
            "Once a person has decided, kick it off again in the same run.",
            HTTPStatus.CONFLICT,
            waiting[0],
        )
