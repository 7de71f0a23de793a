"""Keeps a run open while a framework's generator has work left, since it does that work only as it is read."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any

from . import context
from .frames import Frame
from .patching import wrap_method

UNREAD = "a stream was not read to its end"


def watch(cls: Any, name: str, may_end_after: Callable[[Any], bool]) -> None:
    """Wraps a method that returns a generator. `may_end_after` says whether the reader may stop at an item."""

    def wrapper(original: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
        stream = original(*args, **kwargs)
        if inspect.isgenerator(stream):
            return _read(stream, _Progress(may_end_after))
        return _aread(stream, _Progress(may_end_after)) if inspect.isasyncgen(stream) else stream

    wrap_method(cls, name, wrapper)


async def within(frame: Frame, stream: Any) -> AsyncGenerator[Any, None]:
    """Runs an async generator in a frame. A generator shares its reader's context, so each item leaves the frame."""
    async with aclosing(stream):
        while True:
            with context.entered(frame):
                try:
                    item = await anext(stream)
                except StopAsyncIteration:
                    return
                frame = context.frame.get()  # a step() can span a yield
            yield item


class _Progress:
    """Tracks one stream. It has no reference to the generator, so a dropped generator is still closed at once."""

    def __init__(self, may_end_after: Callable[[Any], bool]) -> None:
        self._may_end_after, self._done = may_end_after, False
        context.add_blocker(self, lambda: None if self._done else UNREAD)

    def record(self, item: Any) -> Any:
        self._done = self._may_end_after(item)
        return item

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:
            self._done = True
            context.remove_blocker(self)


def _read(stream: Any, progress: _Progress) -> Generator[Any, None, None]:
    try:
        with progress:
            for item in stream:
                yield progress.record(item)
    finally:
        stream.close()


async def _aread(stream: Any, progress: _Progress) -> AsyncGenerator[Any, None]:
    async with aclosing(stream):
        with progress:
            async for item in stream:
                yield progress.record(item)
