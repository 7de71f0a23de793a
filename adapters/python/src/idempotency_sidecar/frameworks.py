"""Hooks into each framework that the program imports, to learn of its steps and its pauses."""

import functools
import importlib
import re
import sys

from .errors import SidecarError
from .patching import when_imported

# For a framework's module: the module here that hooks it, its distribution, and the minimum version in pyproject.toml.
_FRAMEWORKS = {
    "langgraph.pregel": ("langgraph", "langgraph", "1.3.6"),
    "crewai": ("crewai", "crewai", "1.15.44"),
    "google.adk.runners": ("adk", "google-adk", "2.17.1"),
    "agents.run": ("openai_agents", "openai-agents", "0.28.0"),
}


@functools.cache
def watch() -> None:
    """Raises, here or from the framework's import, if a hook cannot be set. Without it, a paused run would commit."""
    for module in _FRAMEWORKS:
        when_imported(module, functools.partial(_hook, module))
    when_imported("langchain_core.tools.base", _hook_tools)  # a program can run these with no graph


def _hook_tools() -> None:
    importlib.import_module(f"{__package__}.langchain_tools").hook()


def _hook(module: str) -> None:
    from importlib import metadata  # not at the top, since every program under `sidecar run` would wait for these
    from pathlib import Path

    adapter, name, minimum = _FRAMEWORKS[module]
    # Look only where the module came from, because a program can have a package of its own with the same name.
    file = getattr(sys.modules[module], "__file__", None) or ""
    for found in metadata.distributions(name=name, path=[str(folder) for folder in Path(file).parents]):
        if _version_numbers(found.version) < _version_numbers(minimum):
            raise SidecarError(f"{name} {found.version} is not supported. Upgrade it to {minimum} or later.")
    importlib.import_module(f"{__package__}.{adapter}").hook()


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
