"""Tells `sidecar run --undo-on-failure` that its program ends in a pause, so that the launch's run is not committed."""

import atexit
import functools
import os
from collections.abc import Callable, Hashable

Blockers = dict[Hashable, Callable[[], str | None]]


@functools.cache
def blockers() -> Blockers | None:
    """Returns the launch's blockers, which are as a block's, or None if no launch is going to commit."""
    path = os.environ.get("SIDECAR_PAUSE_FILE")
    if not path:
        return None
    found: Blockers = {}
    atexit.register(_report, found, path)
    return found


def _report(found: Blockers, path: str) -> None:
    if reason := next(filter(None, (why() for why in [*found.values()])), None):
        with open(path, "w", encoding="utf-8") as file:
            file.write(reason)
