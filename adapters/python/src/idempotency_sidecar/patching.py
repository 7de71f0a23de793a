"""Patches other libraries as they are imported. The order of imports does not matter, and no import is forced."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each says whether this thread is importing a sandbox's own copy of a module, which makes no calls.
sandboxes: list[Callable[[], object]] = []


def wrap_method(cls: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a method with `wrapper`, which is given the bound original, the instance, and the call's arguments."""
    import inspect  # not at the top, since every program under `sidecar run` would wait for it

    original = getattr(cls, name)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(functools.partial(original, self), self, *args, **kwargs)

    async def async_method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    setattr(cls, name, functools.wraps(original)(async_method if inspect.iscoroutinefunction(wrapper) else method))


def wrap_function(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a module's function with `wrapper`, which is given the original and the call's arguments."""
    original = getattr(module, name)
    setattr(module, name, functools.wraps(original)(functools.partial(wrapper, original)))


def when_imported(name: str, then: Callable[[], None]) -> None:
    if name in sys.modules:
        importlib.import_module(name)  # waits for another thread that is still importing it
        then()
    else:
        sys.meta_path.insert(0, _Watcher(name, then))


class _Watcher:
    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then, self._searching = name, then, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._searching or any(is_inside() for is_inside in sandboxes):
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            loader: Any = _Loader(spec.loader, self._then)
            spec.loader = loader
        return spec


class _Loader:
    def __init__(self, loader: Any, then: Callable[[], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()
