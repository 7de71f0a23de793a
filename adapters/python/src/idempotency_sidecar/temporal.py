"""Temporal: the workflow as the run, an activity as a turn of it, and each try of the activity as an attempt."""

import functools
import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor, Worker

from . import context, patching
from .frames import Frame, new_id
from .turns import GivenTurn

_MAX_ID_LENGTH = 255


def hook() -> None:
    from temporalio.worker.workflow_sandbox._importer import Importer

    patching.wrap_method(Worker, "__init__", _init)
    # The sandbox imports a workflow's file anew, with all that it imports. Those copies must not be patched again.
    patching.wrap_method(Importer, "_is_passed_through", _is_passed_through)
    patching.sandboxes.append(Importer.current_importer)


def _is_passed_through(original: Any, _: Any, /, name: str) -> bool:
    return name.partition(".")[0] == __package__ or bool(original(name))


def _init(init: Any, _: Any, /, *args: Any, interceptors: Any = (), **kwargs: Any) -> None:
    others = [other for other in interceptors if not isinstance(other, _Interceptor)]  # config() lists this one
    init(*args, interceptors=[*others, _Interceptor()], **kwargs)


class _Interceptor(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Activity(next)


class _Activity(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if input.executor and not isinstance(input.executor, ThreadPoolExecutor):
            return await self.next.execute_activity(replace(input, fn=functools.partial(_in_process, input.fn)))
        with context.entered(_frame()):
            return await self.next.execute_activity(input)


def _in_process(function: Any, /, *args: Any) -> Any:
    """Runs an activity in a pool's process, which gets no context from the worker."""
    with context.entered(_frame()):
        return function(*args)


def _frame() -> Frame:
    """An activity is known by its execution's id and its own, since a workflow's id can be used again for new work."""
    info = activity.info()
    run = _shortened(info.workflow_id or info.activity_id)  # an activity can stand alone
    place = _shortened(f"{info.activity_type}/{info.workflow_run_id or info.activity_run_id}/{info.activity_id}")
    attempt = new_id()
    frame = Frame(run=run, turn=GivenTurn(context.given_run() or run, place), attempt=attempt, invocation=attempt)
    return frame.named(place) if context.blocks.get() else frame  # in a block, a turn is no part of the scope


def _shortened(id: str) -> str:
    if len(id) <= _MAX_ID_LENGTH:
        return id
    return id[: _MAX_ID_LENGTH - 65] + "#" + hashlib.sha256(id.encode()).hexdigest()
