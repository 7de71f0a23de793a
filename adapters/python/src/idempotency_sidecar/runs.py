"""Ends a run with its block: a commit on success, an abort on a failure, and neither on anything else."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from types import TracebackType
from typing import Any

from . import bridge, clients, context, control, functions
from .errors import (
    ApprovalPending,
    Call,
    InFlight,
    Locked,
    NotFound,
    OutcomeUnknown,
    Paused,
    RunClosed,
    RunIncomplete,
    RunStuck,
    SidecarDown,
    SidecarError,
)
from .frames import Paths, new_id

_log = logging.getLogger(__package__)
_MAX_ID_LENGTH = 255

# Exception classes, by name so that no framework is imported. LangGraph's pauses all derive from the first.
_FRAMEWORK_PAUSES = {"GraphBubbleUp", "NodeCancelledError", "HumanFeedbackPending", "RunCancelled"}
_NO_FAILURES = (KeyboardInterrupt, SystemExit, SidecarDown, ApprovalPending, InFlight, Locked, OutcomeUnknown, Paused)

_Exceptions = type[BaseException] | tuple[type[BaseException], ...]


class Run:
    """A run, for `with` or `async with`. Afterwards, `state` is what became of it."""

    def __init__(
        self,
        id: str,
        *,
        wait: float = 30,
        partial: bool = False,
        abort_on: _Exceptions = Exception,
        restart: bool = False,
    ) -> None:
        if not isinstance(id, str) or not 0 < len(id) <= _MAX_ID_LENGTH:
            raise ValueError(f"A run's id must be a string of 1 to {_MAX_ID_LENGTH} characters, not {id!r:.80}.")
        if not wait >= 0:
            raise ValueError(f"wait must be a number of seconds, 0 or more, not {wait!r}.")
        kinds = abort_on if isinstance(abort_on, tuple) else (abort_on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise ValueError(f"abort_on must be an exception class or a tuple of them, not {abort_on!r}.")
        self.id = id
        self.state = "open"
        self.not_undone: list[dict[str, str]] = []
        self.left_open: str | None = None
        self._wait, self._partial, self._abort_on, self._restart = wait, partial, kinds, restart
        self._block: context.Block | None = None

    def commit(self, *, partial: bool = False) -> None:
        """Makes the run final, and sends its deferred effects. Unless it is partial, it can raise RunIncomplete."""
        self._commit(self._block, partial or self._partial)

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
        self._prepare()
        return self._open()

    async def __aenter__(self) -> "Run":
        functions.remember_loop()
        await asyncio.to_thread(self._prepare)
        return self._open()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if block := self._close(error):
            self._finish(block, error)

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if block := self._close(error):
            await asyncio.to_thread(self._finish, block, error)

    def _prepare(self) -> None:
        control.find().refresh()
        bridge.attach_for_offers()
        if self._restart and not context.is_inside(self.id):
            try:
                self._ask("restart")
            except (RunClosed, InFlight):  # it is closed for good, or is still being undone
                self.state = self._report()["state"]
                raise

    def _open(self) -> "Run":
        if self._block:
            raise RuntimeError("This Run is already in a `with` block. Call run() again for each block.")
        clients.install_unless_attached()
        self.state, self.left_open = "open", None
        self._block, self._outer = context.Block(self.id), context.variables()
        self._is_inner = context.is_inside(self.id)
        context.leave_the_starter(self.id)
        context.blocks.set((*context.blocks.get(), self._block))
        here = context.frame.get()
        context.frame.set(replace(here, attempt=new_id(), paths=here.paths if self._is_inner else Paths()))
        return self

    def _close(self, error: BaseException | None) -> context.Block | None:
        """Leaves the block, and returns it unless the run's end is up to other code."""
        block, self._block = self._block, None
        assert block
        block.ended.set()
        if context.blocks.get()[-1:] and context.blocks.get()[-1] is block:  # a generator can be closed from elsewhere
            self._outer.enter()
        if error is None and block.writes.run_closed:
            return block
        if self.state != "open" or self._is_inner:
            return None
        reason = interruption(error) or _first_reason(block.blockers.values()) or self._why_not_abort(block, error)
        if reason:
            self._leave_open(reason)
        # `sidecar run --undo-on-failure` aborts a run whose program exits or is stopped inside its block.
        return block if error is None or isinstance(error, Exception) else None

    def _why_not_abort(self, block: context.Block, error: BaseException | None) -> str | None:
        if error is None:
            return None
        if block.writes.unknown:
            return "a call's outcome is unknown"
        if _is_one_of(error, self._abort_on):
            return None
        return f"the block ended with {type(error).__name__}, which abort_on does not name"

    def _leave_open(self, reason: str) -> None:
        self.left_open = reason
        _log.warning("Run %r is left open: %s.", self.id, reason)

    def _finish(self, block: context.Block, error: BaseException | None) -> None:
        try:
            if not self.left_open:
                self._abort_or_commit(block, error)
        finally:
            if self.left_open:
                self._tell_the_launcher()

    def _tell_the_launcher(self) -> None:
        """Keeps `sidecar run --undo-on-failure` from aborting a run that is left open on purpose."""
        if control.find().launch_path:
            with contextlib.suppress(SidecarError):  # the sidecar is down, or the run has no effect yet
                control.find().fetch("GET", control.run_path(self.id) + "?left_open=true")

    def _abort_or_commit(self, block: context.Block, error: BaseException | None) -> None:
        if error is not None:
            try:
                self.abort()
            except SidecarError as failure:  # the block's own exception is the one that its caller handles
                _log.error("Run %r was not undone: %s", self.id, failure)
            return
        if block.writes.run_closed:
            self.state = self._report()["state"]
            raise RunClosed(
                f"Run {self.id!r} had already ended, so a call of this block was not sent. "
                "Give new work a new id. To try an aborted run again from its beginning, pass restart=True.",
                HTTPStatus.CONFLICT,
            )
        try:
            if failure_reason := _first_reason(block.failures.values()):
                raise self._incomplete(failure_reason)
            self._commit(block, self._partial)
        except ApprovalPending:
            self._leave_open("a call waits for approval")
        except RunIncomplete as incomplete:
            self.left_open = incomplete.detail
            raise

    def _commit(self, block: context.Block | None, partial: bool) -> None:
        if block and not partial and block.writes.need_review():
            report = self._report()
            if report["state"] == "open" and (calls := block.writes.unfinished(report)):
                raise self._incomplete("; ".join(map(_describe, calls)), calls)
        self._end("commit", "&partial=true" if partial else "")

    def _incomplete(self, reason: str, calls: Iterable[Call] = ()) -> RunIncomplete:
        return RunIncomplete(
            f"Run {self.id!r} was not committed, and is still open: {reason}. "
            "Run the block again to finish it, call abort() to undo it, or call commit(partial=True) to keep it.",
            HTTPStatus.CONFLICT,
            calls=calls,
        )

    def _report(self) -> dict[str, Any]:
        try:
            return control.find().ask("GET", control.run_path(self.id))
        except NotFound:  # a run begins with its first effect
            return {"state": "open", "effects": [], "failed": []}

    def _ask(self, verb: str, parameters: str = "") -> dict[str, Any]:
        bridge.attach_for_offers()
        path = control.run_path(self.id, f"{verb}?wait={round(self._wait * 1000)}ms{parameters}")
        return control.find().ask("POST", path, self._wait)

    def _end(self, verb: str, parameters: str = "") -> None:
        report = self._ask(verb, parameters)
        self.state, self.not_undone, self.left_open = report["state"], report["not_undone"] or [], None
        if self.state == "stuck":
            raise RunStuck(f"Run {self.id!r} needs a person; see `sidecar runs show`. {report.get('reason', '')}")


def run(
    id: str, *, wait: float = 30, partial: bool = False, abort_on: _Exceptions = Exception, restart: bool = False
) -> Run:
    """Puts the block's calls in a run. Its end waits up to `wait` seconds for lookups, undos or deferred sends.

    `partial` commits the run even if some of its calls failed or are unknown. `abort_on` names the exceptions that
    abort it, and any other leaves it open. `restart` first opens the run again if an earlier block aborted it.
    """
    return Run(id, wait=wait, partial=partial, abort_on=abort_on, restart=restart)


def _first_reason(checks: Iterable[Callable[[], str | None]]) -> str | None:
    return next(filter(None, (why() for why in [*checks])), None)


def _describe(call: Call) -> str:
    name = f"effect {call['effect']}" if "effect" in call else "a call"
    return name + (f" of route {call['route']}" if call["route"] else "") + f" is unfinished ({call['reason']})"


def _is_one_of(error: BaseException, kinds: _Exceptions) -> bool:
    """Looks inside an exception group, since a task group wraps what its tasks raise."""
    return isinstance(error, kinds) or isinstance(error, BaseExceptionGroup) and error.subgroup(kinds) is not None


def interruption(error: BaseException | None, but: _Exceptions = ()) -> str | None:
    """Says why an exception is not a block's failure, if it is not. Those in `but` are failures all the same."""
    if error is None:
        return None
    # A cancellation counts only as the exception itself. As a cause, it is usually part of a timeout.
    if not isinstance(error, Exception):
        return f"the block ended with {type(error).__name__}"
    for cause in _causes(error, set()):
        if isinstance(cause, but):
            continue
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
