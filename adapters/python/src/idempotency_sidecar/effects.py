"""@effect: makes a function an effect in the same ledger and run as the program's HTTP calls."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast, overload

from . import bridge, clients, function_calls
from .functions import Exceptions, Function, remember_loop

_P = ParamSpec("_P")
_R = TypeVar("_R")
_NAME = re.compile(r"[\w$][\w$.:-]{0,127}")
_declared: dict[str, Function] = {}


@overload
def effect(function: Callable[_P, _R], /) -> Callable[_P, _R]: ...


@overload
def effect(
    *,
    undo: Callable[..., object] | None = None,
    lookup: Callable[..., object] | None = None,
    key: Callable[..., str | int] | None = None,
    name: str | None = None,
    not_done: Exceptions = (),
    owned: bool = False,
    settle: float | None = None,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...


def effect(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Runs a plain or async function once, however often it is retried. Its arguments and its result must be JSON.

    `undo(result, *args, **kwargs)` reverses it when its run is aborted: it returns None or True, or else raises.
    `lookup(*args, **kwargs)` says what became of a call whose outcome is unknown: it returns the result, or None if
    nothing happened. `key(*args, **kwargs)` gives a business key. `not_done` names the exceptions that, like NotDone,
    mean that nothing happened. `owned` says that the lookup finds only what the call made, and `settle` is the seconds
    after which its None counts.
    """
    if function is None:
        return functools.partial(effect, **options)
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"@effect takes a plain or an async function, and its options by name, not {function!r}.")
    options["name"] = options.get("name") or getattr(function, "__name__", "")
    declared = Function(function, **options)
    _declare(declared)

    if inspect.iscoroutinefunction(function):

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            return await function_calls.Call(declared, args, kwargs).make_async()

        return functools.wraps(function)(guarded_async)

    def guarded(*args: Any, **kwargs: Any) -> Any:
        return function_calls.Call(declared, args, kwargs).make()

    return cast(Any, functools.wraps(function)(guarded))


def _declare(function: Function) -> None:
    if not _NAME.fullmatch(function.name):
        raise ValueError(
            f"{function.name!r} cannot name an effect. Pass name=, with 1 to 128 letters, digits, underscores, "
            "dots, colons and dashes."
        )
    if (first := _declared.setdefault(function.name, function)) is not function:
        raise ValueError(
            f"This process already has an effect named {function.name!r}, in module {first.body.__module__}. "
            "The sidecar would give one the results and the undos of the other. Pass another name= to one of them."
        )
    if function.undo:
        bridge.add_offer(f"undo {function.name}", function.serve_undo)
    if function.lookup:
        bridge.add_offer(f"lookup {function.name}", function.serve_lookup)


def attach_effects() -> None:
    """Has this process run the undos and lookups of its @effect functions from now on, until it exits.

    Entering run() and calling such a function do that too. A process that only waits for undos calls this.
    """
    remember_loop()
    clients.install_unless_attached()
    bridge.attached()
