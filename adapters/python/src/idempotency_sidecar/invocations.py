"""What the hooks of AutoGen, AG2, Agent Framework and Pydantic AI share: an agent's loop, and a tool call in it."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from . import context, streams
from .frames import Frame, new_id
from .notes import Notes
from .turns import Turn

# The name under which a framework's own state keeps what lets a resume continue its invocation and its turn.
BOOKMARK = "_idempotency_sidecar"


class Invocation:
    """One call of an agent, a team or a workflow. Until it is told how it has ended, it keeps the run open.

    A call inside another of the same framework is a part of that one, which alone says how the work has ended.
    """

    def __init__(self, framework: str, name: str | None) -> None:
        self._framework, self._key = framework, (framework, name)
        self._turn: Turn | None = None
        self._has_ended = False
        outer, loop = context.frame.get(), (framework, len(context.blocks.get()))
        self.is_inner = outer.loop == loop
        self._program_sees_end = not self.is_inner and not outer.notes  # in a tool, the tool or the model sees it
        if self.is_inner:
            self.frame = outer.attempting()
        else:
            frame, self._turn = context.invocation()
            self.frame = replace(frame, loop=loop)
        if self._program_sees_end:
            context.add_failure(self._key, lambda: None)  # it takes the place of a try that was stopped

    def resume(self, answered: Iterable[str], bookmark: Mapping[str, Any] | None = None) -> None:
        """Continues after a pause, given the ids of the requests that now have an answer."""
        if self.is_inner:
            return
        for request in answered:
            context.remove_blocker((self._framework, request))
        if bookmark and not self.frame.notes:  # an agent in a tool continues that model's invocation
            self.frame = replace(self.frame, invocation=bookmark["invocation"])
            if self._turn:
                self._turn.resume(bookmark["turn"])

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Sees a failure or a cancellation. What to make of a failure is up to the program, which gets the error."""
        if self._program_sees_end and not self._has_ended:
            context.add_blocker(self, lambda: None if self._has_ended else streams.UNREAD)
        try:
            yield
        except asyncio.CancelledError:
            if not self._has_ended:
                self.stop("was cancelled")
            raise
        except Exception:
            self._end()
            raise

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.watching(), context.entered(self.frame):
            yield

    def succeed(self) -> None:
        self._end()
        if self._turn:
            self._turn.end()

    def pause(self, requests: Iterable[str], why: str) -> None:
        self._end()
        for request in () if self.is_inner else requests:
            context.add_blocker((self._framework, request), lambda: why)

    def stop(self, how: str) -> None:
        """Keeps the run from being committed, until the same agent is tried again."""
        self._end()
        if self._program_sees_end:
            context.add_failure(self._key, lambda: f"an invocation of {self._framework} {how}")

    def _end(self) -> None:
        self._has_ended = True
        context.remove_blocker(self)


def bookmark_of(frame: Frame) -> dict[str, str | None]:
    return {"invocation": frame.invocation, "turn": frame.turn.bookmark() if frame.turn else None}


def response_id(shared: object) -> str:
    """Returns the attempt of a model response, given an object that only its tool calls share."""
    return str(vars(shared).setdefault(BOOKMARK, new_id()))


@contextmanager
def calling_tool(name: str, response: str | None = None) -> Iterator[Notes]:
    """Runs a model's tool call. The step leaves out the call's id, which is new when the model tries again."""
    outer = context.frame.get()
    with context.entered((outer.responding(response) if response else outer).calling_tool()) as frame:
        assert frame.notes
        with context.in_tool(name):
            yield frame.notes
