"""Takes the run and the step along to threads, pools and processes.

Only this package's context variables go along, so other libraries see no change.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from . import context
from .patching import when_imported, wrap_method

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


@functools.cache
def watch() -> None:
    _patch("threading", "Thread", start=_start_thread)
    _patch("concurrent.futures", "Future", add_done_callback=_add_done_callback)
    _patch("concurrent.futures.thread", "ThreadPoolExecutor", submit=_submit)
    _patch("concurrent.futures.process", "ProcessPoolExecutor", submit=_submit)
    _patch("multiprocessing.process", "BaseProcess", start=_start_process)
    _patch("multiprocessing.pool", "Pool", __init__=_create_pool, **dict.fromkeys(_POOL_METHODS, _give_to_pool))


def _patch(module: str, kind: str, **wrappers: Callable[..., Any]) -> None:
    def patch() -> None:
        for name, wrapper in wrappers.items():
            wrap_method(getattr(importlib.import_module(module), kind), name, wrapper)

    when_imported(module, patch)


class _Carried:
    """A function that runs at the position where it was handed over. It can be pickled if the function can."""

    def __init__(self, function: Callable[..., Any], position: context.Position) -> None:
        self._function, self._position = function, position

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with context.at(self._position):
            return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        from . import clients

        return _arrive, (self._function, self._position.portable(), clients.installed())


def _arrive(function: Callable[..., Any], position: context.Position, installed: list[str] | None) -> _Carried:
    """Runs in another process, which may have started afresh."""
    from . import clients

    if installed is not None:
        clients.install(also=installed)
    return _Carried(function, position)


def _start_thread(start: Callable[[], None], thread: Any) -> None:
    position = context.position()
    if position != context.NOWHERE and thread.ident is None:
        carried = _Carried(thread.run, position.inherited())

        def run() -> None:
            del thread.run  # it refers to the thread, which could then not be freed at once
            carried()

        thread.run = run
    start()


def _start_process(start: Callable[[], None], process: Any) -> None:
    position = context.position()
    if position == context.NOWHERE:
        return start()
    process.run = _Carried(process.run, position.inherited())
    try:
        start()
    finally:
        del process.run


def _add_done_callback(add: Callable[..., None], _: Any, fn: Callable[..., Any]) -> None:
    add(_Carried(fn, context.position()))


def _submit(submit: Callable[..., Any], _: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    carried = _Carried(function, context.position())
    with context.at(context.NOWHERE):  # this may start a worker, which will serve other runs too
        return submit(carried, *args, **kwargs)


def _create_pool(create: Callable[..., None], _: Any, /, *args: Any, **kwargs: Any) -> None:
    with context.at(context.NOWHERE):
        create(*args, **kwargs)


def _give_to_pool(give: Callable[..., Any], _: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    position = context.position()

    def carry(value: Any) -> Any:
        return _Carried(value, position) if callable(value) and not hasattr(value, "__iter__") else value

    return give(_Carried(func, position), *map(carry, args), **{name: carry(value) for name, value in kwargs.items()})
