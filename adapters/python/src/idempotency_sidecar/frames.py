"""Scopes and attempts. Each framework's hooks only say which of the moves below the program is making.

A scope is made of names and counts that come out the same when the work is tried again. An attempt is random.
"""

import os
import threading
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from .notes import Notes
from .turns import Turn


def new_id() -> str:
    return os.urandom(8).hex()


class Counts:
    """Numbers the things that one execution of some code starts. Its retry begins at one again."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Counts"], tuple[()]]:
        return Counts, ()  # a lock cannot go to another process

    def next(self, key: Hashable) -> int:
        with self._lock:
            self._counts[key] += 1
            return self._counts[key]


@dataclass(frozen=True)
class Frame:
    """Where the running code is. A move returns a new frame."""

    run: str | None = None  # the run that a framework named
    turn: Turn | None = None
    scope: tuple[str, ...] = ()
    tool_scope: tuple[str, ...] = ()  # the parts of the scope that also keep a model's calls apart
    attempt: str | None = None
    invocation: str | None = None  # None outside a framework, where the scope is the step
    response: str | None = None  # the attempt of the model response whose tool calls are being dispatched
    notes: Notes | None = None  # set inside a model's tool call
    repeat: str | None = None
    loop: Hashable = None  # tells an agent that it is a part of a team, a workflow or an agent of its own framework
    counts: Counts = field(default_factory=Counts)

    def named(self, name: str) -> "Frame":
        """Enters a part that the code has set apart, for its own calls and for a model's."""
        return replace(self, scope=(*self.scope, name), tool_scope=(*self.tool_scope, name))

    def visiting(self, node: str, visit: int | str = 1, branch: int = 0) -> "Frame":
        """Enters a node. A model's calls ignore a first visit, since a model can reach another agent by a handoff."""
        if visit == 1 and branch == 0:
            return replace(self, scope=(*self.scope, node))
        return self.named(f"{node}#{visit}" + (f".{branch}" if branch else ""))

    def count(self, name: str) -> int:
        return self.counts.next((self.scope, name))

    def attempting(self) -> "Frame":
        """Begins an execution of a node, or its retry."""
        return replace(self, attempt=new_id(), response=None, counts=Counts())

    def invoking(self, invocation: str | None = None) -> "Frame":
        """Begins an agent's loop. An agent that a model uses as a tool continues that model's invocation."""
        invocation = self.invocation if self.notes else invocation or new_id()
        return replace(self.attempting(), invocation=invocation)

    def responding(self, response: str | None = None) -> "Frame":
        """Begins the tool calls of one model response."""
        return replace(self, response=response or new_id())

    def calling_tool(self) -> "Frame":
        """Enters a model's tool call. Every tool has the same scope, since a model can retry through another."""
        return replace(
            self,
            scope=(*self.tool_scope, "tools"),
            attempt=self.response or new_id(),
            invocation=self.invocation or self.attempt or new_id(),
            response=None,
            notes=Notes(),
            counts=Counts(),
        )
