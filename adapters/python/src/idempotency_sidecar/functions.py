"""A function that is an effect: its arguments and its ending as the sidecar has them, and its undo and lookup."""

import asyncio
import contextlib
import inspect
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import Any

from . import context
from .bridge import Request
from .errors import NotDone

_log = logging.getLogger(__package__)
_MAX_RESULT_SIZE = 100 << 20  # the sidecar reads no longer message

Exceptions = type[BaseException] | tuple[type[BaseException], ...]

running: set[str] = set()  # the effects whose function is running in this process
_loop: asyncio.AbstractEventLoop | None = None


def remember_loop() -> None:
    """An async undo runs on the program's own event loop, to which its connections may be tied."""
    global _loop
    with contextlib.suppress(RuntimeError):  # this thread has none
        _loop = asyncio.get_running_loop()


def encode(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


def _check_keys(value: object) -> None:
    """JSON would turn other keys into strings, and an undo or a lookup would not find what the function was given."""
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise TypeError("the keys of a dict must be strings")
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            _check_keys(member)


def _failure_in(result: object) -> str | None:
    """Reads the result of a library that reports a failure without raising: an HTTP response or a finished process."""
    for name in ("status_code", "status", "returncode"):
        code = getattr(result, name, None)
        if isinstance(code, int) and (code != 0 if name == "returncode" else code >= HTTPStatus.BAD_REQUEST):
            return f"returned a {type(result).__name__} whose {name} is {code}"
    return None


def _plain_form(result: object) -> object:
    """Gives a library's result as JSON if the sidecar can judge it so. A response's body could report a failure."""
    statuses = [getattr(result, name, None) for name in ("status_code", "status")]
    if getattr(result, "returncode", None) == 0 or HTTPStatus.NO_CONTENT in statuses:
        return True
    rows = getattr(result, "rowcount", None)
    return {"rowcount": rows} if isinstance(rows, int) else result


def ending(kind: str, detail: str) -> bytes:
    return encode({"ending": kind, "detail": detail})


def returned(result: object) -> bytes:
    try:
        message = encode({"ending": "returned", "result": result})
    except (TypeError, ValueError, RecursionError) as error:
        return ending("no result", f"returned a result that is not JSON ({error})")
    if len(message) > _MAX_RESULT_SIZE:
        return ending("no result", "returned a result that is too large to store")
    return message


@dataclass(frozen=True)
class Function:
    body: Callable[..., Any]
    name: str
    undo: Callable[..., object] | None = None
    lookup: Callable[..., object] | None = None
    key: Callable[..., str | int] | None = None
    not_done: Exceptions = ()
    owned: bool = False
    settle: float | None = None

    def __post_init__(self) -> None:
        for option in ("undo", "lookup", "key"):
            if not (getattr(self, option) is None or callable(getattr(self, option))):
                raise TypeError(f"The {option} of effect {self.name} must be a function.")
        kinds = self.not_done if isinstance(self.not_done, tuple) else (self.not_done,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise TypeError(f"not_done must be an exception class or a tuple of them, not {self.not_done!r}.")
        if not self.lookup and (self.owned or self.settle is not None):
            raise TypeError(f"Effect {self.name} has no lookup, so owned and settle would do nothing.")

    @cached_property
    def _signatures(self) -> dict[str, inspect.Signature]:
        parts = {"body": self.body, "undo": self.undo, "lookup": self.lookup, "key": self.key}
        return {name: inspect.signature(part) for name, part in parts.items() if part}

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Returns a call as the sidecar reads it. The arguments go by name, however the caller has passed them."""
        bound = self._signatures["body"].bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            try:
                encode(value)
                _check_keys(value)
            except (TypeError, ValueError, RecursionError) as error:
                raise TypeError(
                    f"Effect {self.name} was not run: its argument {name!r} is not JSON ({error}). "
                    "Pass plain data, and reach a connection or a client from inside the function."
                ) from None
        call = {"arguments": bound.arguments, "undo": bool(self.undo), "lookup": bool(self.lookup)}
        for option, before in (("undo", [None]), ("lookup", [])):  # a mistake must show now, and not in an abort
            if helper := getattr(self, option):
                self._bind(helper, option, before, bound.arguments)
        key = self._bind(self.key, "key", [], bound.arguments)() if self.key else None
        if self.key and (not isinstance(key, str | int) or isinstance(key, bool)):
            raise TypeError(f"Effect {self.name} was not run: its key must give a string or an integer, not {key!r}.")
        return call | {"key": None if key is None else str(key), "owned": self.owned, "settle": self.settle}

    def _bind(
        self, helper: Callable[..., object], option: str, before: list[Any], arguments: dict[str, Any]
    ) -> Callable[[], object]:
        """Passes the arguments by name if the helper has the function's names, and otherwise by position."""
        own = self._signatures["body"]
        bound = inspect.BoundArguments(own, arguments)
        by_name = dict(zip(own.parameters, bound.args, strict=False)) | bound.kwargs
        ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [(bound.args, bound.kwargs), ((), by_name)]
        signature = self._signatures[option]
        if len(by_name) == len(bound.args) + len(bound.kwargs) and by_name.keys() <= signature.parameters.keys():
            ways.reverse()
        if arguments.keys() <= own.parameters.keys():  # else an earlier version of the function stored them
            for args, kwargs in ways:
                with contextlib.suppress(TypeError):
                    call = signature.bind(*before, *args, **kwargs)
                    return lambda: helper(*call.args, **call.kwargs)  # noqa: B023 (the loop ends here)
        wanted = ", ".join(["result"] * len(before) + [*arguments])
        raise TypeError(f"The {option} of effect {self.name} must take ({wanted}).")

    def raised(self, error: BaseException) -> bytes:
        """Names only the exception's class, since its message can quote a secret."""
        kind = "not done" if isinstance(error, NotDone) or isinstance(error, self.not_done) else "failed"
        return ending(kind, f"raised {type(error).__name__}")

    def serve_undo(self, request: Request) -> None:
        def judge(result: object) -> bytes:
            if result is False:
                return ending("not done", "returned False")
            if failure := _failure_in(result):
                return ending("failed", failure)
            return returned(_plain_form(result))  # the sidecar looks for a sign of success in it

        assert self.undo
        self._serve(request, self.undo, "undo", [request.message.get("result")], judge)

    def serve_lookup(self, request: Request) -> None:
        def judge(result: object) -> bytes:
            if result is None:
                return ending("absent", "returned None")
            if not result:
                return ending("failed", f"returned {result!r}, which is neither a result nor None")
            return returned(result)

        assert self.lookup
        if request.message["effect"] in running:
            request.reply(ending("failed", "was not asked, because the function is still running"))
        else:
            self._serve(request, self.lookup, "lookup", [], judge)

    def _serve(
        self,
        request: Request,
        helper: Callable[..., object],
        option: str,
        before: list[Any],
        judge: Callable[[object], bytes],
    ) -> None:
        context.NOWHERE.enter()
        context.frame.set(replace(context.frame.get(), within=request.message["effect"]))
        try:
            call = self._bind(helper, option, before, request.message["arguments"])
        except TypeError as error:
            request.reply(ending("not done", f"cannot be called: {error}"))
            return
        try:
            result = call()
            message = judge(_wait_for(result) if inspect.isawaitable(result) else result)
        except BaseException as error:
            _log.exception("The %s of effect %s raised an exception.", option, self.name)
            message = self.raised(error)
        request.reply(message)


def _wait_for(awaitable: Awaitable[object]) -> object:
    async def wait() -> object:
        return await awaitable

    loop = _loop
    return (
        asyncio.run_coroutine_threadsafe(wait(), loop).result() if loop and loop.is_running() else asyncio.run(wait())
    )
