"""Ends a run with its block: a commit on success, an abort on a failure, and neither on anything else."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any

from . import context, control, frameworks
from .errors import ApprovalPending, InFlight, Locked, RunStuck, SidecarDown, SidecarError
from .frames import new_id

_log = logging.getLogger(__package__)
_MAX_ID_LENGTH = 255

# Exception classes, by name so that no framework is imported. LangGraph's pauses all derive from the first.
_FRAMEWORK_PAUSES = {"GraphBubbleUp", "NodeCancelledError", "HumanFeedbackPending"}
_NO_FAILURES = (KeyboardInterrupt, SystemExit, SidecarDown, ApprovalPending, InFlight, Locked)


class Run:
    """A run, for `with` or `async with`. Afterwards, `state` is what became of it."""

    def __init__(self, id: str, *, wait: float = 30) -> None:
        if not isinstance(id, str) or not 0 < len(id) <= _MAX_ID_LENGTH:
            raise ValueError(f"A run's id must be a string of 1 to {_MAX_ID_LENGTH} characters, not {id!r:.80}.")
        if not wait >= 0:
            raise ValueError(f"wait must be a number of seconds, 0 or more, not {wait!r}.")
        self.id = id
        self.state = "open"
        self.not_undone: list[dict[str, str]] = []
        self.left_open: str | None = None
        self._wait = wait
        self._block: context.Block | None = None

    def commit(self) -> None:
        """Makes the run final, and sends its deferred effects."""
        self._end("commit")

    def abort(self) -> None:
        """Undoes the run."""
        self._end("abort")
        for left in self.not_undone:
            _log.warning("Run %r: effect %s was not undone: %s", self.id, left["effect"], left["reason"])

    def summary(self, credentials: Mapping[str, str] | None = None) -> str:
        """Returns a short text of what the run has done, for the prompt of a restarted agent. It needs no block.

        The values and results of a call that had credentials are shown only if `credentials` has the same headers.
        """
        return control.find().fetch("GET", control.run_path(self.id, "summary"), headers=credentials).decode()

    def allow_repeat(self, effect: str) -> None:
        """Records a person's consent to repeat an effect. The next call that repeats it is sent."""
        control.find().fetch("POST", control.run_path(self.id, "repeat"), body={"effect": effect})

    def __enter__(self) -> "Run":
        control.find().refresh()
        return self._open()

    async def __aenter__(self) -> "Run":
        await asyncio.to_thread(control.find().refresh)
        return self._open()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._close(error):
            self._finish(error)

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._close(error):
            await asyncio.to_thread(self._finish, error)

    def _open(self) -> "Run":
        if self._block:
            raise RuntimeError("This Run is in use. Call run() for each block.")
        frameworks.watch()
        self._block, self._outer, self._tool = context.Block(self.id), context.blocks.get(), context.tool_call.get()
        context.blocks.set((*self._outer, self._block))
        self._frame = context.frame.get()
        context.frame.set(replace(self._frame, attempt=new_id()))
        return self

    def _close(self, error: BaseException | None) -> bool:
        """Leaves the block, and reports whether the run is to end."""
        block, self._block = self._block, None
        assert block
        if context.blocks.get()[-1:] and context.blocks.get()[-1] is block:  # a generator can be closed from elsewhere
            context.blocks.set(self._outer)
            context.tool_call.set(self._tool)
            context.frame.set(self._frame)
        if self.state != "open" or any(outer.run == self.id for outer in self._outer):
            return False
        self.left_open = _interruption(error) or next(filter(None, (why() for why in [*block.blockers.values()])), None)
        if self.left_open:
            _log.warning("Run %r is left open: %s.", self.id, self.left_open)
        return not self.left_open

    def _finish(self, error: BaseException | None) -> None:
        if error is not None:
            try:
                self.abort()
            except SidecarError as failure:  # the block's own exception is the one that its caller handles
                _log.error("Run %r was not undone: %s", self.id, failure)
            return
        try:
            self.commit()
        except ApprovalPending:
            self.left_open = "a call waits for approval"
            _log.warning("Run %r is left open: %s.", self.id, self.left_open)

    def _end(self, verb: str) -> None:
        path = control.run_path(self.id, f"{verb}?wait={round(self._wait * 1000)}ms")
        report = control.find().ask("POST", path, self._wait)
        self.state, self.not_undone = report["state"], report["not_undone"] or []
        if self.state == "stuck":
            raise RunStuck(f"Run {self.id!r} needs a person; see `sidecar runs show`. {report.get('reason', '')}")


def run(id: str, *, wait: float = 30) -> Run:
    """Puts the block's calls in a run. Its end waits up to `wait` seconds for undos or deferred sends."""
    return Run(id, wait=wait)


def _interruption(error: BaseException | None) -> str | None:
    """Says why an exception is not the run's failure, if it is not."""
    if error is None:
        return None
    # A cancellation counts only as the exception itself. As a cause, it is usually part of a timeout.
    if not isinstance(error, Exception):
        return f"the block ended with {type(error).__name__}"
    for cause in _causes(error, set()):
        if isinstance(cause, _NO_FAILURES) or _FRAMEWORK_PAUSES & {kind.__name__ for kind in type(cause).__mro__}:
            return f"the block ended with {type(cause).__name__}"
    return None


def _causes(error: Any, seen: set[int]) -> Iterator[BaseException]:
    """Yields the exception and all that it wraps. SDKs chain their client's errors, and task groups collect them."""
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    members = getattr(error, "exceptions", ())
    for inner in (error.__cause__, error.__context__, *(members if isinstance(members, tuple | list) else ())):
        yield from _causes(inner, seen)
