"""Each test imports an empty stand-in for a framework, in a process of its own."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent
EXTRAS = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["optional-dependencies"]
MINIMUM = dict(requirements[0].split(">=") for requirements in EXTRAS.values())
MODULES = {
    "langgraph": "langgraph.pregel",
    "crewai": "crewai",
    "google-adk": "google.adk.runners",
    "openai-agents": "agents.run",
    "autogen-agentchat": "autogen_agentchat",
    "ag2": "ag2",
    "agent-framework-core": "agent_framework",
    "pydantic-ai-slim": "pydantic_ai",
    "temporalio": "temporalio.worker",
}


def write_module(folder: Path, module: str) -> None:
    for part in module.split("."):
        folder /= part
        folder.mkdir(parents=True)
        (folder / "__init__.py").touch()


def write_metadata(folder: Path, name: str, version: str) -> None:
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def stderr_of(program: str, *folders: Path) -> str:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (*folders, PACKAGE / "src")))}
    command = [sys.executable, "-S", "-c", f"from idempotency_sidecar import install; {program}"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("program", ["install(); import {}", "import {}; install()"])
def test_an_old_framework_is_refused_by_name(tmp_path: Path, name: str, program: str) -> None:
    write_module(tmp_path, MODULES[name])
    write_metadata(tmp_path, name, "0.4.1")
    want = f"SidecarError: {name} 0.4.1 is not supported. Upgrade it to {MINIMUM[name]} or later.\n"
    assert stderr_of(program.format(MODULES[name]), tmp_path).endswith(want)


@pytest.mark.parametrize("name", [name for name in MODULES if name != "openai-agents"])
def test_a_version_whose_hooks_have_moved_is_refused_by_name(tmp_path: Path, name: str) -> None:
    write_module(tmp_path, MODULES[name])
    write_metadata(tmp_path, name, "99.0.0")
    last_line = stderr_of(f"install(); import {MODULES[name]}", tmp_path).splitlines()[-1]
    assert f"SidecarError: {name} 99.0.0 is not supported, because a part of it" in last_line


@pytest.mark.parametrize("version", [MINIMUM["openai-agents"], "0.100.0", "10.0.0rc1"])
def test_a_supported_version_is_accepted(tmp_path: Path, version: str) -> None:
    write_module(tmp_path, "agents.run")
    write_metadata(tmp_path, "openai-agents", version)
    assert stderr_of("install(); import agents.run", tmp_path) == ""


def test_a_package_of_the_programs_own_is_not_taken_for_an_old_framework(tmp_path: Path) -> None:
    write_module(tmp_path / "own", "agents.run")
    write_metadata(tmp_path / "site", "openai-agents", "0.9.1")
    assert stderr_of("install(); import agents.run", tmp_path / "own", tmp_path / "site") == ""
