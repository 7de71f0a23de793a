"""Counts a chat's turns, so that a later turn's equal request is sent and a resubmitted turn's is not.

A turn ends when a top-level invocation ends well. Until then, each invocation is the same turn.
"""

import asyncio
import contextlib
import logging
import os
import threading

from . import control
from .errors import RunIncomplete, SidecarError

_log = logging.getLogger(__package__)
_WAIT = 30  # seconds, for the lookups and the deferred sends at a turn's end
_lock = threading.Lock()
_started = os.urandom(6).hex()
_counted: dict[str | None, int] = {}  # for a run, or for no run: how many turns this process has ended
_unreported: dict[str, int] = {}  # for a run: a turn that ended while the sidecar was down


def process_id() -> str:
    """Differs in each start of a program, and in each of its forks."""
    return f"{_started}-{os.getpid()}"


class Turn:
    """A turn that the process counts.

    A relaunched program counts from zero again, and so gets the turns that it had, unless they are `per_process`.
    """

    def __init__(self, run: str | None, per_process: bool = False) -> None:
        self.run = run
        self._number = _counted.get(run, 0)
        self._label = f"{process_id()}-{self._number}" if per_process else str(self._number)

    def label(self) -> str:
        return self._label

    def bookmark(self) -> str | None:
        """Returns what a framework must save with its state, for `resume` in another process."""
        return self._label

    def resume(self, bookmark: str | None) -> None:
        if bookmark:
            self._label = bookmark
            self._number = int(bookmark) if bookmark.isdecimal() else self._number

    def begin(self) -> None:
        pass

    def end(self) -> None:
        with _lock:
            _counted[self.run] = max(_counted.get(self.run, 0), self._number + 1)

    async def abegin(self) -> None:
        pass

    async def aend(self) -> None:
        self.end()


class GivenTurn(Turn):
    """A turn that a workflow engine names, and tries again under that name. No agent in it ends it."""

    def __init__(self, run: str, label: str) -> None:
        self.run, self._label = run, label

    def bookmark(self) -> None:
        return None

    def resume(self, bookmark: str | None) -> None:
        pass


class StoredTurn(Turn):
    """A turn of a run that only a framework named. The sidecar counts these, since such a run outlives any process."""

    def __init__(self, run: str) -> None:
        self.run, self._path = run, control.run_path(run, "turn")
        self._stored: int | None = None

    def label(self) -> str:
        """Raises SidecarDown if the turn is still not known, so that no write is sent in the wrong turn."""
        if self._stored is None:
            self._report()
            self._stored = int(control.find().ask("GET", self._path)["turn"])
        return str(self._stored)

    def bookmark(self) -> None:
        return None

    def resume(self, bookmark: str | None) -> None:
        pass

    def begin(self) -> None:
        """Reads the turn before any work, so that two submissions at once are one turn."""
        with contextlib.suppress(SidecarError):  # an invocation that makes no call needs no sidecar
            self.label()

    def end(self) -> None:
        if self._stored is None:
            return
        _unreported[str(self.run)] = self._stored
        try:
            self._report()
        except SidecarError as error:
            _log.warning("Run %r: could not end the turn, and will retry at the next turn: %s", self.run, error)

    async def abegin(self) -> None:
        await asyncio.to_thread(self.begin)

    async def aend(self) -> None:
        await asyncio.to_thread(self.end)

    def _report(self) -> None:
        """Ends the turn, which sends what it deferred. Only the sidecar knows which number the next turn has.

        It logs what was not sent, and does not raise. The chat's answer would be lost, and its user would ask again.
        """
        run = str(self.run)
        ended = _unreported.get(run)
        if ended is None:
            return
        try:
            answer = control.find().ask("POST", f"{self._path}?wait={_WAIT}s", _WAIT, {"ended": ended})
        except RunIncomplete as incomplete:
            _log.error("%s", incomplete)
        else:
            if (sending := answer.get("sending")) and sending["state"] == "stuck":
                _log.error(
                    "Run %r needs a person; see `sidecar runs show`. %s", sending["id"], sending.get("reason", "")
                )
        with _lock:
            if _unreported.get(run) == ended:
                del _unreported[run]
