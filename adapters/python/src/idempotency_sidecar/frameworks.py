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
    "autogen_agentchat": ("autogen", "autogen-agentchat", "0.7.5"),
    "ag2": ("ag2", "ag2", "1.2.1"),
    "agent_framework": ("agent_framework", "agent-framework-core", "1.26.0"),
    "pydantic_ai": ("pydantic_ai", "pydantic-ai-slim", "2.85.0"),
    "temporalio.worker": ("temporal", "temporalio", "1.38.0"),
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
    installed = f"This version of {name}"
    for found in metadata.distributions(name=name, path=[str(folder) for folder in Path(file).parents]):
        installed = f"{name} {found.version}"
        if _version_numbers(found.version) < _version_numbers(minimum):
            raise SidecarError(f"{installed} is not supported. Upgrade it to {minimum} or later.")
    try:
        importlib.import_module(f"{__package__}.{adapter}").hook()
    except (AttributeError, ImportError) as moved:
        raise SidecarError(
            f"{installed} is not supported, because a part of it that this package hooks has moved: {moved}. "
            f"Use {name} {minimum}, or upgrade idempotency-sidecar."
        ) from moved


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
