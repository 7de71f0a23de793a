"""Builds the TypeScript agent in agent.mts, and starts it for each trip. TRAVEL_AGENT names one that is built."""

import os
import subprocess
import tempfile
from pathlib import Path

from .steps import Refused

GIVEN_UP = 3

_node = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "idempotency-sidecar/conda/bin/node")
_project = tempfile.TemporaryDirectory(prefix="sidecar-example-")
_agent = os.environ.get("TRAVEL_AGENT")
if not _agent:
    subprocess.run([Path(__file__).parents[2] / "adapters/typescript/build", _project.name], check=True)
    _agent = f"{_project.name}/examples/travel/agent.mjs"


def plan(trip: str) -> None:
    agent = subprocess.run([_node, str(_agent), trip], check=False)
    if agent.returncode == GIVEN_UP:
        raise Refused(trip)
    agent.check_returncode()
